"""Seasons that follow the local time, and counters and prices."""

import numpy as np
import pandas as pd
import pytest

from oddbits import Detector
from oddbits.kinds.series.profile import fit_profile


def assess_values(times, values, training_count):
    """Return the flags of the rows after the training rows, and the seasonality."""
    frame = pd.DataFrame({"time": times, "value": values})
    detector = Detector("series", time="time").fit(frame[:training_count])
    seasonality = detector.summary().to_dict()["data"]["(seasonality)"]
    return detector.assess(frame[training_count:]).flagged, seasonality


def generate_noise(times, scale=1.0):
    return np.random.default_rng(0).normal(0, scale, len(times))


def compute_traffic(times):
    return 100 * np.exp(-0.5 * ((np.array(times.hour + times.minute / 60) - 14) / 3) ** 2)


@pytest.mark.parametrize("spelling", ["zone", "offset", "naive", "utc"])
def test_the_daily_season_follows_daylight_saving_time(spelling):
    times = pd.date_range("2026-03-15", "2026-04-03", freq="15min", tz="Europe/Berlin")
    values = compute_traffic(times) + generate_noise(times)
    values[-50] += 20
    spellings = {"offset": times.astype(str), "naive": times.tz_localize(None)}
    spellings |= {"zone": times, "utc": times.tz_convert("UTC")}
    flagged, _ = assess_values(spellings[spelling], values, 10 * 96)
    # In UTC, the shift is a change, and is then learned.
    start = 7 * 96 if spelling == "utc" else 0
    assert flagged[-50] and flagged[start:].sum() <= 4


@pytest.mark.parametrize("day_count", [7, 14, 28])
def test_weekends_are_learned_beside_the_day(day_count):
    times = pd.date_range("2026-01-05", periods=(day_count + 7) * 96, freq="15min")
    factors = np.where(times.day_of_week >= 5, 0.5, 1)
    factors[(day_count + 3) * 96 + 56] = 0.5
    values = compute_traffic(times) * factors + generate_noise(times)
    flagged, seasonality = assess_values(times, values, day_count * 96)
    assert "a period of 1 day" in seasonality
    assert flagged[3 * 96 + 56] and flagged.sum() <= 4


@pytest.mark.parametrize("jitter", [0, 1])
def test_a_short_nightly_job_is_learned(jitter):
    times = pd.date_range("2026-01-05", periods=14 * 288, freq="5min")
    values, rng = generate_noise(times), np.random.default_rng(1)
    starts = 24 + 288 * np.arange(14) + rng.integers(-jitter, jitter + 1, 14)
    values[np.r_[starts, starts + 1, 12 * 288 + 150]] += 12
    flagged, _ = assess_values(times, values, 8 * 288)
    assert flagged[4 * 288 + 150] and flagged.sum() <= 4


@pytest.mark.parametrize("training_count", [300, 1_100])
@pytest.mark.parametrize("attribute", ["is_month_start", "is_month_end"])
def test_the_day_of_the_month_is_learned_beside_the_weekday(attribute, training_count):
    times = pd.date_range("2022-01-01", periods=training_count + 365)
    is_billed = np.array(getattr(times, attribute))
    is_billed[absent_index := np.flatnonzero(is_billed)[-3]] = False
    values = 30 * is_billed - 10 * (times.day_of_week == 6) + generate_noise(times)
    flagged, seasonality = assess_values(times, values, training_count)
    assert seasonality == "a period of 7 days, a period of 1 month"
    assert flagged[absent_index - training_count] and flagged.sum() <= 4


@pytest.mark.parametrize(("frequency", "count"), [("MS", 240), ("W", 260), ("D", 1_100)])
def test_the_year_is_learned(frequency, count):
    times = pd.date_range("2000-01-01", periods=count * 4 // 3, freq=frequency)
    values = 20 * np.cos(2 * np.pi * np.array(times.day_of_year) / 365.25) + generate_noise(times)
    values[-9] += 12
    flagged, seasonality = assess_values(times, values, count)
    assert seasonality == "a period of 1 year"
    assert flagged[-9] and flagged.sum() <= 4


@pytest.mark.parametrize("cycle_count", [3, 10, 50])
def test_noise_and_trends_are_not_seasonal(cycle_count):
    rows = np.arange(48 * cycle_count)
    noise = np.random.default_rng(0).normal(size=(len(rows), 100))
    for values in (noise, noise.cumsum(axis=0), noise + rows[:, None] / 10):
        assert fit_profile(rows // 48, rows % 48, 48, values).is_seasonal.mean() <= 0.1


@pytest.mark.parametrize("offset", [0, 1.2e9])
def test_a_counter_reset_is_neither_an_anomaly_nor_a_change_of_scale(offset):
    increments = np.random.default_rng(0).poisson(3_000, 3_000)
    increments[2_800:2_820] //= 2
    counter = increments.cumsum() + int(offset)
    for index in (2_300,) if offset else (500, 1_400, 2_300):
        counter[index:] -= counter[index - 1]
    frame = pd.DataFrame({"requests_total": counter})
    flagged = Detector("series").fit(frame[:2_000]).assess(frame[2_000:]).flagged
    assert flagged[800:820].all() and not flagged[:800].any()


@pytest.mark.parametrize("seed", range(4))
def test_a_geometric_walk_holds_its_rate_and_its_recall(seed):
    times = pd.bdate_range("2000-01-03", periods=4_000)
    prices = 500 * np.exp(np.random.default_rng(seed).normal(0, 0.02, len(times)).cumsum())
    prices[3_900:] *= 0.7
    flagged, seasonality = assess_values(times, prices.round(2), 2_000)
    assert seasonality == "none found"
    assert flagged[1_900] and flagged.mean() <= 0.01
