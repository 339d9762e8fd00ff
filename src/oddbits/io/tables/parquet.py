"""Parquet files, read one range of rows at a time."""

__lazy_modules__ = ["polars"]

import base64
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from typing import BinaryIO, Self

import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.tables.file import TableFile, TablePartition
from oddbits.io.tables.nested import list_fields, list_named_columns
from oddbits.io.tables.source import CellChunk

CHUNKS_PER_READ = 2
CHUNKS_PER_PARTITION = 16
_UTC_OFFSET = r"([+-]\d\d):(\d\d)"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_environment_lock = threading.Lock()


class ParquetFile(TableFile):
    """A Parquet file. As in a data frame, the unnamed index that pandas stores is not a column."""

    def read_header(self, known_names: Sequence[str]) -> None:
        self.has_utc_offsets = False
        with self._guard_polars():
            metadata = base64.b64decode(pl.read_parquet_metadata(self.path).get("ARROW:schema", ""))
        self.has_utc_offsets = re.search(_UTC_OFFSET.encode() + b"\0", metadata) is not None
        with self._guard_polars():
            self.scan = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
            schema = self.scan.collect_schema()
            self.row_count = self.scan.select(pl.len()).collect().item()
        self.fields = [
            field
            for field in list_fields(schema, list_named_columns(known_names, self.options))
            if field.name in known_names or not _PANDAS_INDEX.fullmatch(field.name)
        ]
        self.names = [field.name for field in self.fields]

    @contextmanager
    def _guard_polars(self) -> Iterator[None]:
        try:
            with _allow_utc_offsets() if self.has_utc_offsets else nullcontext():
                yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise OddbitsError(f"{self.name} is not a whole Parquet file: {cause}") from None

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        start, stop = self.span or (0, self.row_count)
        read_size = max(CHUNKS_PER_READ * self.get_chunk_row_count(), 8192 * self.keeps_lists)
        fields = [self.fields[index] for index in indices]
        scan = self.scan.select(
            _format_utc_offset(field.expression, field.dtype).alias(str(position))
            for position, field in enumerate(fields)
        )
        for offset in range(start, stop, read_size):
            with self._guard_polars():
                frame = scan.slice(offset, min(read_size, stop - offset)).collect()
            for rows in frame.iter_slices(self.get_chunk_row_count()):
                yield CellChunk(self.normalize_frame(rows))

    def split(self) -> list[TablePartition]:
        starts = range(0, self.row_count, CHUNKS_PER_PARTITION * self.get_chunk_row_count())
        spans = pairwise([*starts, self.row_count])
        return [replace(self.partition, span=span) for span in spans] or [self.partition]

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        if sum(file.row_count for file in files) != len(keep):
            raise OddbitsError(f"{files[0].name} changed while it was being filtered")
        scans = [
            file.scan.with_columns(
                pl.lit(value, pl.String).alias(file.names[index])
                for index, value in file.hive_columns.items()
            )
            for file in files
        ]
        row_index = "\0row"
        is_kept = pl.col(row_index).map_batches(
            pl.Series(keep).gather, pl.Boolean, is_elementwise=True
        )
        with _allow_utc_offsets() if files[0].has_utc_offsets else nullcontext():
            rows = pl.concat(scans, how="diagonal_relaxed").with_row_index(row_index)
            try:
                rows.filter(is_kept).drop(row_index).sink_parquet(stream)
            except pl.exceptions.ComputeError as error:  # Polars wraps a failed write in it.
                raise OddbitsError(f"cannot write the Parquet file: {error}") from error


@contextmanager
def _allow_utc_offsets() -> Iterator[None]:
    """Polars panics at a time zone such as +05:30, unless an environment variable is set."""
    variable = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
    with _environment_lock:
        previous = os.environ.get(variable)
        os.environ[variable] = "1"
        try:
            yield
        finally:
            del os.environ[variable]
            os.environ.update({variable: previous} if previous else {})


def _format_utc_offset(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert time stamps in such a zone to ISO 8601 text, which keeps the offset."""
    if not isinstance(dtype, pl.Datetime):
        return column
    if not (match := re.fullmatch(_UTC_OFFSET, dtype.time_zone or "")):
        return column
    offset = timedelta(hours=int(match[1]), minutes=int(match[1][0] + match[2]))
    local_times = column.to_physical().cast(pl.Datetime(dtype.time_unit)) + offset
    return local_times.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.f{match[0]}")
