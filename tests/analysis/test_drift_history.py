"""Weekdays, absent days, faults in the past batches, and what the model stores of them."""

import numpy as np
import pandas as pd
import pytest

from oddbits import Detector
from oddbits.analysis.drift.weekdays import WeeklyPattern

START_DATE = pd.Timestamp("2024-01-01")
"""A Monday."""
WEEKEND_COUNTS = (300,) * 5 + (60,) * 2


def create_days(days, row_counts=WEEKEND_COUNTS):
    """Rows whose temperature depends on the day, and whose channel depends on the weekday."""
    frames = []
    for day in days:
        rng = np.random.default_rng(day)
        count = rng.poisson(row_counts[day % 7])
        columns = {
            "date": START_DATE + pd.Timedelta(days=day),
            "temperature": rng.normal(rng.normal(15, 8), 1, count).round(1),
            "is_online": rng.random(count) < (0.9 if day % 7 == 6 else 0.2),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def fit_detector(rows):
    return Detector(model="marginal", sample=500).fit(rows)


def get_messages(drift):
    return [f"{check.batch}: {check}" for check in drift.checks]


@pytest.fixture(scope="module")
def detector():
    return fit_detector(create_days(range(28)))


def test_clean_weeks_pass(detector):
    for start in 28, 35, 42:
        assert not detector.drift(create_days(range(start, start + 7))).shifted
    assert not detector.drift(create_days([33, 34])).shifted


def test_a_batch_is_compared_with_its_weekday(detector):
    [lost] = get_messages(detector.drift(create_days([29])[:140]))
    assert "row count is 140" in lost and lost.endswith("on past weekdays")
    excess, *_ = get_messages(detector.drift(create_days([33], [300] * 7)))
    assert excess.endswith("on past weekends")
    [channel] = get_messages(detector.drift(create_days([30]).eval("is_online = ~is_online")))
    assert "is_online" in channel and channel.endswith("on past Wednesdays")


def test_a_window_that_spans_midnight_passes(detector):
    window = pd.concat([create_days([32])[:150], create_days([33])[:30]])
    assert not detector.drift(window).shifted


def test_absent_days_are_reported(detector):
    drift = detector.drift(create_days([28, 29, 31, 35]))
    assert [check.batch for check in drift.checks] == ["2024-01-31", "2024-02-02 to 2024-02-04"]
    assert drift.shifted and drift.fractions["rows"] == 1 and "row count is 0" in drift.verdict


def test_a_weekday_that_is_usually_absent_is_not_reported():
    detector = fit_detector(create_days(day for day in range(21) if day % 7 < 5 and day != 9))
    assert not detector.drift(create_days([24, 25, 28, 29])).shifted
    assert [check.batch for check in detector.drift(create_days([25, 29])).checks] == ["2024-01-29"]


def test_the_first_weekend_passes_unless_its_rows_are_lost():
    row_counts = (600,) * 5 + (130,) * 2
    detector, saturday = (
        fit_detector(create_days(range(5), row_counts)),
        create_days([5], row_counts),
    )
    assert not detector.drift(saturday).shifted
    assert "row count" in detector.drift(saturday[:50]).verdict


@pytest.mark.parametrize(
    "rows", [[1_000], slice(None, None, 200), slice(0, 80), "2024-01-10"], ids=str
)
def test_extreme_training_cells_do_not_hide_a_change_of_unit(rows):
    past, today = create_days(range(21)), create_days([22])
    past.loc[past.date == rows if isinstance(rows, str) else rows, "temperature"] = 1e9
    detector = fit_detector(past)
    assert not detector.drift(today).shifted
    assert (
        "temperature mean is"
        in detector.drift(today.eval("temperature = temperature + 273")).verdict
    )


def test_extreme_cells_are_counted_instead_of_moving_the_mean(detector):
    today = create_days([29])
    today.loc[0, "temperature"] = 99_999
    assert not detector.drift(today).shifted
    today.loc[:30, "temperature"] = 99_999
    assert "temperature is extreme in" in detector.drift(today).verdict


def test_one_past_outage_does_not_hide_lost_rows():
    past = pd.concat([create_days([9])[:20], create_days(set(range(28)) - {9})])
    assert "row count is 100" in fit_detector(past).drift(create_days([29])[:100]).verdict


@pytest.mark.parametrize("usual_value", [np.nan, 0.0])
def test_the_moments_do_not_reveal_the_cells_of_a_sparse_column(usual_value):
    rng, past = np.random.default_rng(0), create_days(range(14)).assign(refund=usual_value)
    refunds = rng.uniform(100, 9_000, 14).round(2)
    past.loc[past.drop_duplicates("date").index, "refund"] = refunds
    fitted = Detector(model="marginal").fit(past).fitted_
    index = [feature.name for feature in fitted.kind.drift_features].index("refund")
    _, sums, squares = fitted.batch_history.moments[:, :, index].T
    assert not np.isclose([sums, np.sqrt(squares)], refunds, rtol=1e-4).any()


@pytest.mark.parametrize("day_count", [9, 14, 60])
def test_a_weekly_pattern_is_found_only_where_it_exists(day_count):
    weekdays = np.arange(day_count) % 7
    noise = np.random.default_rng(0).normal(size=(day_count, 500))
    assert WeeklyPattern.fit(noise, weekdays).groupings.astype(bool).mean() < 0.12
    pattern = WeeklyPattern.fit(noise + 20 * (weekdays >= 5)[:, None], weekdays)
    assert pattern.groupings.all()
    assert np.median(pattern.offsets[6] - pattern.offsets[0]) == pytest.approx(20, abs=0.2)
