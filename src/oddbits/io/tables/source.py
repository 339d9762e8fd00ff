"""The interface of a table source: column names, and chunks of uninterpreted cells."""

__lazy_modules__ = ["pandas", "polars"]

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.tables.names import match_columns
from oddbits.io.tables.parsing import format_cell

type Cells = pl.DataFrame | Array
"""A frame with columns named by position; or an array of numbers, or of a few rows of objects."""

MAX_COLUMN_COUNT = 20_000
CHUNK_CELL_COUNT = 1 << 19
MAX_LIST_ROW_COUNT = 2048


@dataclass(frozen=True)
class CellChunk:
    cells: Cells
    errors: Mapping[int, str] = field(default_factory=dict)
    """Error messages of the unreadable rows, by row index."""

    def get_readable_cells(self) -> Cells:
        if not self.errors:
            return self.cells
        return self.cells[np.delete(np.arange(len(self.cells)), list(self.errors))]


class TableSource(ABC):
    name: str
    """The name of the table in messages."""
    names: list[str]
    has_header = True
    """Whether `names` comes from the data, and was not generated."""
    is_first_partition = True
    """False for the later partitions of a file, which do not repeat its warnings."""
    stores_numbers_as_text = False
    """Whether numbers are stored as text, with the separators of the writer's locale."""
    is_sparse = False
    """Whether each row has its own keys, and may omit those of missing cells."""
    keeps_lists = False
    """Whether `read_chunks` leaves lists as they are stored. A reader of vectors sets it."""
    is_array = False
    """Whether the source is a numeric array."""

    @abstractmethod
    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        """Yield the columns at `indices` for all rows, in chunks of bounded size."""

    def add_absent_columns(self, names: Sequence[str]) -> None:
        """Add `names` as empty columns if this source omits the keys of missing cells."""
        if self.is_sparse:
            matches = zip(names, match_columns(names, self.names), strict=True)
            self.names = self.names + [name for name, indices in matches if not indices]

    def get_chunk_row_count(self) -> int:
        row_count = max(CHUNK_CELL_COUNT // len(self.names), 256)
        return min(row_count, MAX_LIST_ROW_COUNT) if self.keeps_lists else row_count

    def normalize_frame(self, columns: Iterable[pl.Series]) -> pl.DataFrame:
        """Return the columns as `normalize_series` converts them."""
        return build_frame(
            [
                cells
                if self.keeps_lists and isinstance(cells.dtype, pl.List | pl.Array)
                else normalize_series(cells)
                for cells in columns
            ]
        )


def validate_column_count(width: int, source_name: str) -> None:
    if not 0 < width <= MAX_COLUMN_COUNT:
        raise OddbitsError(
            f"{source_name} has {width:,} columns; a table takes 1 to {MAX_COLUMN_COUNT:,}"
        )


def build_frame(columns: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def build_series(cells: Sequence[Any]) -> pl.Series:
    """Convert Python objects to numbers or durations if all are such, and otherwise to text."""
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types <= {str}:
        with suppress(UnicodeError):
            return pl.Series(cells, dtype=pl.String)
    elif cell_types == {bool}:
        return pl.Series(cells, dtype=pl.Boolean).cast(pl.String)
    elif all(issubclass(cell_type, timedelta) for cell_type in cell_types):
        return pl.Series(cells, dtype=pl.Duration("us"))
    elif cell_types.isdisjoint([bool, np.timedelta64]) and all(
        issubclass(cell_type, Real | Decimal) for cell_type in cell_types
    ):
        has_integers = any(issubclass(cell_type, Integral) for cell_type in cell_types)
        # Integers that a float would round, such as long ids, become text.
        if not has_integers or all(abs(cell or 0) < 2**53 for cell in cells):
            return pl.Series(np.array(cells, np.float64), nan_to_null=True)
    return pl.Series([format_cell(cell) or None for cell in cells], dtype=pl.String)


def convert_array(cells: Array) -> pl.Series:
    """Convert a 1-D array to one of the types of `normalize_series`."""
    if cells.dtype.kind in "mM":
        return pl.Series(cells.astype(f"{cells.dtype.kind}8[us]"))
    if cells.dtype.kind in "biuf":
        return pl.Series(cells, nan_to_null=True)
    return build_series(cells.tolist())


def to_frame(cells: Cells) -> pl.DataFrame:
    if not isinstance(cells, np.ndarray):
        return cells
    return build_frame([convert_array(column) for column in cells.T])


def normalize_series(cells: pl.Series) -> pl.Series:
    """Convert a series to numbers, dates, timestamps, durations, booleans or text.

    Any other type becomes the text that a CSV file has for it.
    """
    dtype = cells.dtype
    if dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime, pl.Duration, pl.Boolean):
        return cells.cast(pl.Float64) if dtype == pl.Decimal else cells
    if dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if isinstance(dtype, pl.Extension):
        cells = cells.ext.storage()
        if dtype.ext_name() != "pandas.period":
            return normalize_series(cells)
        frequency = json.loads(dtype.ext_metadata() or "")["freq"]
        ordinals = cells.drop_nulls().unique()
        texts = [str(pd.Period(ordinal=ordinal, freq=frequency)) for ordinal in ordinals]
        return cells.replace_strict(ordinals, texts, default=None, return_dtype=pl.String)
    return build_series(cells.to_list())


def get_column(cells: Cells, index: int) -> list[Any]:
    column = cells[:, index]
    return column.tolist() if isinstance(column, np.ndarray) else column.to_list()
