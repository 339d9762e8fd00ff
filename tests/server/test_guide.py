"""Run the commands of the service guide against `oddbits serve`, and evaluate its alert rules."""

import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from oddbits.cli import run

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/service.md").read_text(encoding="utf-8")
COMMANDS = "".join(re.findall(r"```console\n(.*?)```", GUIDE, re.DOTALL)).splitlines()


def read_metrics(client):
    return {
        name: float(value)
        for name, value in re.findall(r"(?m)^(oddbits_\S+) (\S+)$", client.get("/metrics").text)
    }


def find_firing_alerts(earlier, current):
    rules = re.findall(r"alert: (\w+)\s+expr: (increase\()?(\w+)\S* (>|==) 0\n", GUIDE)
    assert len(rules) == GUIDE.count("alert:")
    return [
        alert
        for alert, increase, name, operator in rules
        for value in [current[name] - (earlier[name] if increase else 0)]
        if (value > 0 if operator == ">" else value == 0)
    ]


def wait_for_metric(client, name, expected):
    for _ in range(1200):
        if (metrics := read_metrics(client))[name] == expected:
            return metrics
        time.sleep(0.05)
    pytest.fail(f"{name} did not reach {expected}")


def run_shell(command, port):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    command = command.replace(":8000", f":{port}")
    return subprocess.check_output(["bash", "-c", command], env=environment, timeout=120)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_guide_leads_to_an_alert_and_a_graceful_shutdown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ODDBITS_TOKEN", raising=False)
    runpy.run_path(str(ROOT / "examples/sample_data.py"))["write_sample_data"](tmp_path)
    fit, serve, score, *fault_commands, refit = COMMANDS
    assert run(shlex.split(fit)[1:]) == 0
    command = [sys.executable, "-m", *shlex.split(serve.replace("--port 8000", "--port 0"))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(filter(None, (line.partition("127.0.0.1:")[2] for line in process.stderr)))
            port = int(port)
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
            ) as client:
                initial = read_metrics(client)
                (row,) = json.loads(run_shell(score, port))["results"]
                assert (row["id"], row["flagged"]) == ("B1", False)
                assert find_firing_alerts(initial, read_metrics(client)) == []

                output = [run_shell(command, port) for command in fault_commands][-1]
                assert "weight" in json.loads(output)["alarms"][0]["reason"]
                assert find_firing_alerts(initial, metrics := read_metrics(client)) == [
                    "InputChanged"
                ]
                documented = set(re.findall(r"`(oddbits_\w+)`", GUIDE))
                documented -= {
                    "oddbits_segment_samples_total",
                    "oddbits_new_segments",
                }  # No segments.
                assert [name for name in documented if name not in " ".join(metrics)] == []

                Path("model.oddbits").write_bytes(b"damaged")
                rejected = wait_for_metric(client, "oddbits_model_current", 0)
                assert find_firing_alerts(metrics, rejected) == ["ModelFileRejected"]
                assert run(shlex.split(refit)[1:]) == 0
                wait_for_metric(client, "oddbits_model_current", 1)

                body = Path("outliers.json").read_bytes()
                head = f"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
                with socket.create_connection(("127.0.0.1", port), 60) as connection:
                    connection.sendall(f"{head}\r\n\r\n".encode())
                    wait_for_metric(client, "oddbits_queue_length", 1)
                    process.terminate()
                    time.sleep(0.3)
                    connection.sendall(body)
                    assert b" 200 " in connection.recv(100)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert (
        json.loads(Path("monitor.state").read_bytes())["streams"][""]["test"]["sample_count"] == 100
    )
