import os
import subprocess
import sys

import numpy as np
import pytest
import samples
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddbits import Detector, OddbitsError, auroc_scorer, load

COLUMNS = ["id", "status", "score", "p_value", "flagged", "model_bits", "reference_bits", "reason"]


def generate_rows(count, seed=0, columns=4):
    return np.random.default_rng(seed).normal(size=(count, columns))


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(generate_rows(400))


@pytest.mark.filterwarnings("ignore:.*calibration .* allow:UserWarning")
@parametrize_with_checks([Detector(alpha=0.05)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_works_in_a_pipeline_with_its_own_scorer():
    data, labels = (
        np.vstack([generate_rows(300), 8 + generate_rows(6, 1) * 9]),
        np.repeat([0, 1], [300, 6]),
    )
    pipeline = make_pipeline(StandardScaler(), Detector(alpha=0.05))
    splits = [(np.arange(200), np.arange(200, 306))]
    assert cross_val_score(pipeline, data, labels, scoring=auroc_scorer, cv=splits) > 0.99


def test_training_rows_are_not_their_own_neighbours(detector):
    assert 0.05 < detector.assess(generate_rows(400), alpha=0.1).flagged.mean() < 0.12


def test_result_has_the_public_columns(detector):
    frame = detector.assess(generate_rows(5, 1)).to_pandas()
    assert list(frame) == COLUMNS
    assert frame.id.tolist() == [0, 1, 2, 3, 4]


def test_alpha_changes_without_refitting(detector):
    test_rows = generate_rows(2_000, 1)
    strict, loose = detector.assess(test_rows), detector.assess(test_rows, alpha=0.1)
    np.testing.assert_array_equal(strict.p_value, loose.p_value)
    np.testing.assert_array_equal(loose.flagged, loose.p_value <= 0.1)
    assert loose.flagged.sum() > 3 * strict.flagged.sum()


def test_an_unattainable_alpha_warns_by_default_and_raises_when_requested():
    with pytest.warns(UserWarning, match="50 calibration"):
        small = Detector().fit(generate_rows(50))
    assert small.assess([[40, 0, 0, 0]]).flagged.all()
    with pytest.raises(OddbitsError, match="needs at least 999 calibration samples"):
        small.assess(generate_rows(3), alpha=0.001)


def test_calibrate_changes_the_p_values_and_not_the_scores(detector, tmp_path):
    detector.save(tmp_path / "model")
    recalibrated, test_rows = (
        load(tmp_path / "model").calibrate(1.6 * generate_rows(999, 1)),
        1.6 * generate_rows(2_000, 2),
    )
    np.testing.assert_array_equal(
        recalibrated.assess(test_rows).score, detector.assess(test_rows).score
    )
    assert (
        recalibrated.assess(test_rows).flagged.mean()
        < 0.025
        < 0.1
        < detector.assess(test_rows).flagged.mean()
    )


def test_a_fitted_detector_behaves_like_its_reloaded_copy(tmp_path):
    fitted = Detector(sample=300, random_state=5, ignore=None).fit(generate_rows(400))
    fitted.save(tmp_path / "model")
    reloaded, data = load(tmp_path / "model"), generate_rows(2_000, 1)
    assert fitted.check(data, sample=200).to_dict() == reloaded.check(data, sample=200).to_dict()
    assert (
        fitted.check(data, sample=200).to_dict() != fitted.check(data, sample=200, seed=0).to_dict()
    )
    for detector in fitted, reloaded:
        assert detector.calibrate(data).summary().to_dict()["calibration_items"] == 2_000


def test_a_text_detector_fitted_on_a_column_scores_a_list_of_strings():
    frame = samples.generate_table(150).assign(message=samples.generate_text(150))
    detector = Detector(column="message").fit(frame)
    lines = samples.generate_text(20, seed=1)
    expected = detector.assess(frame[:20].assign(message=lines)).score
    np.testing.assert_array_equal(detector.assess(lines).score, expected)


def test_feature_names_are_set_only_after_a_fit_on_named_columns():
    detector = Detector(alpha=0.05).fit(samples.generate_table(50))
    assert detector.feature_names_in_.tolist() == ["height", "weight", "visits", "country"]
    assert not hasattr(detector.fit(generate_rows(50)), "feature_names_in_")


def test_one_seed_gives_one_model_in_any_process(tmp_path):
    samples.generate_table(150).to_csv(tmp_path / "rows.csv", index=False)
    for hash_seed in "12":
        command = [sys.executable, "-m", "oddbits", "fit", "rows.csv", "-o", hash_seed]
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": hash_seed}, check=True
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 1.5}, "between 0 and 1"),
        ({"kind": "video"}, "there is no kind 'video'; choose from dna, embedding, image"),
        ({"model": "forest"}, "there is no model 'forest'"),
        ({"model": "local"}, "does not take table data; use .*mixture"),
        ({"method": "regret"}, "works with vae"),
        ({"options": {"depth": 3}}, "no option 'depth'"),
        ({"random_state": -1}, "random_state"),
        ({"sample": 0}, "sample"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(OddbitsError, match=message):
        Detector(**settings).fit(generate_rows(200))


@pytest.mark.parametrize("kind", ["text", "log"])
def test_a_bare_string_is_not_opened_as_a_path(kind, tmp_path):
    (path := tmp_path / "private.txt").write_text("secret line\n")
    detector = Detector(kind).fit(samples.generate_inliers(kind, 120))
    for method in detector.assess, detector.predict, detector.tally, detector.drift:
        with pytest.raises(OddbitsError, match=r"Path\(\.\.\.\).*\[text\]"):
            method(str(path))
    assert len(detector.assess(path)) == len(detector.assess([str(path)])) == 1
