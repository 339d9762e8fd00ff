import numpy as np
import pandas as pd
from feedback_checks import write_marks

from oddbits import Detector

INCIDENT = slice(300, 312)


def create_series(seed, count=330, **shifts):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)), columns=list("abc"))
    for name, shift in shifts.items():
        rows.iloc[INCIDENT, rows.columns.get_loc(name)] += shift
    return rows


def compute_recall(detector, **shifts):
    results = (detector.assess(create_series(seed, **shifts)) for seed in range(100, 112))
    return np.mean([result.flagged[INCIDENT].any() for result in results])


def test_marked_incidents_improve_both_error_rates(tmp_path):
    training, path = create_series(0, 2_000), tmp_path / "feedback.jsonl"
    base, selections = Detector(kind="series").fit(training), [np.r_[INCIDENT]]
    for seed in (1, 2, 3):
        write_marks(path, base, create_series(seed, a=1.5, b=-1.5), "real", selections)
    write_marks(path, base, accepted := create_series(4, 420, c=8), "fine", [np.arange(300, 330)])
    detector = Detector(kind="series").fit(training, feedback=path)

    assert detector.assess(create_series(5, 3_000)).flagged.mean() <= 0.01
    assert compute_recall(detector, a=1.5, b=-1.5) > compute_recall(base, a=1.5, b=-1.5) + 0.15
    assert compute_recall(detector, a=-8) == 1
    assert base.assess(accepted).flagged[INCIDENT].any()
    assert not detector.assess(accepted).flagged.any()
    assert compute_recall(detector, c=8) <= 0.2


def test_each_excerpt_is_one_known_outlier():
    excerpts = [create_series(seed, a=5) for seed in (1, 2)]
    detector = Detector(kind="series").fit(create_series(0, 600), outliers=excerpts)
    assert detector.fitted_.feedback.outlier_count == 2
    assert detector.fitted_.feedback.compute_recalls()[0.01] == 1
    reasons = detector.assess(create_series(3, a=5)).reason[INCIDENT]
    assert any(reason.startswith("resembles known outlier") for reason in reasons)


def test_an_incident_is_accepted_in_one_series_of_a_fleet(tmp_path):
    def create_fleet(seed, count, **shifts):
        parts = {"db": create_series(seed, count, **shifts), "web": create_series(seed + 1, count)}
        return pd.concat(rows.assign(host=name) for name, rows in parts.items()).sort_index()

    training, accepted = create_fleet(0, 600), create_fleet(2, 330, c=8)
    base, path = Detector(kind="series", segment="host").fit(training), tmp_path / "marks.jsonl"
    rows = np.flatnonzero((accepted["host"] == "db") & (accepted.index >= INCIDENT.start))
    write_marks(path, base, accepted, "fine", [rows])
    outliers = create_fleet(4, 330, a=5)
    detector = Detector(kind="series", segment="host").fit(
        training, outliers=outliers, feedback=path
    )
    assert base.assess(accepted).flagged[rows].any()
    assert not detector.assess(accepted).flagged[rows].any()
    reasons = detector.assess(create_fleet(6, 330, a=5)).reason
    assert any(reason.startswith("resembles known outlier") for reason in reasons)
