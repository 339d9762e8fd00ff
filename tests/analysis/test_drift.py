import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import samples

from oddbits import Detector, OddbitsError, load


@cache
def get_detector(kind, count=300):
    return Detector(kind, steps=20).fit(samples.generate_inliers(kind, count))


def draw_gaussian(count, seed, columns=5):
    return np.random.default_rng(seed).normal(size=(count, columns))


@cache
def get_gaussian_detector():
    return Detector().fit(draw_gaussian(1_000, 0))


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_kind_accepts_inliers_and_rejects_ten_outliers(kind):
    inliers = get_detector(kind).drift(samples.generate_inliers(kind, 400, seed=1))
    assert (inliers.shifted, inliers.foreign_share_lower, inliers.columns) == (False, 0, [])
    assert inliers.compression == "cannot tell"
    outliers = get_detector(kind).drift(samples.generate_outliers(kind, 10))
    assert outliers.p_value < 1e-6
    assert outliers.foreign_share_lower >= 0.5
    assert json.loads(json.dumps(outliers.to_dict(), allow_nan=False))["shifted"] is True


@pytest.mark.parametrize(
    "draw",
    [
        lambda count, seed: draw_gaussian(count, seed, 2),
        lambda count, seed: np.random.default_rng(seed).poisson([1, 0.2], (count, 2)),
        samples.generate_log,
    ],
    ids=["continuous rows", "tied rows", "repeated lines"],
)
def test_large_clean_batch_does_not_detect_cross_fitting_bias(draw):
    batch = draw(10_000, 99)
    detectors = [Detector().fit(draw(1_200, seed)) for seed in range(2)]
    assert {detector.summary().to_dict()["calibration"] for detector in detectors} == {
        "cross-fitted"
    }
    assert min(detector.drift(batch).p_value for detector in detectors) > 0.01


def test_lower_variance_compresses_better():
    result = get_gaussian_detector().drift(0.7 * draw_gaussian(300, 1))
    assert (result.shifted, result.compression, result.foreign_share_lower) == (True, "better", 0)


def test_shift_at_equal_likelihood_is_detected():
    batch = draw_gaussian(300, 1)
    batch[:, 3] = 0.6 * batch[:, 3] + 0.8  # its mean square is still 1
    result = get_gaussian_detector().drift(batch)
    assert (result.shifted, result.compression) == (True, "cannot tell")
    assert [column.name for column in result.columns] == ["column 4"]


def test_outlier_fraction_is_bounded_and_the_column_named():
    batch = pd.concat(
        [samples.generate_table(1_800, 1), samples.generate_outliers("table", 200, 2)]
    )
    result = get_detector("table").drift(batch)
    assert 0.07 <= result.foreign_share_lower <= 0.1
    assert result.size == pytest.approx(0.1, abs=0.05)
    assert result.compression == "worse"
    assert [(column.name, column.values[:5]) for column in result.columns] == [("weight", "above")]
    assert (result.summary.most_foreign.id >= 1_800).all()


@pytest.mark.parametrize(
    ("transform", "name", "values"),
    [
        (lambda rows: rows[rows.country != "DE"], "country", "is DE"),
        (
            lambda rows: rows.assign(visits=rows.visits.where(rows.index % 5 > 0)),
            "visits",
            "is missing",
        ),
        (lambda rows: rows.replace("US", "FR"), "country", "is (new or unreadable|US)"),
    ],
)
def test_shifted_column_and_values_are_named(transform, name, values):
    (column,) = get_detector("table").drift(transform(samples.generate_table(600, 1))).columns
    assert column.name == name
    assert pd.Series([column.values]).str.fullmatch(values).all()
    assert abs(column.share - column.usual_share) > 0.15


def test_small_shift_in_large_batch_has_small_size():
    fitted = Detector().fit(draw_gaussian(200, 0, 1)).calibrate(draw_gaussian(40_000, 1, 1))
    result = fitted.drift(draw_gaussian(40_000, 2, 1) + 0.05)
    assert result.shifted
    assert result.size < 0.03


def test_unreadable_samples_count_as_outliers():
    result = get_detector("text").drift(samples.generate_text(100, 1) + [None] * 50)
    assert (result.shifted, result.to_dict()["errors"]) == (True, 50)
    assert "Could not read 50" in str(result)
    with pytest.raises(OddbitsError, match="none of the 2 samples could be read"):
        get_detector("text").drift([None, None])


def test_reloaded_model_gives_the_same_result(tmp_path):
    get_detector("table").save(tmp_path / "model")
    batch = samples.generate_table(50, 3).assign(visits=9)
    assert (
        load(tmp_path / "model").drift(batch).to_dict()
        == get_detector("table").drift(batch).to_dict()
    )


def test_weekday_and_part_of_day_are_not_tested():
    rng = np.random.default_rng(0)
    weekdays = rng.choice(7, 600, p=[0.19] * 5 + [0.025] * 2)
    hours = 24 * (7 * rng.integers(200, size=600) + weekdays) + rng.normal(13, 4, 600).clip(0, 23)
    times = pd.Timestamp("2020-01-06") + pd.to_timedelta(hours, "h")
    detector = Detector().fit(samples.generate_table(600).assign(created=times))
    for time in ("2024-01-01 09:00", "2024-01-06 14:00", "2024-01-07 03:00"):
        batch = samples.generate_table(1_000, 1).assign(created=pd.Timestamp(time))
        assert not detector.drift(batch).shifted
    assert detector.drift(batch.assign(created=None)).columns[0].name == "created"


@pytest.mark.parametrize(
    "transform",
    [lambda rows: rows.astype(np.float32), lambda rows: rows + 1e-12, lambda rows: rows - 1e-12],
)
def test_rounding_errors_in_tied_values_are_not_a_shift(transform):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.choice([0, 0.1, 0.3, 0.7], (2_400, 2)), np.zeros(2_400)])
    assert not Detector().fit(rows[:400]).drift(transform(rows[400:])).shifted
