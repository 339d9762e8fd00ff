"""A table that arrives in bursts gives the rows of the same file, without waiting for its end."""

import gzip
import io
import os
import sys

import numpy as np
import pytest
import samples
from numpy.testing import assert_array_equal

from oddbits.core.options import ReadOptions

ROWS = samples.generate_table(12, 1)
CSV = ROWS.to_csv(index=False)
VARIANTS = {
    "csv": CSV.encode(),
    "no final line break": CSV.rstrip().encode(),
    "byte order mark and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": ROWS.to_csv(index=False, sep=";", decimal=",").encode(),
    "title and blank lines": b"Monthly export\n\n" + CSV.replace("\n", "\n\n").encode(),
    "no header": ROWS.to_csv(index=False, header=False).encode(),
    "quoted line breaks": ROWS.assign(note='a\n"b",\nc').to_csv(index=False).encode(),
    "stray quote": CSV.replace("US", 'U"S', 1).encode(),
    "short row": (CSV + "1,2\n170,70,3,US\n").encode(),
    "footer": (CSV + "Total,1,2,3\n").encode(),
    "totals between rows": (CSV + "Total,1,2,3\n170,70,3,US\n").encode(),
    "late cp1252": (CSV + "170,70,3,Málaga\n").encode("cp1252"),
    "json lines": ROWS.to_json(orient="records", lines=True).encode(),
    "json array": ROWS.to_json(orient="records", indent=1).encode(),
    "utf-16": CSV.encode("utf-16"),
    "gzip": gzip.compress(CSV.encode()),
}


class BurstStream(io.RawIOBase):
    """A pipe on which each read returns one burst."""

    def __init__(self, bursts):
        self.bursts = list(bursts)

    def readable(self):
        return True

    def readinto(self, buffer):
        burst = self.bursts.pop(0) if self.bursts else b""
        buffer[: len(burst)] = burst
        return len(burst)


@pytest.fixture(scope="module")
def kind():
    return samples.require_kind("table").fit(samples.generate_table(200), ReadOptions())[0]


def read_rows(kind, data):
    chunks = list(kind.read(data, ReadOptions()))
    names = "ids", "batch", "readable"
    return [np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in names]


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("burst_size", [None, 23])
def test_bursts_give_the_rows_of_the_file(kind, name, burst_size, tmp_path, monkeypatch):
    content = VARIANTS[name]
    (tmp_path / "rows").write_bytes(content)
    bursts = content.splitlines(keepends=True)
    if burst_size:
        bursts = [content[start:][:burst_size] for start in range(0, len(content), burst_size)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(BurstStream(bursts))))
    for actual, expected in zip(
        read_rows(kind, "-"), read_rows(kind, tmp_path / "rows"), strict=True
    ):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["csv", "json lines", "stray quote", "text column", "vectors"])
def test_each_row_is_read_before_the_next_is_written(kind, name, monkeypatch):
    content, options = VARIANTS.get(name, CSV.encode()), ReadOptions()
    if name == "text column":
        kind, options = samples.require_kind("text")(), ReadOptions(column="country")
    elif name == "vectors":
        vectors = ROWS[["height", "weight"]]
        kind, content = (
            samples.require_kind("embedding").fit(vectors, options)[0],
            vectors.to_csv(index=False).encode(),
        )
    lines = content.splitlines(keepends=True)
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)  # A reader that waits for more fails instead of hanging.
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", stdin)
        chunks = kind.read("-", options)
        writer.write(b"".join(lines[: -len(ROWS)]))
        for index, line in enumerate(lines[-len(ROWS) :]):
            writer.write(line)
            assert next(chunks).ids.tolist() == [index]
