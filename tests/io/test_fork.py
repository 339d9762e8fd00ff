import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys
import numpy as np, polars as pl, samples
from oddbits import Detector, OddbitsError
from oddbits.core.kind import KINDS

frame = samples.generate_table(120)
frame.to_csv("rows.csv", index=False)
detector, polars_frame = Detector().fit("rows.csv"), pl.read_csv("rows.csv")
expected = detector.assess(frame).score
expected_state, stream_state = {}, {}
if has_series := "series" in KINDS:
    values = np.sin(np.arange(600) / 10) + np.random.default_rng(0).normal(0, 0.1, 600)
    pl.DataFrame({"load": values}).write_csv("series.csv")
    series_detector = Detector(kind="series", alpha=0.1).fit("series.csv")
    for _ in range(2):
        expected_scores = series_detector.assess("series.csv", stream_state=expected_state).score
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(120)
for data in "rows.csv", frame, frame.to_dict("records"):
    np.testing.assert_allclose(detector.assess(data).score, expected)
np.testing.assert_allclose(Detector().fit(frame).assess(frame).score, expected)
if has_series:
    for _ in range(2):
        scores = series_detector.assess("series.csv", stream_state=stream_state).score
    assert stream_state and stream_state.keys() == expected_state.keys()
    np.testing.assert_allclose(scores, expected_scores)
for data in frame.drop(columns="weight"), polars_frame:
    try:
        detector.assess(data)
    except OddbitsError as error:
        print(error)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_scores_tables_or_raises_and_never_blocks(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PROGRAM]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    missing_column, blocked = process.stdout.splitlines()
    assert "weight" in missing_column and "forkserver" in blocked
