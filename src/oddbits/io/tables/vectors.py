"""Cells as vectors: one column of lists, or one numeric column for each coordinate."""

__lazy_modules__ = ["polars"]

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Array
from oddbits.io.files import is_path_input
from oddbits.io.formats import BINARY_SUFFIXES, detect_storage_format, is_table_path
from oddbits.io.sources import resolve_sources
from oddbits.io.tables import match_table_input, open_tables
from oddbits.io.tables.frames import is_frame
from oddbits.io.tables.names import match_columns, resolve_column, truncate_text
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import Cells, TableSource

type Vectors = Array | list[Array | str]
"""An N×D matrix or, if the rows are irregular, each 1-D vector or its error message."""

HEAD_ROW_COUNT = 20
MIN_DETECTED_LENGTH = 8
"""Shorter lists, such as coordinates on a map, are not detected as embeddings."""
MAX_QUOTED_LENGTH = 60
_ID_NAME = re.compile(r"(.*[_ ])?id|Unnamed: 0", re.IGNORECASE)
_NUMBER_LIST = re.compile(rb"\[\s*([-+.\deE]+[\s,]+){7}")


def parse_vectors(cells: Cells) -> Vectors:
    """Convert each row of `cells` to a vector."""
    is_list_column = cells.shape[1] == 1
    if isinstance(cells, np.ndarray):
        rows = cells[:, 0].tolist() if is_list_column else cells
    elif is_list_column and isinstance(cells.dtypes[0], pl.Array):
        rows = cells.to_series().to_numpy()
    elif is_list_column:
        rows = [cell.to_numpy() if isinstance(cell, pl.Series) else cell for cell in cells[:, 0]]
    else:
        if all(dtype == pl.String or dtype.is_numeric() for dtype in cells.dtypes):
            with suppress(pl.exceptions.InvalidOperationError):
                return cells.cast(pl.Float64).to_numpy(order="c")
        rows = cells.rows()
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "biuf":
        return rows.astype(np.float64)
    return list(map(parse_vector, rows))


def parse_vector(cell: Any) -> Array | str:
    """Convert a sequence of numbers, or its text in brackets, to an array or an error message.

    >>> parse_vector("[1, 2.5]"), parse_vector("[1. 2.5]"), parse_vector(None)
    (array([1. , 2.5]), array([1. , 2.5]), 'the vector is missing')
    """
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(cell, str) and (text := cell.strip())[:1] + text[-1:] in ("[]", "()"):
            if "..." in text:
                return "the vector was abbreviated with ... when it was written"
            return np.array(text[1:-1].replace("null", "nan").replace(",", " ").split(), float)
        if (vector := np.asarray(cell)).ndim == 1 and vector.dtype.kind not in "cmM":
            return vector.astype(np.float64)
    if text := truncate_text(format_cell(cell), MAX_QUOTED_LENGTH):
        return f"the vector is not a list of numbers: {text}"
    return "the vector is missing"


def list_content_columns(source: TableSource, options: ReadOptions) -> list[int]:
    """Return the indices of the columns that are not ids, and that no option gives another role."""
    names = [*options.ignore, *options.segment, *filter(None, [options.id, options.group])]
    excluded = {
        index for matches in match_columns(list(map(str, names)), source.names) for index in matches
    }
    return [
        index
        for index, name in enumerate(source.names)
        if not (index in excluded or str(index + 1) in map(str, names) or _ID_NAME.fullmatch(name))
    ]


def read_head_vectors(source: TableSource, indices: Sequence[int]) -> list[Array | str]:
    """Return the vector or the error message of each of the first rows."""
    source.keeps_lists = True
    chunk = next(source.read_chunks(indices), None)
    return list(parse_vectors(chunk.cells[:HEAD_ROW_COUNT])) if chunk else []


def select_readable(vectors: Vectors) -> list[Array]:
    return [vector for vector in vectors if not isinstance(vector, str)]


def has_vector_column(data: Any, options: ReadOptions) -> bool:
    """Return whether `options.column`, or else the only content of a table, holds embeddings."""
    with suppress(OddbitsError, OSError), use_reporter(WarningCollector()):
        if _may_contain_lists(data):
            source = next(open_tables(data, options))
            indices = list_content_columns(source, options)
            if options.column:
                indices = [resolve_column(options.column, source.names, source.name)]
            if len(indices) != 1:
                return False
            lengths = list(map(len, select_readable(read_head_vectors(source, indices))))
            # Lists of varying length, such as token ids, are not embeddings.
            length = max(lengths, key=lengths.count, default=0)
            return length >= MIN_DETECTED_LENGTH and lengths.count(length) > len(lengths) / 2
    return False


def _may_contain_lists(data: Any) -> bool:
    """Exclude most tables without opening them, which can mean reading a whole file."""
    if not is_path_input(data):
        is_list = isinstance(data, list | tuple)
        return bool(data) and isinstance(data[0], dict) if is_list else is_frame(data)
    if not match_table_input(data) or not (sources := resolve_sources(data)):
        return False
    file = sources.select(lambda file: is_table_path(file.path))[0]
    if (file_format := detect_storage_format(file.path)) in BINARY_SUFFIXES:
        return file_format == "Parquet"
    return _NUMBER_LIST.search(file.head) is not None
