import json
import subprocess
import sys
from contextlib import chdir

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


def test_sigkill_after_an_alarm_neither_loses_nor_repeats_it(lines, capfd):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(COMMAND, **pipes) as process:
        process.stdin.write("".join(lines[:120]))
        process.stdin.flush()
        output = process.stdout.readline()  # It arrives while standard input is still open.
        process.kill()
        output += process.stdout.read()
    replay = subprocess.run(COMMAND, input="".join(lines), capture_output=True, text=True)
    assert "Resuming after the first 119 samples" in replay.stderr
    assert parse_alarms(output + replay.stdout) == run_monitor(capfd, "stream.csv")


def test_state_file_cannot_replace_an_input(lines, capfd):
    assert run(["monitor", "model", "stream.csv", "--state", "model"]) == 2
    assert "also an input" in capfd.readouterr().err
