"""Delivery of incidents to servers that each test starts on 127.0.0.1."""

import json
import socket
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import samples
from programs import require_program, start_program
from serving import score, start_server, wait_for_metric, wait_until

from oddbits import Detector
from oddbits.analysis.monitor import alertmanager
from oddbits.analysis.monitor.streams import MonitorSettings
from oddbits.cli import run
from oddbits.cli.commands import monitor as monitor_command

CONFIGURATION = """
route:
  {{receiver: test, group_by: [incident], group_wait: 0s, group_interval: 200ms,
    routes: [{{matchers: [stream=past], group_wait: 2m}}]}}
receivers: [{{name: test, webhook_configs: [{{url: "http://127.0.0.1:{port}/"}}]}}]
"""


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_table(300))


@pytest.fixture
def receiver():
    """A server that answers with its `status`, and keeps the `requests` that it accepts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.requests = 200, []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def start_alertmanager(program, port, webhook_port, directory):
    (path := directory / "alertmanager.yml").write_text(CONFIGURATION.format(port=webhook_port))
    arguments = [f"--config.file={path}", f"--storage.path={directory}/data"]
    arguments += [f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="]
    return start_program([program, *arguments])


def test_incidents_reach_an_alertmanager_that_starts_late(detector, receiver, tmp_path):
    def get_statuses():
        alerts = [alert for *_, body in receiver.requests for alert in body["alerts"]]
        assert all("weight" in alert["annotations"]["summary"] for alert in alerts)
        return {(alert["labels"]["stream"], alert["status"]) for alert in alerts}

    program = require_program("prometheus-alertmanager", "alertmanager")
    inliers, outliers = (
        json.loads(rows.to_json(orient="records"))
        for rows in (samples.generate_table(40, 1), samples.generate_outliers("table", 10))
    )
    reservation = socket.socket()  # It holds the port, and refuses connections.
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    settings = MonitorSettings(100_000, alertmanager_url=f"http://127.0.0.1:{port}")
    with reservation, start_server(detector, tmp_path, monitor=settings) as client:
        score(client, outliers + inliers, stream="past")
        score(client, outliers, stream="current")
        wait_for_metric(client, 2, "alerts_pending")
        reservation.close()
        with start_alertmanager(program, port, receiver.server_port, tmp_path):
            wait_until(lambda: len(get_statuses()) == 3)
            assert ("current", "resolved") not in get_statuses()
            client.delete("/v1/monitor?stream=current")
            wait_until(lambda: len(get_statuses()) == 4)


def test_undelivered_alerts_wait_in_the_state_file(
    detector, receiver, tmp_path, capfd, monkeypatch
):
    monkeypatch.setattr(alertmanager, "RESOLVE_DELAY_SECONDS", 0)
    url = f"http://user:s%40cret@127.0.0.1:{receiver.server_port}/prefix"
    arguments = ["monitor", "model", "input", "--run-length=100000", "--alertmanager", url]
    with chdir(tmp_path):
        detector.save("model")
        (tmp_path / "input").mkdir()
        samples.generate_outliers("table", 10).to_csv("input/1.csv", index=False)
        samples.generate_table(40, 1).to_csv("input/2.csv", index=False)
        with monkeypatch.context() as patch:
            patch.setattr(monitor_command, "DELIVERY_TIMEOUT_SECONDS", 0.3)
            receiver.status = 302
            assert run(arguments) == 2
            receiver.status = 503
            assert run([*arguments, "--state", "state"]) == 0
        receiver.status = 200
        for _ in range(2):
            assert run([*arguments, "--state", "state"]) == 0
        for invalid_url in "user:s%40cret@127.0.0.1", "http://user:s/cret@127.0.0.1":
            assert run([*arguments[:-1], invalid_url]) == 2
    output = capfd.readouterr()
    assert "HTTP status 503" in output.err
    assert "cret" not in output.out + output.err + (tmp_path / "state").read_text()
    paths, headers, (*_, (firing,), (resolved,)) = zip(*receiver.requests, strict=True)
    assert set(paths) == {"/prefix/api/v2/alerts"}
    assert set(headers) == {"Basic dXNlcjpzQGNyZXQ="}
    assert firing["labels"] == resolved["labels"]
    assert firing["labels"]["incident"] == json.loads(output.out.splitlines()[0])["id"]
    assert resolved["startsAt"] <= resolved["endsAt"] < firing["endsAt"]
