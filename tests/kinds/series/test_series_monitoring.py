"""The alarms of a series, in the monitor, the command and the service."""

import numpy as np
import pandas as pd
import pytest
import serving

from oddbits import Detector
from oddbits.analysis.monitor import Monitor
from oddbits.analysis.monitor.streams import ArrivalClock, MonitorSettings
from oddbits.server.settings import Settings
from oddbits.server.streams import ClientStreams

TRAINING_COUNT = 1_500


@pytest.fixture(scope="module")
def rows():
    indices, rng = np.arange(TRAINING_COUNT + 700), np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-01-05", periods=len(indices), freq="1min"),
            "requests": 100
            + 30 * np.sin(2 * np.pi * indices / 120)
            + rng.normal(0, 2, len(indices)),
            "load": rng.normal(50, 3, len(indices)),
        }
    )


@pytest.fixture(scope="module")
def detector(rows):
    return Detector("series", time="time").fit(rows[:TRAINING_COUNT])


@pytest.fixture
def stream(rows):
    return rows[TRAINING_COUNT:].reset_index(drop=True)


@pytest.fixture
def items(stream):
    stream.loc[200:, "load"] += 20
    return stream[:400].astype({"time": str}).to_numpy().tolist()


@pytest.mark.parametrize("run_length", [43_200, 10**9])
def test_an_outage_is_one_incident_that_alarms_within_five_rows(detector, stream, run_length):
    stream.loc[200:229, "requests"] = 0
    monitor = detector.monitor(run_length)
    (alarm,), (event,) = monitor.update(stream), monitor.events()
    assert alarm.start == 200 < alarm.index < 205
    assert alarm.to_dict()["start_time"] == stream.time[200].isoformat()
    assert (event.start_time, event.state) == (stream.time[200], "resolved")


def test_a_gradual_change_raises_an_alarm_and_hides_no_outage(detector, stream):
    stream["load"] += np.linspace(0, 15, len(stream))
    stream.loc[670:, "load"] = 0
    gradual, *_, outage = detector.monitor(43_200).update(stream)
    assert gradual.index < 670 < outage.index < 675


@pytest.mark.parametrize("chunk_size", [7, 700])
def test_a_missing_channel_and_a_gap_raise_alarms(detector, stream, chunk_size):
    stream.loc[50:54, "load"] = stream.loc[100:299, "load"] = np.nan
    stream, monitor, alarms = stream.drop(range(480, 600)), detector.monitor(43_200), []
    for start in range(0, len(stream), chunk_size):
        alarms += monitor.update(stream[start : start + chunk_size])
    assert [(alarm.start, alarm.index, alarm.reason) for alarm in alarms] == [
        (100, 109, "load is missing in the last 10 samples."),
        (479, 480, "No sample arrived for 2:01:00."),
    ]
    assert [event.state for event in monitor.events()] == ["resolved"] * 2


def test_silence_raises_one_alarm_by_the_clock(detector, stream):
    monitor = detector.monitor(43_200)
    assert monitor.update(stream[:100]) == monitor.report_silence(120) == []
    (alarm,) = monitor.report_silence(3_600)
    assert (alarm.start_time, monitor.is_alarming) == (stream.time[99], True)
    assert monitor.report_silence(7_200) == monitor.update(stream[220:230]) == []
    assert not monitor.is_alarming


def test_the_usual_pause_between_deliveries_is_not_silence():
    clock = ArrivalClock(0)
    for now in 3_600, 3_601:
        clock.record_arrival(now)
    assert [clock.measure_silence(now, True) for now in (7_300, 20_001)] == [0, 16_400]
    for now in range(3_602, 3_620):
        clock.record_arrival(now)
    assert clock.measure_silence(3_719, True) == 100


def test_each_client_has_its_own_stream(detector, items, tmp_path):
    (tmp_path / "data").write_text("1,2\n")
    with serving.start_server(detector, tmp_path, monitor=MonitorSettings(10_000)) as client:
        serving.assert_requests_continue_one_stream(client, detector, items)
        assert serving.score(client, [str(tmp_path / "data")])[0]["status"] == "error"


def test_each_client_address_has_its_own_default_stream(detector, items, tmp_path):
    clients = ClientStreams(Monitor(detector.fitted_), Settings(tmp_path), lambda *_: None)
    names = list(map(clients.get_default_name, ["127.0.0.1", "127.0.0.2"]))
    first, second = (clients.score_items(items[:50], name) for name in names)
    assert first == second
    assert [clients.describe_stream(name)["samples"] for name in names] == [50, 50]


def test_command_resumes_from_its_state_file(detector, items, tmp_path, capfd):
    lines = [",".join(map(str, item)) + "\n" for item in items]
    serving.assert_command_resumes(detector, items, lines, tmp_path, capfd)
