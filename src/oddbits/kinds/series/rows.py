"""Reading of a table source as times and channel values."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, report_progress, use_reporter, warn
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.io.files import is_pipe
from oddbits.io.tables.names import format_list, resolve_column
from oddbits.io.tables.parsing import format_cell
from oddbits.kinds.table import Table
from oddbits.kinds.table.columns import Column, DateColumn, NumericColumn
from oddbits.kinds.table.identifiers import COUNTER, has_time_name
from oddbits.kinds.table.schema import Schema

MAX_CHANNEL_COUNT = 200
MAX_MAGNITUDE = 1e30
SCHEMA_SAMPLE_COUNT = 20_000
MAX_EQUAL_STEP_FRACTION = 0.7


@dataclass(eq=False)
class TimestampColumn(DateColumn, tag="column.timestamp"):
    """A date column that is encoded as seconds since 1970."""

    @property
    def levels(self) -> list[int]:
        return [0]

    def compute_features(self, timestamps: Array) -> list[Array]:
        return [timestamps]


class Rows(NamedTuple):
    """N consecutive rows. An unreadable row has an error, and NaN for every value."""

    ids: Array
    times: Array
    """N times. They are NaN where missing or invalid, and without a time column."""
    values: Array
    """N×C channel values, which are NaN where missing."""
    errors: dict[int, str]

    def select(self, start: int, stop: int) -> Rows:
        """Return the rows with indices in [start, stop)."""
        errors = {row - start: text for row, text in self.errors.items() if start <= row < stop}
        return Rows(self.ids[start:stop], self.times[start:stop], self.values[start:stop], errors)


@dataclass(eq=False)
class RowReader(Stored, tag="series.reader"):
    """Reads the numeric columns of a table as channels, and one column as the time."""

    table: Table
    time_index: int | None
    """The index of the time among the modelled columns."""

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> RowReader:
        """Infer the channels and the time format from the training data."""
        if is_pipe(data):
            raise OddbitsError("fitting a series reads it twice, so it takes a file and not a pipe")
        time_name = options.time_column
        data = _move_index_to_column(data, time_name)
        is_id = time_name is not None and options.id == time_name
        ignore = [name for name in options.ignore if name != time_name]
        options = replace(options, time=None, ignore=ignore, id=None if is_id else options.id)
        with use_reporter(WarningCollector()):  # `read_latest` repeats the warnings that apply.
            schema = Table.fit(data, replace(options, sample=SCHEMA_SAMPLE_COUNT))[0].schema
        columns = {column.name: column for column in schema.columns}
        excluded = dict.fromkeys(columns, "not a number") | schema.excluded_columns
        kept: dict[str, Column] = {
            name: replace(column, sentinels=())  # A resting value would resemble a sentinel.
            for name, column in columns.items()
            if isinstance(column, NumericColumn)
        }
        kept |= {column.name: column for column in _find_cumulative_columns(schema, data, options)}
        if time_name:
            time_name = schema.names[resolve_column(time_name, schema.names, "the training data")]
            if isinstance(columns.get(time_name), DateColumn):
                kept[time_name] = TimestampColumn(time_name, time_zone="UTC")
            elif time_name in kept or excluded[time_name] == COUNTER:
                kept.setdefault(time_name, NumericColumn(time_name))
            else:
                raise OddbitsError(f"the time column {time_name} holds neither dates nor numbers")
        names = [name for name in schema.names if name in kept]
        excluded = {name: cause for name, cause in excluded.items() if name not in kept}
        if not (channel_count := len(names) - bool(time_name)):
            causes = format_list([f"{name} is {cause}" for name, cause in excluded.items()], 4)
            raise OddbitsError(f"the series has no numeric channel{causes and ': '}{causes}")
        if channel_count > MAX_CHANNEL_COUNT:
            raise OddbitsError(
                f"a series has at most {MAX_CHANNEL_COUNT} channels, not {channel_count:,}; "
                "exclude some with ignore"
            )
        schema = replace(
            schema,
            columns=[kept[name] for name in names],
            excluded_columns=excluded,
            nullable_columns=[name for name in schema.nullable_columns if name in kept],
            discrete_features=[],
            time_column=None,
            batch_column=None,
            id=time_name if is_id else schema.id,
        )
        return cls(Table(schema), names.index(time_name) if time_name else None)

    @property
    def channels(self) -> list[NumericColumn]:
        return [
            column
            for index, column in enumerate(self.table.schema.columns)
            if index != self.time_index and isinstance(column, NumericColumn)
        ]

    @property
    def time_column(self) -> Column | None:
        return None if self.time_index is None else self.table.schema.columns[self.time_index]

    @property
    def has_timestamps(self) -> bool:
        return isinstance(self.time_column, TimestampColumn)

    def read_rows(self, data: Any, options: ReadOptions) -> Iterator[Rows]:
        """Yield the rows in chunks. A row with an invalid value in a channel is unreadable."""
        columns = self.table.schema.columns
        indices = [index for index in range(len(columns)) if index != self.time_index]
        data = _move_index_to_column(data, self.time_column.name if self.time_column else None)
        for chunk in self.table.read(data, options):
            rows, errors = np.flatnonzero(chunk.readable), dict(chunk.errors)
            times = np.full(len(chunk.ids), np.nan)
            values = np.full((len(chunk.ids), len(indices)), np.nan)
            values[rows] = channel_values = chunk.batch[:, indices]
            if self.time_index is not None:
                times[rows] = chunk.batch[:, self.time_index]
                times[~(np.abs(times) < MAX_MAGNITUDE)] = np.nan
            is_invalid = np.isinf(channel_values)
            for row in np.flatnonzero(is_invalid.any(axis=1)).tolist():
                index = indices[is_invalid[row].argmax()]
                text = format_cell(chunk.raw_values[row, index])
                errors[int(rows[row])] = columns[index].explain_invalid(text)
                values[rows[row]] = np.nan
            yield Rows(chunk.ids, times, values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE), errors)

    def read_latest(self, data: Any, options: ReadOptions, count: int) -> tuple[Array, Array, int]:
        """Return the times and the values of the last `count` rows, and the number of all rows."""
        chunks: deque[Rows] = deque()
        total_count = kept_count = error_count = 0
        first_error = ""
        for rows in self.read_rows(data, options):
            chunks.append(rows)
            total_count, kept_count = total_count + len(rows.ids), kept_count + len(rows.ids)
            error_count += len(rows.errors)
            first_error = first_error or next(iter(rows.errors.values()), "")
            report_progress("reading", total_count)
            while kept_count - len(chunks[0].ids) >= count:
                kept_count -= len(chunks.popleft().ids)
        if error_count:
            warn(f"{error_count:,} unreadable rows count as missing; the first: {first_error}")
        times = np.concatenate([rows.times for rows in chunks])
        values = np.concatenate([rows.values for rows in chunks])
        return times[-count:], values[-count:], total_count


def _find_cumulative_columns(schema: Schema, data: Any, options: ReadOptions) -> list[Column]:
    """Return the counters that a table excludes, but whose steps vary, unlike those of an index."""
    columns: list[Column] = [
        NumericColumn(name, resolution=1.0)
        for name, cause in schema.excluded_columns.items()
        if cause == COUNTER and name != schema.id and not has_time_name(name)
    ]
    if not columns:
        return []
    table = Table(replace(schema, columns=columns, discrete_features=[], batch_column=None))
    with use_reporter(WarningCollector()):
        steps = np.diff(next(table.read(data, options)).batch, axis=0)
    is_regular = (steps == np.nanmedian(steps, axis=0)).mean(axis=0) > MAX_EQUAL_STEP_FRACTION
    return list(compress(columns, ~is_regular))


def _move_index_to_column(data: Any, name: str | None) -> Any:
    """Turn the index level `name` of a pandas data frame into a column, if there is one."""
    is_level = name is not None and name in getattr(getattr(data, "index", None), "names", ())
    return data.reset_index(name) if is_level and name not in data.columns else data
