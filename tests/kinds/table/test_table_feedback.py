import json

import numpy as np
import pandas as pd
import pytest
from feedback_checks import check_feedback, compute_flag_rate, write_marks

import oddbits
from oddbits import Detector, OddbitsError
from oddbits.cli import run


def create_rows(seed, count, **shifts):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 6)).round(3), columns=list("abcdef"))
    rows["city"] = rng.choice(["Oslo", "Lima", "Pune"], count)
    return rows.assign(**{name: rows[name] / 2 + shift for name, shift in shifts.items()})


TRAINING, NORMAL = create_rows(0, 500), create_rows(1, 1_500)
KNOWN, SIMILAR = create_rows(2, 10, a=2, b=-2), create_rows(3, 200, a=2, b=-2)


@pytest.fixture(scope="module")
def base():
    return Detector().fit(TRAINING)


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(TRAINING, outliers=KNOWN)


def test_a_feedback_file_improves_both_error_rates(base, tmp_path):
    accepted = pd.concat([create_rows(4, 10, c=7), create_rows(5, 10).assign(city="Rome")])
    variants = accepted.assign(c=accepted["c"] * 1.03, d=accepted["d"] + 0.1)
    other = create_rows(6, 50, f=-7)
    detector = check_feedback(
        tmp_path, base, TRAINING, NORMAL, KNOWN, SIMILAR, other, accepted, variants
    )
    assert compute_flag_rate(detector, accepted.assign(city="###")) == 1
    assert compute_flag_rate(detector, accepted.assign(e=40.0)) == 1


def test_one_known_outlier_raises_the_recall(base):
    detector = Detector().fit(TRAINING, outliers=KNOWN[:1], inliers=KNOWN[:0])
    assert compute_flag_rate(detector, SIMILAR) > compute_flag_rate(base, SIMILAR) + 0.15
    assert compute_flag_rate(detector, NORMAL) < 0.025
    assert detector.summary().to_dict()["feedback"] == {"outliers": 1, "inliers": 0, "recalls": []}


def test_the_summary_gives_the_cross_validated_recall(detector):
    recalls = detector.fitted_.feedback.compute_recalls()
    assert list(recalls) == [0.003, 0.01, 0.03, 0.05, 0.1]
    assert recalls[0.01] == pytest.approx(compute_flag_rate(detector, SIMILAR), abs=0.3)
    assert f"{recalls[0.05]:.0%} at alpha 0.05" in str(detector.summary())


def test_mislabeled_inliers_have_a_low_recall_and_hide_no_fault():
    detector = Detector().fit(TRAINING, outliers=create_rows(7, 30))
    assert detector.fitted_.feedback.compute_recalls()[0.05] < 0.2
    assert compute_flag_rate(detector, create_rows(6, 50, f=-7)) > 0.9


def test_accepted_samples_do_not_calibrate(base):
    detector = Detector().fit(TRAINING, inliers=create_rows(4, 100, c=7))
    assert detector.offset_ == base.offset_


def test_calibration_on_new_data_keeps_the_feedback(detector, tmp_path):
    detector.save(tmp_path / "model.oddbits")
    calibrated = oddbits.load(tmp_path / "model.oddbits").calibrate(NORMAL[:700])
    assert compute_flag_rate(calibrated, NORMAL[700:]) < 0.025
    assert compute_flag_rate(calibrated, SIMILAR) > 0.5


def test_each_segment_keeps_its_false_alarm_rate():
    accepted, known = create_rows(4, 5, c=7), KNOWN.assign(city="Oslo")
    detector = Detector(alpha=0.05, segment="city").fit(TRAINING, outliers=known, inliers=accepted)
    assert detector.assess(NORMAL).to_pandas().groupby("segment")["flagged"].mean().max() < 0.09
    assert compute_flag_rate(detector, SIMILAR.assign(city="Oslo")) > 0.85
    assert compute_flag_rate(detector, accepted) == 0


def test_the_later_dates_of_known_outliers_cause_no_false_alarms():
    def add_dates(rows, start):
        return rows.assign(date=pd.date_range(start, periods=len(rows), freq="5h"))

    detector = Detector().fit(add_dates(TRAINING, "2024-01"), outliers=add_dates(KNOWN, "2024-05"))
    assert compute_flag_rate(detector, add_dates(NORMAL[:500], "2024-04-20")) < 0.04


def test_data_and_marks_give_the_same_model(base, detector, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAINING.to_csv("training.csv", index=False)
    KNOWN.to_csv("known.csv", index=False)
    write_marks("marks.jsonl", base, "known.csv", "real")
    for option in (["--outliers", "known.csv"], ["--feedback", "marks.jsonl"]):
        arguments = ["fit", "training.csv", "-o", "model.oddbits", "--json", *option]
        assert run(arguments) == 0
        assert json.loads(capsys.readouterr().out)["feedback"]["outliers"] == 10
        scores = oddbits.load("model.oddbits").assess(SIMILAR).score
        np.testing.assert_allclose(scores, detector.assess(SIMILAR).score)


def test_invalid_feedback_is_rejected_with_its_cause(tmp_path):
    with pytest.raises(OddbitsError, match=r"cannot read outliers: .*city"):
        Detector().fit(TRAINING, outliers=KNOWN.drop(columns="city"))
    with pytest.raises(OddbitsError, match="does not exist"):
        Detector().fit(TRAINING, feedback=tmp_path / "marks.jsonl")
    (tmp_path / "marks.jsonl").write_text('{"label": "real", "kind": "log", "records": ["a"]}')
    with pytest.raises(OddbitsError, match="has marks of log data"):
        Detector().fit(TRAINING, feedback=tmp_path / "marks.jsonl")


@pytest.mark.parametrize("layout", [{"sep": ";", "decimal": ","}, {"header": False}])
def test_a_mark_keeps_the_meaning_of_its_cells(layout, tmp_path):
    accepted, (training_path, path) = (
        create_rows(4, 3, c=7),
        (tmp_path / "a.csv", tmp_path / "b.csv"),
    )
    TRAINING[:120].to_csv(training_path, index=False, **layout)
    accepted.to_csv(path, index=False, **layout)
    base = Detector().fit(training_path)
    write_marks(tmp_path / "marks.jsonl", base, path, "fine")
    detector = Detector().fit(training_path, feedback=tmp_path / "marks.jsonl")
    assert (compute_flag_rate(base, path), compute_flag_rate(detector, path)) == (1, 0)
