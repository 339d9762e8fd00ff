"""Scores, peak memory and CPU time of `oddbits score` for one table in each source.

Usage: python benchmarks/sources.py [ROW_COUNT]. It starts the servers of the tests on 127.0.0.1.
"""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from adbc_driver_postgresql.dbapi import connect

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import programs

MEASURE = (
    "import os, sys; from oddbits.cli import run; assert not run(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], sum(os.times()[:2]))"
)


def generate_table(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(100, 10, row_count).round(2) for index in range(4)}
    cities = pl.Series(["Oslo", "Lima", "Pune"]).gather(rng.integers(3, size=row_count))
    return pl.DataFrame(columns | {"count": rng.poisson(3, row_count), "city": cities})


def run_command(*arguments: str) -> tuple[float, float]:
    """Return the peak resident memory in MB and the CPU seconds of a command."""
    command = [sys.executable, "-c", MEASURE, *arguments]
    kilobytes, seconds = subprocess.check_output(command).split()[-2:]
    return int(kilobytes) / 1024, float(seconds)


def measure_sources(postgresql_url: str, row_count: int) -> None:
    table, name = generate_table(row_count), f"rows_{row_count}"
    table.write_csv(path := f"bucket/{name}.csv")
    with connect(postgresql_url, autocommit=True) as database, database.cursor() as cursor:
        cursor.adbc_ingest(name, table.to_arrow())
    with closing(sqlite3.connect("tables.db")) as database, database:
        database.execute(f"CREATE TABLE {name} ({', '.join(table.columns)})")
        database.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?)", table.iter_rows())
    query = f"--query=SELECT * FROM {name}"
    sources = {
        "CSV": [path],
        "S3": [f"s3://{path}"],
        "PostgreSQL": [postgresql_url, query],
        "SQLite": ["sqlite:///tables.db", query],
    }
    for source, data in sources.items():
        megabytes, seconds = run_command("score", "model", *data, "-o", f"{source}.csv")
        actual, expected = (
            pl.read_csv(f"{stem}.csv", infer_schema=False) for stem in (source, "CSV")
        )
        difference = (actual["score"].cast(float) - expected["score"].cast(float)).abs().max()
        is_equal = actual.drop("score").equals(expected.drop("score"))
        print(
            f"{source}, {row_count:,} rows: {megabytes:.0f} MB, {seconds:.1f} s; largest score "
            f"difference {difference!r}; other columns equal: {is_equal}"
        )


def main(row_count: int = 300_000) -> None:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("bucket").mkdir()
        generate_table(5_000).write_csv("training.csv")
        run_command("fit", "training.csv", "-o", "model")
        with programs.start_postgresql() as port, programs.start_s3(".") as s3_port:
            programs.set_s3_environment(pytest.MonkeyPatch(), s3_port)
            url = f"postgresql://tester:{programs.ENCODED_PASSWORD}@127.0.0.1:{port}/postgres"
            for count in row_count, 10 * row_count:
                measure_sources(url, count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
