"""Measure a fleet of series: CPU time, memory, recall and false alarms.

Usage: python benchmarks/fleet.py [--series 1000] [--rows 4000] [--new-rows 1000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from oddbits import Detector

LOOP_SERIES_COUNT = 20
"""The time of the loop over single detectors is extrapolated from this many series."""
SERVED_STEP_COUNT = 40
SERVICE_PROGRAM = """
import sys
from pathlib import Path
import pandas as pd
from starlette.testclient import TestClient
from oddbits.server.app import create_app
from oddbits.server.settings import Settings

rows = pd.read_csv(sys.argv[2]).to_dict("records")
app = create_app(Settings(Path(sys.argv[1])), lambda *_: None)
with TestClient(app, "http://localhost") as client:
    for start in range(0, len(rows), 10_000):
        client.post("/v1/score", json={"items": rows[start : start + 10_000]}).raise_for_status()
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def generate_values(series_count: int, row_count: int) -> np.ndarray:
    """Return a column for each series, with a daily season and a scale between 10 and 1,000."""
    rng = np.random.default_rng(0)
    phases = np.arange(row_count)[:, None] / 288 + rng.random(series_count)
    seasons = 1 + rng.uniform(0.1, 0.5, series_count) * np.sin(2 * np.pi * phases)
    noise = rng.normal(1, rng.uniform(0.02, 0.06, series_count), seasons.shape)
    return rng.permutation(np.geomspace(10, 1_000, series_count)) * seasons * noise


def build_frame(values: np.ndarray) -> pd.DataFrame:
    """Return the rows of all series, interleaved by time."""
    row_count, series_count = values.shape
    times = pd.date_range("2026-01-05", periods=row_count, freq="5min").repeat(series_count)
    hosts = np.array([f"host-{index}" for index in range(series_count)], object)
    return pd.DataFrame({"time": times, "host": np.tile(hosts, row_count), "value": values.ravel()})


@contextmanager
def measure_time(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    seconds[name] = time.process_time() - start


def compare_speed(detector: Detector, training: pd.DataFrame, stream: pd.DataFrame) -> None:
    series_count, seconds = stream.host.nunique(), {}
    hosts = stream.host[:LOOP_SERIES_COUNT].tolist()
    groups = training[training.host.isin(hosts)].groupby("host")
    singles = {host: Detector("series", time="time").fit(rows) for host, rows in groups}
    for step_count in (1, 288, len(stream) // series_count):
        rows = stream[: step_count * series_count]
        subset = rows[rows.host.isin(hosts)]
        with measure_time(seconds, "loop"):
            for host, part in subset.groupby("host"):
                singles[host].assess(part)
        with measure_time(seconds, "fleet"):
            detector.assess(rows)
        loop = seconds["loop"] * series_count / len(hosts)
        print(
            f"{step_count:,} rows of each series: {seconds['fleet']:.2f} s, loop {loop:.2f} s, "
            f"ratio {loop / seconds['fleet']:.1f}"
        )


def measure_service(detector: Detector, rows: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as directory:
        model, data = Path(directory, "fleet.oddbits"), Path(directory, "rows.csv")
        detector.save(model)
        rows.to_csv(data, index=False)
        command = [sys.executable, "-c", SERVICE_PROGRAM, model, data]
        kilobytes = int(subprocess.check_output(command))
        print(f"model {model.stat().st_size / 1e6:.1f} MB, service {kilobytes / 1e3:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1_000)
    parser.add_argument("--rows", type=int, default=4_000)
    parser.add_argument("--new-rows", type=int, default=1_000)
    arguments, seconds = parser.parse_args(), {}
    count, split = arguments.series, arguments.rows
    values = generate_values(count, split + arguments.new_rows)
    factors = np.ones_like(values)
    factors[split + 100 :, 0], factors[split + 300 : split + 336, 1] = 1.5, 0.3
    frame = build_frame(values * factors)
    training, stream = frame[: split * count], frame[split * count :]
    with measure_time(seconds, "fit"):
        detector = Detector("series", time="time", segment="host").fit(training)
    print(f"fit: {seconds['fit']:.1f} s")
    result = detector.assess(stream)
    flags = result.flagged.reshape(-1, count)
    print(f"recall of the drop: {flags[factors[split:, 1] < 1, 1].mean():.1%}")
    rates = flags[:, 2:].mean(axis=0)
    print(f"false alarms: {rates.mean():.3%} of the rows, {rates.max():.1%} in the worst series")
    events = result.events()
    print(f"{len(events)} incidents; of the drop:", [x for x in events if x.segment == "host-1"])
    with measure_time(seconds, "monitor"):
        alarms = detector.monitor().update(stream)
    print(f"monitor: {seconds['monitor']:.1f} s", [(x.segment, x.index) for x in alarms])
    compare_speed(detector, training, stream)
    measure_service(detector, stream[: SERVED_STEP_COUNT * count])


if __name__ == "__main__":
    main()
