"""Streaming of results as CSV, TSV or JSON Lines, optionally compressed."""

__lazy_modules__ = ["xopen"]

import io
import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from xopen import xopen

from oddbits.cli.terminal import CONTROL_PATTERN
from oddbits.core.errors import OddbitsError
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.files import COMPRESSIONS, get_suffix, is_pipe, open_output
from oddbits.io.urls import reject_url

FORMULA_PATTERN = r"^(?:\s*[=@]|\s+[+\-]|[\t\r]|[+\-](?:$|[0-9.]*[^0-9.]))"
"""The start of a text that a spreadsheet evaluates, unless it is a signed number."""
SEPARATORS = {"": ",", ".txt": ",", ".csv": ",", ".tsv": "\t", ".jsonl": None, ".ndjson": None}
"""The field separator for each supported suffix, or None for JSON Lines."""


class ResultWriter:
    """Encodes chunks of results, and passes the bytes to `write_bytes`."""

    def __init__(
        self, write_bytes: Callable[[bytes], Any], separator: str | None, is_terminal: bool
    ) -> None:
        self._write_bytes, self.separator, self._is_terminal = write_bytes, separator, is_terminal
        self.has_header = False
        # Importing Polars makes a blocked read resume after SIGINT. This undoes it.
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))

    def write_result(self, result: Result) -> None:
        columns = result.get_columns().items()
        frame = pl.DataFrame([_build_column(name, values) for name, values in columns])
        if self.separator is None:
            self._write_bytes(_encode_json_lines(frame, result.findings))
        else:
            self.write_frame(frame)

    def write_frame(self, frame: pl.DataFrame) -> None:
        buffer = io.BytesIO()
        if self.separator is None:
            frame.write_ndjson(buffer)
        else:
            escaped = frame.with_columns(_build_escape_expression(self._is_terminal))
            escaped.write_csv(buffer, include_header=not self.has_header, separator=self.separator)
        self._write_bytes(buffer.getvalue())
        self.has_header = True


@contextmanager
def open_result_file(path: Path) -> Iterator[ResultWriter]:
    """Yield a writer in the format that the suffix names. The file appears only when complete.

    Raises:
        OddbitsError: If the suffix names an unsupported format.
    """
    separator = _get_separator(path)
    with open_output(path) as stream:
        is_device = is_pipe(path)

        def write_bytes(content: bytes) -> None:
            stream.write(content)
            if is_device:  # The reader gets each chunk without delay.
                stream.flush()

        yield ResultWriter(write_bytes, separator, is_device and stream.isatty())


@contextmanager
def open_journal(path: Path, append: bool) -> Iterator[ResultWriter]:
    """Like `open_result_file`, but write in place, so that each write completes the file."""
    reject_url(path, "a file that grows while the command runs")
    separator, compression = _get_separator(path), COMPRESSIONS.get(path.suffix.lower())
    with path.open("ab" if append else "wb") as file:

        def write_bytes(content: bytes) -> None:
            if compression and content:  # Each format allows concatenated streams.
                with xopen(file, "wb", threads=0, format=compression) as stream:
                    stream.write(content)
            else:
                file.write(content)
            file.flush()

        writer = ResultWriter(write_bytes, separator, file.isatty())
        writer.has_header = path.stat().st_size > 0
        yield writer


def _get_separator(path: Path) -> str | None:
    if (suffix := get_suffix(path)) not in SEPARATORS:
        raise OddbitsError(
            f"results are written as .csv, .tsv or .jsonl, not {suffix}; to compress them, "
            "append .gz, .bz2, .xz or .zst"
        )
    return SEPARATORS[suffix]


def _encode_json_lines(frame: pl.DataFrame, findings: Array) -> bytes:
    """Append `findings` to the JSON of each row. No Polars type fits their mixed values."""
    rows = np.flatnonzero(findings.astype(bool))
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    encoded = [encode([finding.to_dict() for finding in row]) for row in findings[rows]]
    column = pl.repeat("[]", len(frame), eager=True).scatter(
        rows, pl.Series(encoded, dtype=pl.String)
    )
    members = pl.struct(pl.all()).struct.json_encode().str.strip_suffix("}")
    lines = frame.select(pl.concat_str(members, pl.lit(',"findings":'), column, pl.lit("}")))
    lines.write_csv(buffer := io.BytesIO(), include_header=False, quote_style="never")
    return buffer.getvalue()


def _build_column(name: str, values: Array) -> pl.Series:
    if values.dtype.kind not in "OU":
        return pl.Series(name, values, nan_to_null=True)
    if values.dtype.kind == "U" and len(values) and (values == values[0]).all():
        return pl.Series(name, [str(values[0])]).new_from_index(0, len(values))
    return pl.Series(name, values.tolist())


@cache
def _build_escape_expression(is_terminal: bool) -> pl.Expr:
    """Stop text from acting as a spreadsheet formula or as a terminal control sequence."""
    text = pl.col(pl.String)
    if is_terminal:
        text = text.str.replace_all(CONTROL_PATTERN, "\ufffd")
    is_formula = text.str.contains(FORMULA_PATTERN)
    return pl.when(is_formula).then(text.str.replace("^", "'")).when(text != "").then(text)
