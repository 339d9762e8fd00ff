"""The contracts of kinds, models and methods. Registering one adds it to these tests."""

import json
from functools import cache

import numpy as np
import pytest
import samples
from contract import assert_model_contract

from oddbits import Detector, OddbitsError, load
from oddbits.core.kind import KINDS
from oddbits.core.model import MODELS
from oddbits.core.options import OPTION_NAMES
from oddbits.core.score import METHODS
from oddbits.pipeline.parameters import build_fit_arguments
from oddbits.pipeline.plan import list_methods, supports_kind

PRETRAINED_MODELS = {"pretrained", "language"}
"""Their own tests build small networks, and then call `assert_model_contract`."""
OPTION_VALUES = {"size": 8, "dates": "day-first", "decimal": ",", "types": {"a": "number"}}
PAIRS = [
    (name, kind)
    for name, model in MODELS.items()
    for kind in KINDS
    if supports_kind(model, KINDS[kind]) and name not in PRETRAINED_MODELS
]


def get_parameters(kind_name):
    return samples.STATEFUL_PARAMETERS.get(kind_name, {})


@cache
def encode_samples(kind_name):
    data = (
        samples.generate_images(40, side=8)
        if kind_name == "image"
        else samples.generate_inliers(kind_name, 40)
    )
    kind, training_set = KINDS[kind_name].fit(
        data, build_fit_arguments(get_parameters(kind_name))[1]
    )
    return kind, training_set.batch


@cache
def get_detector(kind_name):
    detector = Detector(alpha=0.05, steps=40, **get_parameters(kind_name))
    return detector.fit(samples.generate_inliers(kind_name, 120))


@pytest.mark.parametrize(("name", "kind_name"), PAIRS)
def test_model(name, kind_name):
    assert_model_contract(MODELS[name](), *encode_samples(kind_name))


def select_model(method):
    """Return the first kind and model, cheapest first, that are compatible with `method`."""
    candidates = [
        ("text", "context"),
        ("table", "vae"),
        ("table", "injective-flow"),
        ("image", "flow"),
    ]
    return next(
        (kind, name)
        for kind, name in candidates
        if kind in KINDS and method in list_methods(KINDS[kind], MODELS[name]())
    )


@pytest.mark.parametrize("method", METHODS)
def test_method(method, tmp_path):
    kind, model = select_model(method)
    general = samples.generate_outliers(kind, 40) if method == "general-ratio" else None
    training_data, data = (
        samples.generate_inliers(kind, 40),
        samples.generate_inliers(kind, 6, seed=1),
    )
    detector = Detector(kind, model, method, alpha=0.1, general=general, steps=2)
    detector.fit(training_data).save(tmp_path / "model")
    result = detector.assess(data)
    assert np.abs(result.score).max() < 1e30 and np.ptp(result.score) > 0
    assert ((result.p_value > 0) & (result.p_value <= 1)).all()
    np.testing.assert_array_equal(load(tmp_path / "model").assess(data).score, result.score)
    np.testing.assert_allclose(detector.assess(data[3:4]).score, result.score[3:4], 2e-3, 2e-3)


def test_the_samples_cover_every_kind():
    assert set(KINDS) <= {*samples.KINDS, *samples.STATEFUL_PARAMETERS}
    assert all(KINDS[name].is_stateful == (name not in samples.KINDS) for name in KINDS)


@pytest.mark.parametrize("kind", KINDS)
class TestKind:
    def test_is_detected_and_flags_outliers_with_reasons(self, kind):
        detector = get_detector(kind)
        result = detector.assess(samples.generate_outliers(kind, 23))[3:]  # A series needs history.
        assert detector.fitted_.kind.name == kind
        assert result.flagged.all()
        assert all(result.reason)
        for reason, findings in zip(result.reason, result.findings, strict=True):
            assert reason == KINDS[kind].finding_separator.join(item.text for item in findings)
            assert all(item.template != "{text}" or item.change != "other" for item in findings)
        json.dumps(result.to_records(), allow_nan=False)
        assert (np.isnan(result.model_bits) if kind == "embedding" else result.model_bits > 0).all()
        assert (result.reference_bits > 0).all()

    def test_passes_most_inliers_and_gives_them_no_reason(self, kind):
        result = get_detector(kind).assess(samples.generate_inliers(kind, 200, seed=1))
        assert result.flagged.mean() < 0.15
        assert not any(result.reason[~result.flagged])
        assert not any(result.findings[~result.flagged])

    def test_a_score_does_not_depend_on_the_batch(self, kind):
        detector, data = get_detector(kind), samples.generate_inliers(kind, 60, seed=2)
        scores = detector.assess(data).score
        if KINDS[kind].is_stateful:  # A sample depends on earlier input, and never on later input.
            head = detector.assess(data[:40])
            count = np.count_nonzero(head.status == "ok") - 1
            assert count > 3
            np.testing.assert_allclose(head.score[:count], scores[:count], 1e-3, 1e-3)
            return
        np.testing.assert_allclose(detector.assess(data[::-1]).score[::-1], scores, 1e-3, 1e-3)
        np.testing.assert_allclose(detector.assess(data[7:8]).score, scores[7:8], 1e-3, 1e-3)

    def test_a_saved_detector_gives_the_same_results(self, kind, tmp_path):
        detector, data = get_detector(kind), samples.generate_inliers(kind, 30, seed=3)
        detector.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        loaded.assess(samples.generate_outliers(kind, 5))
        assert loaded.get_params() == detector.get_params() | {"kind": kind}
        assert loaded.assess(data).to_pandas().equals(detector.assess(data).to_pandas())

    def test_options_that_the_kind_does_not_declare_are_rejected(self, kind):
        data = samples.generate_inliers(kind, 20)
        names = set(OPTION_NAMES) - {*KINDS[kind].option_names, "sample"}
        assert names
        for name in names - ({"session"} if kind == "log" else set()):
            option = {name: OPTION_VALUES.get(name, "a")}
            with pytest.raises(OddbitsError, match=f"{name}=.* does not apply to {kind}"):
                detector = Detector(**get_parameters(kind) | {"kind": kind})
                detector.fit(data, **option) if name == "mate" else detector.set_params(
                    **option
                ).fit(data)
            with pytest.raises(OddbitsError, match=f"{name}.* does not apply"):
                get_detector(kind).assess(data, **option)

    def test_predict_agrees_with_the_flags(self, kind):
        detector, data = get_detector(kind), samples.generate_inliers(kind, 100, seed=4)
        assert ((detector.predict(data) == -1) == detector.assess(data).flagged).all()

    def test_corruptions_change_samples_and_keep_their_layout(self, kind):
        fitted_kind, batch = encode_samples(kind)
        before = list(map(bytes, batch))
        for corruption in fitted_kind.get_corruptions():
            corrupted = corruption.apply(batch, np.random.default_rng(0))
            assert (corrupted.shape, corrupted.dtype) == (batch.shape, batch.dtype), corruption.name
            assert list(map(bytes, corrupted)) != before, corruption.name
        assert list(map(bytes, batch)) == before
