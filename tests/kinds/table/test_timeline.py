import numpy as np
import pandas as pd
import pytest

from oddbits import Detector, OddbitsError


def generate_days(start, day_count, rows_per_day=1, seed=0):
    """Generate rows with a trend, and with calendar fields in several spellings."""
    dates = pd.date_range(start, periods=day_count).repeat(rows_per_day)
    rng, elapsed_days = np.random.default_rng(seed), (dates - pd.Timestamp("2020-01-01")).days
    return pd.DataFrame(
        {
            "date": dates,
            "yr": dates.year - 2020,
            "y": dates.year,
            "m": dates.month - 1,
            "period": dates.month_name(),
            "sales": (100 + 0.1 * elapsed_days + rng.normal(0, 10, len(dates))).round(1),
            "price": rng.normal(5, 1, len(dates)).round(2),
            "refunds": 0,
        }
    )


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(generate_days("2020-01-01", 300))


def test_calendar_fields_and_a_trend_do_not_flag_the_future(detector):
    assert detector.assess(generate_days("2020-11-01", 200, seed=1)).flagged.mean() < 0.05


@pytest.mark.parametrize("change", [{"sales": 1e4}, {"price": 20.0}, {"refunds": 1}], ids=str)
def test_an_anomaly_in_the_future_is_flagged_and_named(detector, change):
    result = detector.assess(generate_days("2021-02-01", 10, seed=1).assign(**change))
    assert result.flagged.all()
    assert all(reason.startswith(*change) for reason in result.reason)


def test_the_summary_reports_the_order_the_trend_and_a_backtest(detector):
    summary = detector.summary().to_dict()
    calendar_names = [name for name, use in summary["data"].items() if "calendar" in use]
    assert (summary["calibration"], calendar_names) == ("forward", ["yr", "y", "m", "period"])
    assert summary["notes"][1].endswith("over time: sales.")
    assert 0 <= summary["backtest_false_alarm_rate"] < 0.1


def test_a_late_change_is_learned_and_named_in_the_summary():
    rows = generate_days("2020-01-01", 700)
    rows.loc[480:, "price"] += 10
    detector = Detector(alpha=0.05).fit(rows[:600])
    assert "That change lasts to the end" in str(detector.summary())
    assert detector.assess(rows[600:]).flagged.mean() < 0.1
    assert detector.assess(rows[600:].assign(price=150)).flagged.all()


def test_a_measurement_that_is_constant_within_each_day_is_modeled():
    rows = generate_days("2020-01-01", 40, rows_per_day=5)
    rows["price"] = rows.groupby("date").price.transform("first")
    assert Detector().fit(rows).summary().to_dict()["data"]["price"].startswith("number")


def test_unordered_dates_do_not_order_the_rows():
    rows = generate_days("1950-01-01", 20_000).sample(200, random_state=0)[["date", "price"]]
    assert Detector().fit(rows).summary().to_dict()["calibration"] == "cross-fitted"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda dates: dates.astype(str).mask(dates.index == 7, "soon"), "such as 'soon'"),
        (lambda dates: dates.mask(dates.index > 20), "most cells of date are missing"),
        (lambda dates: dates[0], "only one value"),
    ],
)
def test_invalid_training_times_are_rejected(values, message):
    rows = generate_days("2020-01-01", 200)
    with pytest.raises(OddbitsError, match=message):
        Detector(time="date").fit(rows.assign(date=values(rows.date)))


def test_an_invalid_time_is_an_error_row_and_the_column_is_optional():
    detector = Detector(time="date").fit(generate_days("2020-01-01", 200))
    rows = generate_days("2020-08-01", 3).assign(date=["2020-08-01", "soon", "1020-08-03"])
    result = detector.assess(rows)
    assert result.status.tolist() == ["ok", "error", "error"]
    assert result.reason[1].startswith("date is soon")
    assert detector.assess(rows.drop(columns="date")).score[0] == result.score[0]
