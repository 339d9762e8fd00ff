"""A real server on a free port of 127.0.0.1, and the requests that tests send to it."""

import json
import socket
import threading
from contextlib import chdir, contextmanager

import httpx
import pytest
import uvicorn
from programs import wait_until
from prometheus_client.parser import text_string_to_metric_families

from oddbits.cli import run
from oddbits.server.app import create_config
from oddbits.server.settings import Settings


@contextmanager
def start_server(detector, directory, **options):
    detector.save(path := directory / "model")
    settings = Settings(path, reload_interval_seconds=0.02, **options)
    server = uvicorn.Server(create_config(settings, lambda *_: None, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[sock]])).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False) as client:
                client.get("/healthz").raise_for_status()
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


def score(client, items, **parameters):
    response = client.post("/v1/score", content=json.dumps({"items": items}), params=parameters)
    return response.raise_for_status().json()["results"]


def get_metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    metrics = (metric for family in families for metric in family.samples)
    return next(m.value for m in metrics if (m.name, m.labels) == (f"oddbits_{name}", labels))


def wait_for_metric(client, expected, name, **labels):
    wait_until(lambda: get_metric(client, name, **labels) == expected)


def assert_requests_continue_one_stream(client, detector, items):
    """Send `items`, whose fault starts at sample 200, from two clients that alternate."""
    expected, rows = detector.assess(items, stream_state={}), {"first": [], "second": []}
    for start in range(0, len(items), 70):
        for name, stream_rows in rows.items():
            stream_rows += score(client, items[start : start + 70], stream=name)
    for name, stream_rows in rows.items():
        assert [row["score"] for row in stream_rows] == pytest.approx(expected.score, rel=1e-4)
        (alarm,) = client.get("/v1/monitor", params={"stream": name}).json()["alarms"]
        assert 200 <= alarm["index"] <= 230


def assert_command_resumes(detector, items, lines, directory, capfd):
    """Run `oddbits monitor` on a file of `lines` that grows and is then replaced."""
    expected, split = detector.monitor(10_000), len(lines) * 2 // 5 + 1
    expected_indices = [alarm.index for alarm in expected.update(items)]
    with chdir(directory):
        detector.save("model")
        for content in lines[:50], lines[:split], lines[split:]:
            (directory / "data").write_text("".join(content))
            assert run(["monitor", "model", "data", "--state=state", "--run-length=10000"]) == 0
    alarms = map(json.loads, capfd.readouterr().out.splitlines())
    assert [alarm["index"] for alarm in alarms] == expected_indices != []
    restored = detector.monitor(10_000, state=directory / "state")
    assert restored.sample_count == expected.sample_count
