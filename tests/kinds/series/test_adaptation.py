"""How a detector follows its stream, and what it learns from imperfect training data."""

import numpy as np
import pandas as pd
import pytest

from oddbits import Detector


@pytest.fixture(scope="module")
def hosts():
    return pd.DataFrame(np.random.default_rng(0).normal(100, 3, (3_000, 3)), columns=[*"abc"])


@pytest.fixture(scope="module")
def host_detector(hosts):
    return Detector("series").fit(hosts[:1_500])


@pytest.fixture
def stream(hosts):
    return hosts[1_500:].reset_index(drop=True)


def summarize_events(result):
    """Round each start down to 10 rows, which allows for the delay of a weak change."""
    return [(e.start // 10 * 10, e.reason, e.state) for e in result.events()]


@pytest.mark.parametrize("height", [12, 60, 1e6])
def test_a_lasting_shift_and_its_reversal_are_one_event_each(host_detector, stream, height):
    stream.loc[200:799, "a"] += height
    result = host_detector.assess(stream)
    assert summarize_events(result) == [
        (200, "a: level shift up", "baseline"),
        (800, "a: level shift down", "baseline"),
    ]
    assert result.score[700:800].min() > result.score[:200].max()


def test_the_previous_baseline_is_restored_within_a_few_rows(host_detector, stream):
    stream.loc[200:599, "a"] += 60
    stream.loc[400:599, "a"] += 600
    stream.loc[900:929, "a"] += 6_000
    flagged = host_detector.assess(stream).flagged
    assert flagged[400:440].all() and flagged[600:608].all() and not flagged[610:900].any()
    assert flagged[900:930].all()


def test_a_slow_drift_after_short_training_is_not_an_incident():
    values = np.random.default_rng(0).normal(size=(1_000, 4))
    values += np.linspace(0, 8, 700).clip(max=1.5)[np.arange(-300, 700).clip(0), None]
    values[900, 2] += 12
    result = Detector("series").fit(values[:300]).assess(values[300:])
    assert [event.start for event in result.events()] == [600]


def test_faults_are_measured_from_the_new_baseline(host_detector, stream):
    stream.loc[100:, "a"] += 60
    stream.loc[600:619, "b"] = 0
    stream.loc[1_200, "a"] = 100
    result = host_detector.assess(stream)
    assert [(e.start, e.keys, e.state) for e in result.events()] == [
        (100, ("a",), "baseline"),
        (600, ("b",), "resolved"),
        (1_200, ("a",), "resolved"),
    ]
    assert not result.flagged[630:1_200].any()
    (finding,) = result.findings[1_200]
    assert (finding.change, finding.column, finding.value) == ("spike_down", "a", 100)
    assert 100 < finding.low < finding.expected == pytest.approx(160, abs=2)


def test_a_change_that_scales_the_season_is_one_event():
    rng, phases = np.random.default_rng(0), 2 * np.pi * np.arange(4_000) / 288
    values = (100 + 40 * np.sin(phases)) * np.where(np.arange(4_000) < 2_300, 1, 2)
    values += rng.normal(0, 2, 4_000)
    values[3_800] -= 40
    times = pd.date_range("2026-01-05", periods=4_000, freq="5min")
    frame = pd.DataFrame({"time": times, "load": values})
    result = Detector("series", time="time").fit(frame[:2_000]).assess(frame[2_000:])
    assert [event.start for event in result.events()] == [300, 1_800]


def test_flags_end_with_a_burst_in_a_constant_channel():
    values = np.zeros(2_000)
    values[1_200:1_220] = 30
    result = Detector("series").fit(values[:1_000]).assess(values[1_000:])
    assert result.flagged[200:220].all() and not result.flagged[230:].any()


def test_alpha_sets_the_sensitivity(host_detector, stream):
    stream.loc[100::200, "c"] = 110
    flags = [host_detector.assess(stream, alpha).flagged for alpha in (0.01, 0.1)]
    assert flags[0][100::200].sum() < flags[1][100::200].sum() >= 5
    assert flags[1].mean() <= 0.12


@pytest.mark.parametrize("count", [200, 400, 2_000])
@pytest.mark.parametrize("flaw", ["none", "stray value", "burst", "level shift"])
def test_a_gross_outlier_is_flagged_whatever_the_training_data_holds(count, flaw):
    times = pd.date_range("2020-01-06", periods=count + 100)
    noise = np.random.default_rng(count).normal(0, 20, len(times))
    values = np.where(times.day_of_week >= 5, 600, 1_000) + noise
    rows, offset = {
        "none": (slice(0), 0),
        "stray value": (count * 2 // 3, 1e9),
        "burst": (slice(count * 2 // 3, count * 2 // 3 + count // 20), 3_000),
        "level shift": (slice(count // 2), -500),
    }[flaw]
    values[rows] += offset
    values[count + 60] -= 400
    frame = pd.DataFrame({"date": times, "orders": values.round()})
    flagged = Detector("series", time="date").fit(frame[:count]).assess(frame[count:]).flagged
    assert flagged[60] and flagged.sum() <= 6
