"""Rows of a table as vectors: one column of lists, or one numeric column for each coordinate."""

__lazy_modules__ = ["polars"]

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Array
from oddbits.io.files import is_path_input, is_pipe, list_matching_files
from oddbits.io.formats import BINARY_SUFFIXES, detect_file_format, is_table_path
from oddbits.io.tables import match_table_input, open_tables
from oddbits.io.tables.frames import PandasSource, PolarsSource, RecordSource, is_frame
from oddbits.io.tables.names import match_columns, resolve_column, truncate_text
from oddbits.io.tables.parquet import ParquetFile
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import TableSource
from oddbits.io.text import open_binary

HEAD_ROW_COUNT = 20
MIN_DETECTED_LENGTH = 8
"""Shorter lists, such as coordinates on a map, are not detected as embeddings."""
MAX_QUOTED_LENGTH = 60
PARQUET_READ_SIZE = 8_192
_ID_NAME = re.compile(r"(.*[_ ])?id", re.IGNORECASE)
_NUMBER_LIST = re.compile(rb"\[\s*([-+.\deE]+[\s,]+){7}")


class VectorRow(NamedTuple):
    vector: Array | str
    """The 1-D values, or an error message."""
    labels: Sequence[Any]
    """The cells of the other requested columns."""


def parse_vector(cell: Any) -> Array | str:
    """Convert a sequence of numbers, or its text in brackets, to an array or an error message.

    >>> parse_vector("[1, 2.5]"), parse_vector("[1. 2.5]"), parse_vector(None)
    (array([1. , 2.5]), array([1. , 2.5]), 'the vector is missing')
    """
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(cell, str) and (text := cell.strip())[:1] + text[-1:] in ("[]", "()"):
            cell = json.loads(f"[{text[1:-1]}]") if "," in text else text[1:-1].split()
        if (vector := np.asarray(cell)).ndim == 1 and vector.dtype.kind not in "cmM":
            return vector.astype(np.float64)
    if text := truncate_text(format_cell(cell), MAX_QUOTED_LENGTH):
        return f"the vector is not a list of numbers: {text}"
    return "the vector is missing"


def read_vector_rows(
    source: TableSource, vector_indices: Sequence[int], label_indices: Sequence[int] = ()
) -> Iterator[VectorRow]:
    """Yield each row's vector, from one column of lists or from several numeric columns."""
    width = len(vector_indices)
    if width == 1 and (cells := _read_list_column(source, vector_indices[0])) is not None:
        rows = _read_rows(source, label_indices) if label_indices else repeat(((), ""))
        for cell, (labels, _) in zip(cells, rows, strict=False):
            yield VectorRow(parse_vector(cell), labels)
        return
    for row, error in _read_rows(source, [*vector_indices, *label_indices]):
        yield VectorRow(error or parse_vector(row[0] if width == 1 else row[:width]), row[width:])


def list_content_columns(source: TableSource, options: ReadOptions) -> list[int]:
    """Return the indices of the columns that are not ids, and that no option gives another role."""
    names = [*options.ignore, *filter(None, [options.id, options.group])]
    excluded = {
        index for matches in match_columns(list(map(str, names)), source.names) for index in matches
    }
    return [
        index
        for index, name in enumerate(source.names)
        if not (index in excluded or str(index + 1) in map(str, names) or _ID_NAME.fullmatch(name))
    ]


def read_head_vectors(source: TableSource, indices: Sequence[int]) -> list[Array]:
    """Return the readable vectors among the first rows."""
    rows = islice(read_vector_rows(source, indices), HEAD_ROW_COUNT)
    return [row.vector for row in rows if not isinstance(row.vector, str)]


def has_vector_column(data: Any, options: ReadOptions) -> bool:
    """Return whether `options.column`, or else the only content of a table, holds embeddings."""
    with suppress(OddbitsError, OSError), use_reporter(WarningCollector()):
        if _may_contain_lists(data):
            source = next(open_tables(data, options))
            indices = list_content_columns(source, options)
            if options.column:
                indices = [resolve_column(options.column, source.names, source.name)]
            lengths = [*map(len, read_head_vectors(source, indices))] if len(indices) == 1 else []
            # Lists of varying length, such as token ids, are not embeddings.
            length = max(lengths, key=lengths.count, default=0)
            return length >= MIN_DETECTED_LENGTH and lengths.count(length) > len(lengths) / 2
    return False


def _may_contain_lists(data: Any) -> bool:
    """Exclude most tables without opening them, which can mean reading a whole file."""
    if not is_path_input(data):
        is_list = isinstance(data, list | tuple)
        return bool(data) and isinstance(data[0], dict) if is_list else is_frame(data)
    if is_pipe(data) or not match_table_input(data):
        return False
    files = list_matching_files(data[0] if isinstance(data, list | tuple) else data)
    path = next(filter(is_table_path, files), files[0])
    if (file_format := detect_file_format(path)) in BINARY_SUFFIXES:
        return file_format == "Parquet"
    with open_binary(path) as stream:
        return _NUMBER_LIST.search(stream.read(1 << 16)) is not None


def _read_rows(source: TableSource, indices: Sequence[int]) -> Iterator[tuple[Any, str]]:
    """Yield each row's cells, with its error message or an empty string."""
    for chunk in source.read_chunks(indices):
        rows = chunk.cells if isinstance(chunk.cells, np.ndarray) else chunk.cells.iter_rows()
        yield from ((row, chunk.errors.get(index, "")) for index, row in enumerate(rows))


def _read_list_column(source: TableSource, index: int) -> Iterator[Any] | None:
    """Return the cells of a source that stores lists, which `read_chunks` would format as text."""
    if isinstance(source, PandasSource):
        return iter(source.frame.iloc[:, index])
    if isinstance(source, PolarsSource):
        return _iterate_series(source.frame.to_series(index))
    if isinstance(source, RecordSource):
        return (record.get(source.names[index]) for record in source.records)
    if isinstance(source, ParquetFile) and index not in source.hive_columns:
        return _read_parquet_column(source, source.fields[index].expression)
    return None


def _read_parquet_column(file: ParquetFile, column: pl.Expr) -> Iterator[Any]:
    start, stop = file.span or (0, file.row_count)
    for offset in range(start, stop, PARQUET_READ_SIZE):
        rows = file.scan.select(column).slice(offset, min(PARQUET_READ_SIZE, stop - offset))
        with file._guard_polars():
            series = rows.collect().to_series()
        yield from _iterate_series(series)


def _iterate_series(series: pl.Series) -> Iterator[Any]:
    return (cell.to_numpy() if isinstance(cell, pl.Series) else cell for cell in series)
