"""Reading of a table source as times and channel values."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.counting import SampleCounter
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, report_progress, use_reporter
from oddbits.core.segments import split_segments
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.io.tables.parsing import format_cell
from oddbits.kinds.series.schema import fit_series_schema
from oddbits.kinds.series.times import TimestampColumn, compose_times
from oddbits.kinds.table import Table
from oddbits.kinds.table.columns import Column, NumericColumn
from oddbits.kinds.table.timeline import fill_missing_times

MAX_MAGNITUDE = 1e30
MIN_DESCENDING_FRACTION = 0.9


class Rows(NamedTuple):
    """N consecutive rows. An unreadable row has an error, and NaN for every value."""

    ids: Array
    times: Array
    """N×2 times and UTC offsets. They are NaN where missing or invalid, and without a time."""
    values: Array
    """N×C channel values, which are NaN where missing."""
    errors: dict[int, str]
    input_indices: Array | None = None
    """The index of each row in the input, if the rows were reordered."""
    segments: Array | None = None
    """The name of each row's series, in a fleet."""

    def select(self, start: int, stop: int) -> Rows:
        """Return the rows with indices in [start, stop)."""
        errors = {row - start: text for row, text in self.errors.items() if start <= row < stop}
        return self._take(slice(start, stop), errors)

    def sort_by_time(self) -> Rows:
        """Return rows that are newest first in ascending order of time."""
        order = np.lexsort([-np.arange(len(self.ids)), fill_missing_times(self.times[:, 0])])
        ranks = order.argsort()
        errors = {int(ranks[row]): text for row, text in self.errors.items()}
        return self._take(order, errors)._replace(input_indices=order)

    def _take(self, rows: Array | slice, errors: dict[int, str]) -> Rows:
        indices, segments = (None if array is None else array[rows] for array in self[4:])
        return Rows(self.ids[rows], self.times[rows], self.values[rows], errors, indices, segments)


@dataclass(eq=False)
class RowReader(Stored, tag="series.reader"):
    """Reads the numeric columns of a table as channels, and one or more columns as the time."""

    table: Table
    time_indices: dict[str, int]
    """For each field of the time, as `compose_times` names them, the index of its column."""

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> RowReader:
        """Infer the channels and the time format from the training data."""
        for name in (options.time_column, *options.segment):
            data = _move_index_to_column(data, name)
        with use_reporter(WarningCollector()):  # `read_latest` repeats the warnings that apply.
            schema, indices = fit_series_schema(data, options)
        return cls(Table(schema), indices)

    @property
    def channels(self) -> list[NumericColumn]:
        return [
            column
            for column in self.table.schema.columns
            if isinstance(column, NumericColumn) and column not in self.time_columns
        ]

    @property
    def resolution(self) -> Array:
        return np.array([channel.resolution for channel in self.channels])

    @property
    def time_columns(self) -> list[Column]:
        return [self.table.schema.columns[index] for index in self.time_indices.values()]

    @property
    def has_timestamps(self) -> bool:
        is_split = len(self.time_indices) > 1
        return is_split or any(isinstance(column, TimestampColumn) for column in self.time_columns)

    def read_rows(self, data: Any, options: ReadOptions) -> Iterator[Rows]:
        """Yield the rows in chunks. An input that starts with its newest rows is sorted first."""
        chunks = self._read_chunks(data, options)
        if first := next(chunks, None):
            if _is_newest_first(first):
                first = join_rows([first, *chunks]).sort_by_time()
            yield first
            yield from chunks

    def _read_chunks(self, data: Any, options: ReadOptions) -> Iterator[Rows]:
        """Yield the rows in input order. A row with an invalid value in a channel is unreadable."""
        schema, channels = self.table.schema, self.channels
        indices = [schema.column_indices[channel] for channel in channels]
        offsets = np.array([*schema.feature_offsets, len(schema.features)])
        for name in (*(column.name for column in self.time_columns), *options.segment):
            data = _move_index_to_column(data, name)
        for chunk in self.table.read(data, options):
            rows, errors = np.flatnonzero(chunk.readable), dict(chunk.errors)
            times = np.full((len(chunk.ids), 2), np.nan)
            values = np.full((len(chunk.ids), len(indices)), np.nan)
            values[rows] = channel_values = chunk.batch[:, offsets[indices]]
            if self.time_indices:
                fields = self.time_indices.items()
                times[rows] = compose_times(
                    {field: chunk.batch[:, offsets[i] : offsets[i + 1]] for field, i in fields}
                )
            is_invalid = np.isinf(channel_values)
            for row in np.flatnonzero(is_invalid.any(axis=1)).tolist():
                channel = is_invalid[row].argmax()
                text = format_cell(chunk.raw_values[row, indices[channel]])
                errors[int(rows[row])] = channels[channel].explain_invalid(text)
                values[rows[row]] = np.nan
            values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            yield Rows(chunk.ids, times, values, errors, None, chunk.segments)

    def read_latest(self, data: Any, options: ReadOptions, count: int) -> tuple[Array, Array, int]:
        """Return the times and the values of the last `count` rows, and the number of all rows."""
        chunks: deque[Rows] = deque()
        counter, kept_count = SampleCounter(), 0
        for rows in self.read_rows(data, options):
            chunks.append(rows)
            counter.add_samples(rows.ids, rows.errors)
            kept_count += len(rows.ids)
            report_progress("reading", counter.sample_count)
            while kept_count - len(chunks[0].ids) >= count:
                kept_count -= len(chunks.popleft().ids)
        counter.report_errors()
        times = np.concatenate([rows.times for rows in chunks])
        values = np.concatenate([rows.values for rows in chunks])
        return times[-count:], values[-count:], counter.sample_count


def join_rows(chunks: list[Rows]) -> Rows:
    """Concatenate consecutive chunks that are in input order."""
    if len(chunks) == 1:
        return chunks[0]
    ids, times, values = (np.concatenate([rows[field] for rows in chunks]) for field in range(3))
    errors: dict[int, str] = {}
    offset = 0
    for rows in chunks:
        errors |= {offset + row: text for row, text in rows.errors.items()}
        offset += len(rows.ids)
    segments = [rows.segments for rows in chunks if rows.segments is not None]
    return Rows(ids, times, values, errors, None, np.concatenate(segments) if segments else None)


def _is_newest_first(rows: Rows) -> bool:
    """Return whether the time decreases between most consecutive rows of each series."""
    has_time = ~np.isnan(rows.times[:, 0])
    times = [rows.times[has_time, 0]]
    if rows.segments is not None and (np.diff(times[0]) < 0).any():
        times = [times[0][indices] for indices in split_segments(rows.segments[has_time]).values()]
    steps = np.concatenate(list(map(np.diff, times)))
    return bool((steps < 0).sum() > MIN_DESCENDING_FRACTION * np.count_nonzero(steps))


def _move_index_to_column(data: Any, name: str | None) -> Any:
    """Turn the index level `name` of a pandas data frame into a column, if there is one."""
    is_level = name is not None and name in getattr(getattr(data, "index", None), "names", ())
    return data.reset_index(name) if is_level and name not in data.columns else data
