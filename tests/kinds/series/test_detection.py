import numpy as np
import pandas as pd
import pytest

from oddbits import Detector
from oddbits.kinds.series.season import find_period


def test_the_false_alarm_rate_holds_on_a_stationary_series(build_frame):
    """The score alone is calibrated to `alpha`. Adaptation leaves few events, but finds spikes."""
    score_rates, event_counts = [], []
    for seed in range(5):
        detector = Detector("series", time="time").fit(build_frame(4_000, seed, start=0))
        result = detector.assess(frame := build_frame(10_000, seed + 10))
        (threshold,) = detector.fitted_.calibration.compute_thresholds(0.01)
        score_rates.append(np.mean(result.score > threshold))
        event_counts.append(len(result.events()))
        assert result.flagged.mean() <= 0.01
        frame.loc[500::1_000, "load"] += 1.6
        assert detector.assess(frame).flagged[500::1_000].mean() >= 0.8
    assert 0.003 < np.mean(score_rates) <= 0.01
    assert max(score_rates) <= 0.015
    assert np.mean(event_counts) <= 3


@pytest.mark.parametrize("channel", ["load", "flow"])
@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        "spike up",
        "level shift down",
        "variance increase",
        "variance decrease",
        "flat line",
        "broken pattern",
    ],
)
def test_each_change_is_found_and_named(
    detector, untimed_detector, build_frame, build_season, change, has_times, channel
):
    lengths = {"spike up": 1, "variance increase": 120, "variance decrease": 120}
    frame, start, stop = build_frame(900), 500, 500 + lengths.get(change, 32)
    values = frame[channel].to_numpy()[start:stop]
    season = build_season(900)[start:stop, int(channel == "flow")]
    frame.loc[start : stop - 1, channel] = {
        "spike up": values + 1.4,
        "level shift down": values - 0.8,
        "variance increase": season + 3 * (values - season),
        "variance decrease": season + 0.1 * (values - season),
        "flat line": values[0] + (0 if has_times else 1e-3 * values),
        "broken pattern": values - 2 * season,
    }[change]
    result = (detector if has_times else untimed_detector).assess(frame)
    assert result.flagged[start:stop].mean() > (0.2 if change.startswith("variance") else 0.6)
    events = [event for event in result.events() if event.start < stop and event.end >= start]
    assert max(events, key=lambda event: event.count).reason == f"{channel}: {change}"
    assert result.flagged[stop + 20 :].mean() < 0.05


def test_a_stuck_sensor_is_likely_under_the_model_and_is_still_flagged():
    noise = np.random.default_rng(0).normal(size=3_000).round(2)
    detector, values = Detector("series").fit(noise[:2_000]), noise[2_000:].copy()
    values[500:] = 0
    result = detector.assess(values)
    assert result.model_bits[600:].mean() < result.model_bits[:500].mean()
    assert result.reference_bits[600:].mean() < 0.1
    assert result.flagged[510:550].all()
    assert [event.reason.split(": ")[1] for event in result.events()] == ["flat line"]


def test_a_constant_channel_is_flagged_only_when_it_moves():
    detector = Detector("series").fit(np.full(1_000, 5.0))
    assert not detector.assess(np.full(3_000, 5.0)).flagged.any()
    assert detector.assess(np.r_[np.full(200, 5.0), 6.0]).flagged[-1]


def test_the_phase_is_found_without_times(untimed_detector, build_frame):
    frames = [build_frame(400, start, start).drop(columns="time") for start in range(0, 48, 2)]
    assert np.mean([untimed_detector.assess(frame).flagged for frame in frames]) < 0.015


@pytest.mark.parametrize("period", [2, 7, 37.7, 288])
def test_the_period_is_recovered(period):
    positions = np.arange(3_000.0)
    noise = np.random.default_rng(0).normal(0, 0.5, 3_000)
    values = (np.cos(2 * np.pi * positions / period) + noise)[:, None]
    assert find_period(positions, values) == pytest.approx(period, rel=1e-3)


def test_white_noise_has_no_period():
    values = np.random.default_rng(0).normal(size=(3_000, 2))
    assert find_period(np.arange(3_000.0), values) is None


@pytest.mark.parametrize(
    "damage", ["missing values", "missing channel", "missing rows", "gaps", "jitter", "no times"]
)
def test_incomplete_data_raises_no_false_alarms(detector, build_frame, damage):
    frame, rng = build_frame(6_000), np.random.default_rng(0)
    is_selected = rng.random(len(frame)) < 0.1
    if damage == "missing values":
        frame.loc[is_selected, "load"] = np.nan
    elif damage == "missing channel":
        frame.loc[1_000:5_000, "flow"] = np.nan
    elif damage == "missing rows":
        frame = frame[~is_selected]
    elif damage == "gaps":
        frame = frame[frame.index % 500 > 20]
    elif damage == "jitter":
        frame["time"] += rng.integers(-120, 120, len(frame)).astype("timedelta64[s]")
    else:
        frame.loc[is_selected & (frame.index > 0), "time"] = None
    result = detector.assess(frame)
    assert (result.status == "ok").all() and np.isfinite(result.model_bits).all()
    assert result.flagged.mean() < 0.015


def test_incomplete_training_data_gives_a_working_detector(build_frame):
    training, rng = build_frame(5_000, seed=0, start=0), np.random.default_rng(0)
    training.loc[rng.random(5_000) < 0.1, "load"] = np.nan
    training = training[(rng.random(5_000) > 0.1) & (training.index % 1_000 > 30)]
    detector, frame = Detector("series", time="time").fit(training), build_frame(3_000)
    assert detector.summary().to_dict()["data"]["(seasonality)"] == "a period of 1 day"
    frame.loc[2_900:, "load"] += 1
    flagged = detector.assess(frame).flagged
    assert flagged[:2_900].mean() < 0.015 and flagged[2_910:2_945].all()


STEPS = np.arange(6_000)
INTEGRATED_SERIES = {
    "random walk": lambda rng: rng.normal(size=len(STEPS)).cumsum(),
    "noisy random walk": lambda rng: rng.normal(rng.normal(size=len(STEPS)).cumsum(), 3),
    "seasonal trend": lambda rng: rng.normal(STEPS / 300 + 3 * np.sin(STEPS / 15)),
    "counter with resets": lambda rng: rng.poisson(5, len(STEPS)).cumsum() % 3_000,
}


@pytest.mark.parametrize("name", INTEGRATED_SERIES)
def test_the_false_alarm_rate_holds_on_an_integrated_series(name):
    rates = []
    for seed in range(4):
        training, new = np.split(INTEGRATED_SERIES[name](np.random.default_rng(seed)), [2_000])
        detector = Detector("series").fit(training)
        assert "change per step" in str(detector.summary())
        rates.append(detector.assess(new).flagged.mean())
    assert np.mean(rates) < 0.015


def test_only_the_integrated_channel_is_differenced_and_its_changes_are_named():
    rng = np.random.default_rng(0)
    rates = np.where((STEPS >= 5_000) & (STEPS < 5_200), 40, 20)
    frame = pd.DataFrame({"sent": rng.poisson(rates).cumsum(), "load": rng.normal(size=len(STEPS))})
    frame["row"] = STEPS
    frame.loc[3_000:3_200, "load"] += 4
    frame.loc[4_000:, "sent"] += 100
    detector = Detector("series").fit(frame[:2_000])
    assert detector.summary().to_dict()["data"]["row"] == "not modeled: a counter"
    result = detector.assess(frame[2_000:])
    assert result.reason[[1_030, 2_000, 3_030]].tolist() == [
        "load: level shift up",
        "change in sent: spike up",
        "change in sent: level shift up",
    ]
    state = {}
    parts = [
        detector.assess(frame[rows], stream_state=state) for rows in np.s_[2_000:2_777, 2_777:]
    ]
    assert (np.concatenate([part.score for part in parts]) == result.score).all()


def test_a_counter_at_irregular_times_is_modeled_by_its_rate():
    rng = np.random.default_rng(0)
    intervals = rng.uniform(0.5, 1.5, len(STEPS))
    intervals[4_000] = 500
    frame = pd.DataFrame(
        {"time": intervals.cumsum(), "sent": rng.poisson(900 * intervals).cumsum()}
    )
    frame.loc[5_000:, "sent"] += 300
    result = Detector("series", time="time").fit(frame[:2_000]).assess(frame[2_000:])
    assert not result.flagged[2_000]
    assert result.flagged[3_000]
    assert result.flagged.mean() < 0.02
