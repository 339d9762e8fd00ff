import numpy as np
import pytest
from scipy.stats import false_discovery_control

from oddbits import Detector, OddbitsError
from oddbits.calibration.decision import DecisionRule
from oddbits.core.options import ReadOptions
from oddbits.pipeline import score_all

RNG = np.random.default_rng(0)
MIXED = RNG.normal(size=(3_000, 2)) + 6 * (np.arange(3_000) % 10 == 0)[:, None]


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(RNG.normal(size=(500, 2)))


def test_discoveries_do_not_depend_on_chunk_boundaries(detector):
    result = detector.assess(MIXED, fdr=0.1)
    assert (result.flagged == (false_discovery_control(result.p_value) <= 0.1)).all()
    assert result.flagged[::10].all()
    assert ((result.reason != "") == result.flagged).all()

    rule = DecisionRule.build(detector.fitted_.calibration, 0.01, fdr=0.1)
    parts = [MIXED[:7], MIXED[7:2_000], MIXED[2_000:]]
    results = (score_all(detector.fitted_, part, ReadOptions(), rule.threshold) for part in parts)
    assert (
        np.concatenate([chunk_result.flagged for chunk_result in rule.apply(results)])
        == result.flagged
    ).all()


def test_a_lone_outlier_is_no_discovery_but_keeps_its_reason(detector):
    result = detector.assess(MIXED[np.r_[0, 1:3_000:10]], fdr=0.05)
    assert (result.flagged.any(), result.alpha) == (False, 0)
    assert result.reason[0]


def test_unreadable_samples_stay_flagged_and_are_not_counted():
    text_detector = Detector("text").fit([f"line of {'ab' * (n % 7)}" for n in range(140)])
    assert text_detector.assess([None, "line of ab"], fdr=0.1).flagged.tolist() == [True, False]
    assert text_detector.assess([None], fdr=0.1, confidence=0.9).flagged.all()


@pytest.mark.parametrize("rate", [{"alpha": 0.05}, {"fdr": 0.3}])
def test_confidence_flags_fewer(detector, rate):
    average, confident = (
        detector.assess(MIXED, **rate),
        detector.assess(MIXED, **rate, confidence=0.95),
    )
    assert 300 <= confident.flagged.sum() < average.flagged.sum()
    assert (confident.flagged <= average.flagged).all()


def test_the_default_alpha_rises_to_attain_a_confidence(detector):
    rule = DecisionRule.build(detector.fitted_.calibration, 0.01, confidence=0.999)
    assert (rule.threshold, rule.alpha) == (1 / 501, pytest.approx(1 - 0.001 ** (1 / 500)))


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({"alpha": 0.1, "fdr": 0.1}, "not both"),
        ({"fdr": 5}, "fdr must lie between"),
        ({"fdr": float("nan")}, "fdr must lie between"),
        ({"confidence": 95}, "confidence must lie between"),
        ({"fdr": 0.001}, "at least 999 calibration samples"),
        ({"alpha": 0.005, "confidence": 0.95}, "at least 598 calibration samples"),
    ],
)
def test_unattainable_rates_are_rejected(detector, rates, cause):
    with pytest.raises(OddbitsError, match=cause):
        detector.assess(MIXED, **rates)
