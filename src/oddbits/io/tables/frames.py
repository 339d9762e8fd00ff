"""Table sources for arrays, records and data frames in memory."""

__lazy_modules__ = ["narwhals", "pandas", "polars"]

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timezone
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.tables.names import get_default_name
from oddbits.io.tables.nested import flatten_pandas_frame, flatten_polars_frame, flatten_records
from oddbits.io.tables.source import (
    CellChunk,
    Cells,
    TableSource,
    build_frame,
    build_series,
    convert_array,
    normalize_series,
    to_frame,
)

MAX_SCALAR_ROW_COUNT = 16
"""Up to this row count, parsing each cell in Python is faster than calling Polars."""


class ArraySource(TableSource):
    name = "the array"

    def __init__(self, array: Array) -> None:
        self.array, self.has_header = array, bool(array.dtype.names)
        if array.ndim != 2 - self.has_header or array.dtype.kind == "c":
            raise OddbitsError(
                f"a table is a 2-D array of real numbers or text, with one row for each sample; "
                f"{self.name} has shape {array.shape} and type {array.dtype}"
            )
        self.names = list(array.dtype.names or map(get_default_name, range(array.shape[1])))
        self.is_array = array.dtype.kind in "biuf"

    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        chunk_size = self.get_chunk_row_count()
        for start in range(0, len(self.array), chunk_size):
            rows = self.array[start : start + chunk_size]
            if rows.dtype.names:
                columns = [convert_array(rows[self.names[index]]) for index in indices]
                yield CellChunk(build_frame(columns))
            elif self.is_array or (len(rows) <= MAX_SCALAR_ROW_COUNT and rows.dtype == object):
                yield CellChunk(rows.take(indices, axis=1))
            else:
                yield CellChunk(to_frame(rows[:, indices]))


class RecordSource(TableSource):
    """A sequence of mappings, one for each row."""

    name = "the list"
    is_sparse = True

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        self.records = flatten_records(records)
        self.names = list(dict.fromkeys(key for record in self.records for key in record))

    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        chunk_size, keys = self.get_chunk_row_count(), [self.names[index] for index in indices]
        for start in range(0, len(self.records), chunk_size):
            records = self.records[start : start + chunk_size]
            yield CellChunk(select_record_cells(records, keys, self.keeps_lists))


def select_record_cells(
    records: Sequence[Mapping[str, Any]], keys: Sequence[str], keeps_lists: bool
) -> Cells:
    cells = _build_object_array([list(map(record.get, keys)) for record in records], len(keys))
    return cells if keeps_lists or len(cells) <= MAX_SCALAR_ROW_COUNT else to_frame(cells)


class PandasSource(TableSource):
    """A pandas frame. It is read without pyarrow, which narwhals needs for conversion."""

    name = "the data frame"

    def __init__(self, frame: pd.DataFrame, named_columns: Sequence[str]) -> None:
        self.dtypes = set(map(type, frame.dtypes.tolist()))
        self.has_objects = not self.dtypes.isdisjoint([pd.ArrowDtype, np.dtypes.ObjectDType])
        if self.has_objects:
            frame = flatten_pandas_frame(frame, named_columns)
        self.frame, self.names = frame, [str(name).strip() for name in frame.columns.tolist()]

    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        if 0 < len(self.frame) <= MAX_SCALAR_ROW_COUNT and pd.ArrowDtype not in self.dtypes:
            yield CellChunk(self._convert_to_array().take(indices, axis=1))
            return
        chunk_size = self.get_chunk_row_count()
        for start in range(0, len(self.frame), chunk_size):
            rows = self.frame.iloc[start : start + chunk_size]
            if self.keeps_lists and self.has_objects:
                yield CellChunk(rows.iloc[:, list(indices)].to_numpy(object))
            else:
                yield CellChunk(build_frame([_convert_series(rows.iloc[:, i]) for i in indices]))

    def _convert_to_array(self) -> Array:
        if self.dtypes <= {np.dtypes.Float64DType, np.dtypes.Float32DType}:
            return self.frame.to_numpy(np.float64)
        # Selecting a row is faster for mixed types, but it would convert integers among floats.
        if len(self.frame) == 1 and (row := self.frame.iloc[0]).dtype == object:
            cells = [
                cell.item() if isinstance(cell, np.generic) and cell.dtype.kind in "biuf" else cell
                for cell in row.tolist()
            ]
            return _build_object_array([cells], len(cells))
        return self.frame.to_numpy(object)


def _convert_series(column: pd.Series) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return convert_array(column.to_numpy())
    # Polars supports only named time zones. Timestamps in other zones become text.
    with suppress(pl.exceptions.PolarsError):
        if isinstance(dtype, pd.ArrowDtype):
            return normalize_series(pl.Series(column.array.__arrow_array__()))
        if isinstance(dtype, pd.DatetimeTZDtype):
            if isinstance(dtype.tz, timezone) and dtype.tz.utcoffset(None):
                local_times = convert_array(column.dt.tz_localize(None).to_numpy())
                return local_times.dt.to_string(f"%F %T%.f{pd.Timestamp(0, tz=dtype.tz):%:z}")
            utc_times = pl.Series(column.to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
            return utc_times.dt.convert_time_zone(str(dtype.tz))
    return build_series(column.to_numpy(object, True, None).tolist())


class PolarsSource(TableSource):
    name = "the data frame"

    def __init__(self, frame: pl.DataFrame, named_columns: Sequence[str]) -> None:
        self.dtypes = set(map(type, frame.dtypes))
        if pl.Struct in self.dtypes:
            frame = flatten_polars_frame(frame, named_columns)
            self.dtypes = set(map(type, frame.dtypes))
        self.frame, self.names = frame, [name.strip() for name in frame.columns]

    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        if 0 < len(self.frame) <= MAX_SCALAR_ROW_COUNT and pl.Extension not in self.dtypes:
            try:
                cells = _build_object_array(self.frame.rows(), len(self.names))
            except OverflowError, ValueError:  # Python's dates end with the year 9999.
                pass
            else:
                yield CellChunk(cells[:, indices])
                return
        for rows in self.frame.iter_slices(self.get_chunk_row_count()):
            yield CellChunk(self.normalize_frame(map(rows.to_series, indices)))


def _build_object_array(rows: Sequence[Sequence[Any]], column_count: int) -> Array:
    cells = (cell for row in rows for cell in row)
    return np.fromiter(cells, object, len(rows) * column_count).reshape(len(rows), column_count)


def is_frame(data: Any) -> bool:
    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_frame_of(library: str, data: Any) -> bool:
    return library in sys.modules and isinstance(data, sys.modules[library].DataFrame)


def open_in_memory(data: Any, named_columns: Sequence[str]) -> TableSource:
    """Return the source of `data`. Nested columns not among `named_columns` are flattened."""
    if isinstance(data, np.ndarray):
        is_masked = hasattr(data, "mask") and not data.dtype.names
        return ArraySource(
            np.asarray(np.ma.filled(data.astype(float), np.nan) if is_masked else data)
        )
    if is_frame_of("pandas", data):
        return PandasSource(data, named_columns)
    if is_frame_of("polars", data):
        return PolarsSource(data, named_columns)
    if isinstance(data, list | tuple):
        if data and all(isinstance(row, Mapping) for row in data):
            return RecordSource(data)
        cells = np.array(data, object)
        cell_types = set(map(type, cells.flat))
        is_numeric = all(issubclass(cell_type, int | float | np.number) for cell_type in cell_types)
        return ArraySource(np.array(data) if is_numeric else cells)
    if is_frame(data):
        frame = nw.from_native(data)
        return PolarsSource(
            (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_polars(),
            named_columns,
        )
    return ArraySource(np.asarray(data))
