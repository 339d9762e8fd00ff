"""Measure the stream monitor: python benchmarks/monitor.py PART [DATA_DIRECTORY].

The parts are run-length, delay, table-delay, outage, series and restart. Only series reads data.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr

from oddbits import Detector
from oddbits.calibration.conformal import Calibration
from oddbits.calibration.sequential import SequentialTest
from oddbits.core.space import Array

RUN_LENGTH = 1_000
STREAM_COUNT = 200
STREAM_LENGTH = 5_000
"""A stream with no alarm counts as this run length, so each mean is a lower bound."""
CALIBRATION_COUNT = 1_000
STREAMS_PER_FIT = 10
KILL_COUNT = 8
MONTHLY_RUN_LENGTH = 43_200
EVENT_TOLERANCE = 32
"""An alarm this many rows after a labeled incident still belongs to it."""

type Process = Callable[[np.random.Generator, tuple[int, ...]], Array]


def draw_autoregression(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    noise = rng.normal(size=(shape[0] + 200, *shape[1:]))
    return lfilter([math.sqrt(1 - 0.9**2)], [1, -0.9], noise, axis=0)[200:]


PROCESSES: dict[str, Process] = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "tied": lambda rng, shape: rng.poisson(0.7, shape).astype(float),
    "AR(1)": draw_autoregression,
}


def find_detections(calibration_scores: Array, scores: Array, seed: int) -> list[tuple[int, int]]:
    sizes = np.ones(len(calibration_scores))
    calibration = Calibration.from_scores(calibration_scores, sizes, "held-out")
    test = SequentialTest(calibration, RUN_LENGTH, seed)
    return list(test.update_state(test.create_state(), scores, np.ones(len(scores))))


def print_run_lengths(label: str, alarm_indices: list[list[int]]) -> None:
    lengths = np.array([indices[0] + 1 if indices else STREAM_LENGTH for indices in alarm_indices])
    interval = len(lengths) * STREAM_LENGTH / sum(map(len, alarm_indices))
    print(
        f"{label}: mean {lengths.mean():,.0f} ± {lengths.std() / math.sqrt(len(lengths)):.0f}, "
        f"median {np.median(lengths):,.0f}, samples per alarm {interval:,.0f}",
        flush=True,
    )


def measure_run_lengths() -> None:
    """Give the test the scores themselves, then give detectors tables of three such columns."""
    for name, draw in PROCESSES.items():
        alarm_indices = []
        for seed in range(STREAM_COUNT):
            rng = np.random.default_rng(seed)
            scores = draw(rng, (CALIBRATION_COUNT,)), draw(rng, (STREAM_LENGTH,))
            alarm_indices.append([index for index, _ in find_detections(*scores, seed)])
        print_run_lengths(f"scores, {name}", alarm_indices)
    for training_name, name in [*((name, name) for name in PROCESSES), ("independent", "AR(1)")]:
        alarm_indices = []
        for seed in range(STREAM_COUNT // STREAMS_PER_FIT):
            rng = np.random.default_rng(seed)
            detector = Detector(random_state=seed).fit(PROCESSES[training_name](rng, (2_000, 3)))
            for _ in range(STREAMS_PER_FIT):
                rows = PROCESSES[name](rng, (STREAM_LENGTH, 3))
                alarms = detector.monitor(RUN_LENGTH).update(rows)
                alarm_indices.append([alarm.index for alarm in alarms])
        print_run_lengths(f"tables, {name}, fitted on {training_name}", alarm_indices)


def measure_delays() -> None:
    """Count the changed samples up to and including the one that raises the alarm."""
    cases = [("independent", shift, 200) for shift in (0.5, 1, 3)]
    for name, shift, start in [*cases, ("independent", 1, 0), ("AR(1)", 1, 200), ("AR(1)", 3, 200)]:
        delays, start_errors = [], []
        for seed in range(STREAM_COUNT):
            rng, draw = np.random.default_rng(seed), PROCESSES[name]
            scores = draw(rng, (1_000,)) + shift * (np.arange(1_000) >= start)
            detections = find_detections(draw(rng, (CALIBRATION_COUNT,)), scores, seed)
            index, estimate = next((d for d in detections if d[0] >= start), (math.inf, math.inf))
            delays.append(index - start + 1)
            start_errors.append(abs(estimate - start))
        median, upper = np.quantile(delays, [0.5, 0.9], method="higher")
        print(
            f"{name}, {shift}σ at sample {start}: median delay {median:g}, 90th percentile "
            f"{upper:g}, median error of the start {np.median(start_errors):g}"
        )


def measure_table_delays() -> None:
    """Shift a detector's scores by 1σ, by selecting rows of a pool at shifted normal quantiles."""
    delays = []
    for seed in range(STREAM_COUNT // STREAMS_PER_FIT):
        rng = np.random.default_rng(seed)
        detector = Detector(random_state=seed).fit(rng.normal(size=(2_000, 3)))
        pool = rng.normal(size=(10_000, 3))
        pool = pool[np.argsort(detector.assess(pool).score)]
        for _ in range(STREAMS_PER_FIT):
            quantiles = ndtr(rng.normal(size=400) + (np.arange(400) >= 200))
            alarms = detector.monitor(RUN_LENGTH).update(pool[(quantiles * len(pool)).astype(int)])
            delays.append(next((a.index - 199 for a in alarms if a.index >= 200), math.inf))
    median, upper = np.quantile(delays, [0.5, 0.9], method="higher")
    print(f"tables, 1σ at sample 200: median delay {median:g}, 90th percentile {upper:g}")


def measure_outages() -> None:
    """Drop a daily cycle to 0 for 60 rows, after 20,000 inliers. Count the rows until the alarm."""
    indices, run_lengths = np.arange(27_300), (RUN_LENGTH, MONTHLY_RUN_LENGTH, 10**9)
    for name, draw in PROCESSES.items():
        delays: dict[int, list[float]] = {run_length: [] for run_length in run_lengths}
        false_counts = dict.fromkeys(run_lengths, 0)
        for seed in range(3):
            values = 100 + 30 * np.sin(2 * np.pi * indices / 1_440)
            values += 3 * draw(np.random.default_rng(seed), indices.shape)
            detector = Detector("series").fit(values[:7_200])
            values[27_200:27_260] = 0
            for run_length in run_lengths:
                alarms = detector.monitor(run_length).update(values[7_200:])
                counts = [alarm.index - 19_999 for alarm in alarms]
                delays[run_length].append(next((count for count in counts if count > 0), math.inf))
                false_counts[run_length] += sum(count <= 0 for count in counts)
        for run_length in run_lengths:
            print(
                f"{name} noise, run length {run_length:,}: median delay "
                f"{np.median(delays[run_length]):g}, longest {max(delays[run_length]):g}, "
                f"{false_counts[run_length]} false alarms in 60,000 rows",
                flush=True,
            )


def measure_series() -> None:
    """Count the false alarms and the detected incidents of labeled series."""
    for collection in ("asd", "msl", "nab", "skab"):
        false_count, normal_count, delays = 0, 0, []
        for path in sorted(Path(sys.argv[2], "series", collection).glob("*.parquet")):
            rows = pd.read_parquet(path)
            is_training, labels = rows.pop("is_train"), rows.pop("label")
            labels = labels[~is_training].to_numpy(bool)
            detector = Detector("series", time="timestamp" if "timestamp" in rows else None)
            monitor = detector.fit(rows[is_training]).monitor(MONTHLY_RUN_LENGTH)
            indices = np.array([alarm.index for alarm in monitor.update(rows[~is_training])])
            is_false = np.ones(len(indices), bool)
            for start, end in np.flatnonzero(np.diff(np.r_[0, labels, 0])).reshape(-1, 2):
                is_inside = (indices >= start) & (indices < end + EVENT_TOLERANCE)
                delays.append(indices[is_inside][0] - start + 1 if is_inside.any() else math.nan)
                is_false &= ~is_inside
            false_count, normal_count = false_count + is_false.sum(), normal_count + (~labels).sum()
        print(
            f"{collection}: {false_count} false alarms in {normal_count:,} normal rows, "
            f"{np.isfinite(delays).sum()} of {len(delays)} incidents, median delay "
            f"{np.nanmedian(delays):g}",
            flush=True,
        )


def measure_restarts() -> None:
    """Replay one stream to a command that is killed at an alarm, or at a random time after one."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12_000, 3)) + 3 * (np.arange(12_000) % 300 >= 280)[:, None]
    lines = [",".join(f"{value:.4f}" for value in row).encode() + b"\n" for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        Detector().fit(rng.normal(size=(2_000, 3))).save(model := Path(directory, "model"))
        command = [sys.executable, "-m", "oddbits", "monitor", model, "-"]
        expected = subprocess.check_output(command, input=b"".join(lines))
        command += ["--state", Path(directory, "state"), "--replay"]
        output = b""
        for run in range(1, KILL_COUNT + 1):
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as process:
                process.stdin.write(b"".join(lines[: 1_200 * run]))
                process.stdin.flush()
                while (line := process.stdout.readline()) and line in output:
                    output += line  # The last kill preceded the save, so this alarm is repeated.
                output += line
                if run % 2:
                    process.stdin.write(b"".join(lines[1_200 * run :][:600]))
                    process.stdin.flush()
                    time.sleep(rng.uniform(0, 0.2))
                process.kill()
                output += process.stdout.read()
        output += subprocess.check_output(command, input=b"".join(lines))
    actual, uninterrupted = (
        [json.loads(line)["id"] for line in text.splitlines()] for text in (output, expected)
    )
    print(
        f"{len(actual)} alarms with {KILL_COUNT} kills, {len(uninterrupted)} without; the same "
        f"distinct ids: {list(dict.fromkeys(actual)) == uninterrupted}"
    )


if __name__ == "__main__":
    parts = {
        "run-length": measure_run_lengths,
        "delay": measure_delays,
        "table-delay": measure_table_delays,
        "outage": measure_outages,
        "series": measure_series,
        "restart": measure_restarts,
    }
    parts[sys.argv[1]]()
