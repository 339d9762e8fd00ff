"""Speed and memory use of reading tables, on repeated rows of the Adult census data.

python benchmarks/table_reading.py DATA_DIRECTORY [--rows 1000000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl

from oddbits.core.options import ReadOptions
from oddbits.kinds.table import Table

PEAK_MEMORY_SCRIPT = """
import re, sys
from pathlib import Path
from oddbits.core.options import ReadOptions
from oddbits.kinds.table import Table

kind, _ = Table.fit(Path(sys.argv[1]), ReadOptions())
for _ in kind.read(Path(sys.argv[2]), ReadOptions()):
    pass
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def measure_seconds(function: Callable[[], object], call_count: int = 1) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds per call, from the fastest of three trials."""
    trials = []
    for _ in range(3):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        for _ in range(call_count):
            function()
        trials.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
    wall_seconds, cpu_seconds = min(trials)
    return wall_seconds / call_count, cpu_seconds / call_count


def count_rows(kind: Table, data: object) -> int:
    return sum(len(chunk.ids) for chunk in kind.read(data, ReadOptions()))


def measure_peak_megabytes(training_path: Path, path: Path) -> int:
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, str(training_path), str(path)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) // 1024


def write_repeated(frame: pl.DataFrame, row_count: int, path: Path) -> Path:
    rows = pl.concat([frame.lazy()] * (row_count // len(frame) + 1)).head(row_count)
    (rows.sink_csv if path.suffix == ".csv" else rows.sink_parquet)(path)
    return path


def benchmark_files(frame: pl.DataFrame, row_count: int, directory: Path) -> None:
    training_path = write_repeated(frame, 1000, directory / "training.csv")
    kind, _ = Table.fit(frame, ReadOptions())
    for suffix, read_with_polars in ((".csv", pl.read_csv), (".parquet", pl.read_parquet)):
        small = write_repeated(frame, row_count // 10, directory / f"small{suffix}")
        large = write_repeated(frame, row_count, directory / f"large{suffix}")
        wall, cpu = measure_seconds(partial(count_rows, kind, large))
        polars_wall, polars_cpu = measure_seconds(partial(read_with_polars, large))
        print(
            f"{suffix}: {row_count / wall:,.0f} rows per second; {wall / polars_wall:.1f} times "
            f"the time of Polars alone ({cpu / polars_cpu:.1f} in CPU time); peak memory "
            f"{measure_peak_megabytes(training_path, small)} MB for {row_count // 10:,} rows, "
            f"{measure_peak_megabytes(training_path, large)} MB for {row_count:,}"
        )


def benchmark_single_rows(frame: pl.DataFrame) -> None:
    numbers = frame.select(pl.col(pl.Int64)).to_numpy().astype(float)
    mixed_kind, numeric_kind = (Table.fit(data, ReadOptions())[0] for data in (frame, numbers))
    for name, kind, row in (
        ("array", numeric_kind, numbers[:1]),
        ("dictionary", mixed_kind, frame.head(1).to_dicts()),
        ("Polars frame", mixed_kind, frame.head(1)),
        ("pandas frame", mixed_kind, pd.DataFrame(frame.head(1).to_dicts())),
    ):
        wall, cpu = measure_seconds(partial(count_rows, kind, row), 300)
        print(f"one row as {name}: {1e3 * wall:.2f} ms ({1e3 * cpu:.2f} in CPU time)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    text = (arguments.data / "csv" / "adult.data").read_text().replace(", ", ",").strip()
    frame = pl.read_csv(text.encode(), has_header=False)
    benchmark_single_rows(frame)
    with tempfile.TemporaryDirectory() as directory:
        benchmark_files(frame, arguments.rows, Path(directory))


if __name__ == "__main__":
    main()
