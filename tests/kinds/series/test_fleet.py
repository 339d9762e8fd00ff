"""Fleets: many series in one detector."""

import json

import numpy as np
import pandas as pd
import pytest
import serving

import oddbits
from oddbits import Detector, OddbitsError
from oddbits.cli import run
from oddbits.kinds.series import fleet
from oddbits.kinds.series.encoder import Encoder

SERIES_COUNT, TRAINING_COUNT, STREAM_COUNT = 8, 600, 360
HOSTS = [f"host-{index}" for index in range(SERIES_COUNT)]


def build_frame(seed, start=TRAINING_COUNT, count=STREAM_COUNT, factors=1):
    """Hourly rows with a daily season, interleaved by time, at scales from 10 to 1,000."""
    steps = np.arange(start, start + count)
    season = 1 + 0.3 * np.sin(2 * np.pi * steps[:, None] / 24 + np.arange(SERIES_COUNT))
    noise = np.random.default_rng(seed).normal(1, 0.04, season.shape)
    values = np.geomspace(10, 1_000, SERIES_COUNT) * season * noise * factors
    times = pd.Timestamp("2026-01-05") + pd.to_timedelta(steps.repeat(SERIES_COUNT), "h")
    return pd.DataFrame({"time": times, "host": HOSTS * count, "value": values.ravel()})


def build_factors(*changes):
    factors = np.ones((STREAM_COUNT, SERIES_COUNT))
    for rows, columns, factor in changes:
        factors[rows, columns] = factor
    return factors


def sort_by_series(frame):
    return frame.sort_values("host", kind="stable")


def split_frame(frame):
    return [frame[start:stop] for start, stop in [(0, 3), (3, 811), (811, 1_650), (1_650, None)]]


@pytest.fixture(scope="module")
def training():
    return build_frame(0, 0, TRAINING_COUNT)


@pytest.fixture(scope="module")
def detector(training):
    return Detector("series", time="time", segment="host").fit(training)


@pytest.fixture(scope="module")
def stream():
    """The smallest series drops by 70% during a lasting shift in the largest."""
    changes = (slice(100, None), 7, 1.5), (slice(200, 230), 0, 0.3)
    return build_frame(1, factors=build_factors(*changes))


@pytest.fixture(scope="module")
def outage():
    return build_frame(2, factors=build_factors((slice(100, 130), slice(1, 7), 0.3)))


def test_drop_during_a_shift_in_another_series_is_one_incident(detector, stream):
    result = detector.assess(stream)
    flags = result.flagged.reshape(-1, SERIES_COUNT)
    assert flags[200:230, 0].mean() >= 0.9
    assert flags[:, 1:7].mean() <= 0.01
    (event,) = [event for event in result.events() if event.segment == "host-0"]
    assert (event.start, event.keys) == (200 * SERIES_COUNT, ("value",))


def test_scores_do_not_depend_on_the_order_or_the_cuts(detector, stream, monkeypatch, tmp_path):
    stream = stream.replace({"host": {"host-3": "new"}})
    expected = detector.assess(stream).to_pandas().drop(columns="id")
    for frame in (sort_by_series(stream), stream[::-1]):
        actual = detector.assess(frame).to_pandas().sort_index()
        pd.testing.assert_frame_equal(actual.drop(columns="id"), expected)
    monkeypatch.setattr(fleet, "BLOCK_VALUE_COUNT", 1)
    detector.save(tmp_path / "model")
    loaded, state, parts = oddbits.load(tmp_path / "model"), {}, []
    for part in split_frame(stream):
        parts.append(loaded.assess(part, stream_state=state).to_pandas())
        state = json.loads(json.dumps(state))
    pd.testing.assert_frame_equal(pd.concat(parts).drop(columns="id"), expected)


def test_new_series_is_scored_after_its_warm_up(detector):
    frame = build_frame(3, factors=build_factors((slice(300, 330), 2, 0.3)))
    frame = frame.replace({"host": {"host-2": "new"}})
    result = detector.assess(frame)[(frame.host == "new").to_numpy()]
    assert result.status.tolist() == ["incomplete"] * 256 + ["ok"] * 104
    assert result.flagged[300:330].mean() >= 0.9
    assert result.flagged[:300].sum() <= 3


def test_series_beyond_the_limit_on_new_ones_are_errors(detector, stream, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_NEW_COUNT", 2)
    result = detector.assess(stream[:4].assign(host=["c", "b", "a", "host-0"]))
    assert result.status.tolist() == ["incomplete", "incomplete", "error", "ok"]


def test_unreadable_row_affects_only_itself(detector, stream):
    frame = stream[:80].astype({"value": object})
    frame.loc[41, "value"] = "broken"
    assert np.flatnonzero(detector.assess(frame).flagged).tolist() == [41]


def test_each_series_is_modeled_in_its_own_way(training):
    frame = pd.concat([training, build_frame(4)], ignore_index=True).query("host < 'host-2'")
    frame.loc[frame.host == "host-1", "value"] = frame.value[frame.host == "host-1"].cumsum()
    frame.loc[frame.index[-1], "value"] += 100
    detector = Detector("series", time="time", segment="host").fit(frame[: 2 * TRAINING_COUNT])
    result = detector.assess(frame[2 * TRAINING_COUNT :])
    assert result.reason[-1].startswith("change in value")
    assert result.flagged.mean() <= 0.01


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda frame: frame, "--segment host "),
        (sort_by_series, "--segment host "),
        (lambda frame: frame.assign(host=frame.index % SERIES_COUNT), "--segment host "),
        (
            lambda frame: frame.assign(
                host=np.where(frame.index % 2, "a", "b"),
                site=(frame.index % 8 // 2).map("s{}".format),
            ),
            "--segment host --segment site ",
        ),
    ],
)
def test_long_format_without_segment_is_refused(training, convert, expected):
    with pytest.raises(OddbitsError, match=expected):
        Detector("series", time="time").fit(convert(training))


def test_error_names_the_series(training):
    frame = training.copy()
    frame.loc[frame.host == "host-0", "time"] = frame.time[::SERIES_COUNT].to_numpy()[::-1]
    with pytest.raises(OddbitsError, match="in the series host-0, the time decreases"):
        Detector("series", time="time", segment="host").fit(frame)


def test_incidents_that_start_together_are_grouped(detector, outage):
    for frame in (outage, sort_by_series(outage)):
        (event,) = [event for event in detector.assess(frame).events() if event.count > 10]
        assert (sorted(event.keys), event.segment) == (HOSTS[1:7], None)
        assert event.reason.startswith("6 series at once: value: ")
        monitor = detector.monitor()
        assert [alarm.segment is None for alarm in monitor.update(frame)] == [False, False, True]
        assert sorted(monitor.events()[-1].keys) == HOSTS[1:7]
        assert not monitor.is_alarming


@pytest.mark.parametrize("adaptive", [False, True])
def test_monitor_has_one_alarm_for_each_fault(detector, stream, adaptive, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "BLOCK_VALUE_COUNT", 1)
    monkeypatch.setattr(Encoder, "block_length", 500)
    stream = stream[(stream.host != "host-4") | (stream.index < 1_200)]
    whole = detector.monitor(adaptive=adaptive)
    result, alarms = whole.assess(stream)
    assert [alarm.segment for alarm in alarms] == ["host-7", "host-4", "host-0"]
    assert alarms[1].keys == ("(no data)",)
    assert 200 <= alarms[2].index <= 210
    assert result.segment.tolist() == stream.host.tolist()
    resumed_alarms = []
    for part in split_frame(stream):
        monitor = detector.monitor(adaptive=adaptive, state=tmp_path / "state")
        resumed_alarms += monitor.update(part)
        monitor.save(tmp_path / "state")
    assert resumed_alarms == alarms
    assert repr(monitor.events()) == repr(whole.events())


def test_channel_is_missing_only_in_a_series_that_had_it(training):
    def add_channel(frame, hosts):
        noise = np.random.default_rng(len(frame)).normal(size=len(frame))
        return frame.assign(heat=np.where(frame.host.isin(hosts), np.nan, noise))

    detector = Detector("series", time="time", segment="host")
    detector.fit(add_channel(training[-1_600:], HOSTS[:1]))
    (alarm,) = detector.monitor().update(add_channel(build_frame(7, count=30), HOSTS[:2]))
    assert (alarm.segment, alarm.keys) == ("host-1", ("heat",))


def test_batches_that_are_sorted_by_series_raise_no_alarm_for_missing_data(detector):
    monitor, frame = detector.monitor(), build_frame(5)
    for start in (0, 800, 1_600):
        assert not monitor.update(sort_by_series(frame[start : start + 800]))
    assert [alarm.segment for alarm in monitor.report_silence(86_400)] == [*HOSTS[:2], None]
    assert not monitor.report_silence(90_000)


def test_commands_report_a_new_and_a_vanished_series_once(detector, outage, tmp_path, capfd):
    model, data, events = (str(tmp_path / name) for name in ("model", "data.csv", "events.csv"))
    detector.save(model)
    sort_by_series(outage.replace({"host": {"host-0": "new"}})).to_csv(data, index=False)
    run(["monitor", model, data])
    output = capfd.readouterr()
    alarms = list(map(json.loads, output.out.splitlines()))
    assert [x["segment"] for x in alarms if "(no data)" in x["keys"]] == ["host-0"]
    assert output.err.count("New segments: new.") == 1
    run(["score", model, data, "--events", events])
    assert "Rows in the warm-up of a new series" in capfd.readouterr().err
    assert pd.read_csv(events).reason.str.startswith("6 series at once").sum() == 1


def test_monitor_keeps_the_run_length_of_the_whole_fleet(detector):
    assert len(detector.monitor(run_length=1_000).update(build_frame(6, count=3_000))) <= 3


def test_service_continues_each_series_across_requests(detector, stream, tmp_path):
    items = stream[:1_000].astype({"time": str}).to_dict("records")
    with serving.start_server(detector, tmp_path) as client:
        rows = serving.score(client, items[:811]) + serving.score(client, items[811:])
    expected = detector.assess(stream[:1_000])
    assert [row["score"] for row in rows] == expected.score.tolist()
    assert [row["segment"] for row in rows] == expected.segment.tolist()


def test_dask_divides_the_series_among_tasks(detector, stream):
    dd = pytest.importorskip("dask.dataframe")
    from oddbits.dask import assess

    actual = assess(detector, dd.from_pandas(stream, npartitions=3)).compute(scheduler="sync")
    pd.testing.assert_frame_equal(actual, detector.assess(stream).to_pandas(), check_dtype=False)
