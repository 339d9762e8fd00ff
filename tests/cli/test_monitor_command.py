import gzip
import json
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
import samples

from oddbits import Detector
from oddbits.cli import run

COMMAND = [sys.executable, "-m", "oddbits", "monitor", "model", "-", "--state", "state"]


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_table(500))


@pytest.fixture
def lines(detector, tmp_path):
    """The lines of a stream with faults at rows 100 and 230, in the working directory."""
    normal, fault = samples.generate_table(200, 1), samples.generate_outliers("table", 60, 2)
    rows = pd.concat([normal[:100], fault[:30], normal[100:], fault[30:]])
    with chdir(tmp_path):
        detector.save("model")
        rows.to_csv("stream.csv", index=False)
        yield rows.to_csv(index=False).splitlines(keepends=True)


def parse_alarms(text):
    alarms = map(json.loads, text.splitlines())
    return [(alarm["index"], alarm["start"], alarm["reason"]) for alarm in alarms]


def run_monitor(capfd, *arguments):
    assert run(["monitor", "model", *arguments]) == 0
    return parse_alarms(capfd.readouterr().out)


def test_growing_file_is_resumed_and_a_new_file_continues_the_stream(lines, tmp_path, capfd):
    expected = run_monitor(capfd, "stream.csv")
    assert [start for _, start, _ in expected] == pytest.approx([100, 230], abs=5)
    alarms = []
    for content in lines[:50], lines[:120], lines[:120], [lines[0], *lines[120:]]:
        (tmp_path / "part.csv").write_text("".join(content))
        alarms += run_monitor(capfd, "part.csv", "--state", "state")
    assert alarms == expected


def test_each_file_resumes_at_a_complete_record_and_survives_rotation(detector, lines, capfd):
    def count_samples():
        run_monitor(capfd, "input", "--state", "state")
        return detector.monitor(state="state").sample_count

    (directory := Path("input")).mkdir()
    (directory / "README.md").write_text("Notes\n")
    (directory / "a.csv").write_text("".join(lines[:21]) + lines[21][:3])
    (directory / "b.csv").write_text("".join(lines[:11]))
    assert count_samples() == count_samples() == 30
    (directory / "a.csv").write_text("".join(lines[:31]))
    assert count_samples() == 40
    (directory / "a-1.csv.gz").write_bytes(gzip.compress("".join(lines[:36]).encode()))
    (directory / "a.csv").write_text("".join([lines[0], *lines[50:57]]))
    (directory / "c.csv").write_text("".join(lines[:11]))  # Equal content is not a replay.
    assert count_samples() == 40 + 5 + 7 + 10


def test_a_killed_monitor_loses_no_alarm_and_only_replay_skips(detector, lines, capfd, monkeypatch):
    def run_on_pipe(*arguments):
        with Path("stream.csv").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            assert run(["monitor", "model", "-", *arguments]) == 0
        return capfd.readouterr().out

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "--silence", "1"], **pipes) as process:
        process.stdin.write("".join(lines[:120]))
        process.stdin.flush()
        output = process.stdout.readline()  # It arrives while standard input is still open.
        while "No sample arrived" in output:  # The first run may have to compile kernels.
            output = process.stdout.readline()
        assert "No sample arrived" in process.stdout.readline()
        assert run(["monitor", "model", "stream.csv", "--state", "state"]) == 2
        assert "in use by another monitor" in capfd.readouterr().err
        process.kill()
    output += run_on_pipe("--state", "state", "--replay")
    expected = run_on_pipe()
    assert parse_alarms(output) == parse_alarms(expected)
    assert detector.monitor(state="state").sample_count == 260
    assert len(parse_alarms(run_on_pipe("--state", "state"))) == 2
    assert detector.monitor(state="state").sample_count == 520


def test_an_alarm_that_cannot_be_printed_is_repeated_with_its_id(lines, capfd):
    arguments = ["monitor", "model", "stream.csv", "--events", "events.jsonl"]
    with redirect_stdout(None):
        assert run([*arguments, "--state", "state"]) == 2
    ids = []
    for state_arguments in ["--state", "state"], []:
        assert run([*arguments, *state_arguments]) == 0
        ids.append([json.loads(line)["id"] for line in capfd.readouterr().out.splitlines()])
    assert ids[0] == ids[1] and len(set(ids[0])) == 2
    events = pd.read_json("events.jsonl", lines=True).tail(3)
    assert events[["number", "state"]].to_numpy().tolist() == [
        [0, "open"],
        [0, "resolved"],
        [1, "open"],
    ]


def test_state_file_cannot_replace_an_input(lines, capfd):
    assert run(["monitor", "model", "stream.csv", "--state", "model"]) == 2
    assert "also an input" in capfd.readouterr().err
