"""Open sessions in the monitor, the command and the service."""

from datetime import datetime, timedelta

import pytest
import serving

from oddbits import Detector, OddbitsError
from oddbits.analysis.monitor.streams import MonitorSettings


def create_log(indices, fault_start=10**9, events=("open", "write", "close")):
    return [
        f"{datetime(2024, 1, 1) + timedelta(minutes=index)} INFO req-{index} {event}"
        for index in indices
        for event in (events if index < fault_start else ("open", "disk full", "close"))
    ]


def fit_sessions(lines):
    return Detector(session=r"req-\d+").fit(lines)


@pytest.fixture(scope="module")
def detector():
    return fit_sessions(create_log(range(300)))


def test_each_client_has_its_own_stream(detector, tmp_path):
    (tmp_path / "data").write_text(f"{create_log([0])[0]}\n")
    with serving.start_server(detector, tmp_path, monitor=MonitorSettings(10_000)) as client:
        serving.assert_requests_continue_one_stream(client, detector, create_log(range(900), 200))
        (row,) = serving.score(client, [str(tmp_path / "data")], stream="false")
        assert row["status"] == "error"


def test_command_resumes_from_its_state_file(detector, tmp_path, capfd):
    items = create_log(range(900), 200)
    serving.assert_command_resumes(detector, items, [f"{x}\n" for x in items], tmp_path, capfd)


def test_an_unnamed_stream_returns_nothing_from_earlier_requests(detector, tmp_path, caplog):
    with serving.start_server(detector, tmp_path) as client:
        serving.score(client, create_log(range(9), events=("open", "canary")))
        rows = serving.score(client, create_log(range(9, 500)))
        status = client.get("/v1/monitor")
    assert rows[0]["id"] == "req-9"
    assert status.json()["alarms"] and "canary" not in status.text and "req-" not in status.text
    assert any("req-5" in message and "canary" in message for message in caplog.messages)


def test_a_reload_reports_the_open_sessions(detector, tmp_path):
    with serving.start_server(detector, tmp_path) as client:
        rows = serving.score(client, create_log(range(5), 4), stream="shop")
        fit_sessions(create_log(range(200))).save(tmp_path / "model")
        serving.wait_for_metric(client, 1, "model_reloads_total", outcome="success")
        rows += serving.score(client, create_log([5]), stream="shop")
        rows += client.delete("/v1/monitor?stream=shop").json()["results"]
    assert [row["id"] for row in rows] == [f"req-{index}" for index in range(6)]
    assert [row["id"] for row in rows if row["flagged"]] == ["req-4"]


def test_a_stalled_session_alarms_by_the_clock(detector):
    monitor = detector.monitor(10**6)
    assert monitor.update(create_log(range(50))) == monitor.report_silence(600) == []
    assert monitor.sample_count == 50
    assert monitor.update(create_log([50], events=["open"])) == monitor.report_silence(1) == []
    (alarm,) = monitor.report_silence(600)
    assert "stalled" in alarm.reason and alarm.examples[0]["id"] == "req-50"


def test_a_state_belongs_to_the_templates_of_one_model(detector, tmp_path):
    detector.monitor().save(tmp_path / "state")
    other = fit_sessions(create_log(range(300), events=("write", "open", "close")))
    with pytest.raises(OddbitsError, match="another model"):
        other.monitor(state=tmp_path / "state")
