"""Inference of the channels and the time of a series from its training table."""

__lazy_modules__ = ["polars"]

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.segments import split_segments
from oddbits.core.space import Array
from oddbits.io.tables import open_tables
from oddbits.io.tables.names import format_list, resolve_column
from oddbits.io.tables.segments import format_segment_names
from oddbits.io.tables.source import to_frame
from oddbits.kinds.series.long_format import reject_long_format
from oddbits.kinds.series.times import TimestampColumn, compose_times, identify_calendar_field
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import Column, DateColumn, NumericColumn
from oddbits.kinds.table.columns.numeric import DURATION
from oddbits.kinds.table.fitting import resolve_options, sample_rows
from oddbits.kinds.table.identifiers import COUNTER, IDENTIFIER, has_time_name, split_name
from oddbits.kinds.table.inference import create_numeric_column, fit_column, infer_column_type
from oddbits.kinds.table.schema import Schema, create_parser

MAX_CHANNEL_COUNT = 200
MAX_SAMPLE_COUNT = 20_000
MIN_ORDERED_FRACTION = 0.8
MIN_REGULAR_FRACTION = 0.7
FIELD_ORDER = ("year", "month", "day", "hour", "minute", "second")


def fit_series_schema(data: Any, options: ReadOptions) -> tuple[Schema, dict[str, int]]:
    """Return the schema of the channels and the time, and the column index of each time field."""
    sources = open_tables(data, options)
    first, time_name = next(sources), None
    roles, overrides, excluded = resolve_options(replace(options, time=None), first)
    if options.time_column:
        time_name = first.names[resolve_column(options.time_column, first.names, first.name)]
        excluded.pop(time_name, None)
    indices = [resolve_column(name, first.names, first.name) for name in options.segment]
    segment_names = [first.names[index] for index in indices]
    excluded |= dict.fromkeys(segment_names, "the segment")
    names = [name for name in first.names if name not in excluded or name in segment_names]
    sample_options = replace(options, sample=MAX_SAMPLE_COUNT)
    table, total_count = sample_rows(chain([first], sources), first, names, sample_options)
    cells = dict(zip(names, to_frame(table), strict=True))
    if segment_names:  # The tests of order below apply within each series.
        segments = format_segment_names(cells[name].to_list() for name in segment_names)
        order = np.concatenate(list(split_segments(segments).values()))
        names = [name for name in names if name not in segment_names]
        cells = {name: cells[name].gather(order) for name in names}
    types = {name: overrides.get(name) or infer_column_type(cells[name]) for name in names}
    parser = create_parser(first, options, types, lambda: [cells])
    columns: dict[str, Column] = {}
    for name in names:
        column = fit_column(name, types[name], cells[name], parser, total_count, name in overrides)
        if types[name] is NumericColumn and not isinstance(column, NumericColumn):
            column = _refit_numeric(name, column, cells[name], parser, total_count, time_name)
        if isinstance(column, NumericColumn):
            columns[name] = replace(column, sentinels=())  # A resting value resembles a sentinel.
        elif isinstance(column, DateColumn):
            columns[name] = TimestampColumn(name, time_zone=column.time_zone)
        else:
            excluded[name] = column if isinstance(column, str) else "not a number"
    if time_name and time_name not in columns:
        raise OddbitsError(f"the time column {time_name} holds neither dates nor numbers")
    values = {name: column.parse_cells(cells[name], parser) for name, column in columns.items()}
    fields = {
        name: field
        for name, column in columns.items()
        if name not in overrides and (field := _identify_field(column, values[name]))
    }
    is_untimed = options.time and not time_name
    time_fields = {} if is_untimed else _select_time_fields(time_name, fields, values)
    for name, field in fields.items():
        if name not in time_fields.values() and field != "time of day":
            excluded[name] = "not a number" if field == "time" else "a calendar field"
    if not is_untimed:
        times = time_fields or {field: name for name, field in fields.items() if field == "time"}
        labels = {name: cells[name] for name in names if name not in (*fields, time_name)}
        keys = [segments[order]] if segment_names else []
        keys += [values[name].reshape(len(values[name]), -1)[:, 0] for name in times.values()]
        if times:
            reject_long_format(keys, labels, values, total_count, segment_names)
    names = [name for name in columns if name not in excluded]
    _validate_channel_count(len(names) - len(time_fields), excluded)
    schema = Schema(
        first.names,
        first.has_header,
        [columns[name] for name in names],
        excluded,
        id=roles.get("id"),
        decimal=parser.get_decimal(),
        is_decimal_explicit=options.decimal is not None,
        dates=parser.get_date_order(),
        separator=options.separator,
        sheet=None if options.sheet is None else str(options.sheet),
        nullable_columns=[name for name in names if np.isnan(values[name]).any()],
    )
    return schema, {field: names.index(name) for field, name in time_fields.items()}


def _refit_numeric(
    name: str,
    fitted: Column | str,
    cells: pl.Series,
    parser: CellParser,
    total_count: int,
    time_name: str | None,
) -> Column | str:
    """Keep the time and cumulative counters, which a table takes for identifiers or dates."""
    if name == time_name:
        return create_numeric_column(name, cells, parser) if fitted == COUNTER else fitted
    is_candidate = fitted in (COUNTER, IDENTIFIER) or isinstance(fitted, DateColumn)
    if not is_candidate or has_time_name(name) or split_name(name)[-1] in ("id", "index"):
        return fitted
    values = create_numeric_column(name, cells, parser).parse_cells(cells, parser)
    steps = np.diff(values := values[np.isfinite(values)])
    if not _is_ordered(steps):
        return fitted
    # In a subsample of an index, the steps are multiples of its increment.
    increment = np.abs(steps[steps != 0]).min()
    is_dense = increment * total_count > MIN_REGULAR_FRACTION * np.ptp(values)
    if is_dense and ((steps % increment == 0) & (steps != 0)).mean() > MIN_REGULAR_FRACTION:
        return fitted
    return fit_column(name, NumericColumn, cells, parser, total_count, True)


def _identify_field(column: Column, values: Array) -> str | None:
    """Return the part of the time that a column may hold."""
    if isinstance(column, TimestampColumn):
        return "time"
    if isinstance(column, NumericColumn) and column.unit == DURATION:
        return "time of day"
    return identify_calendar_field(column.name, values)


def _select_time_fields(
    time_name: str | None, fields: Mapping[str, str], values: Mapping[str, Array]
) -> dict[str, str]:
    """Return the column name of each field of the time.

    It is the requested column if that tells the rows apart. Otherwise it is a date with a time of
    day, or a year with the finer fields, if they do.
    """

    def tells_rows_apart(names: dict[str, str]) -> bool:
        arrays = {f: values[name].reshape(len(values[name]), -1) for f, name in names.items()}
        times = compose_times(arrays)[:, 0]
        steps = np.diff(times[~np.isnan(times)])
        return _is_ordered(steps) and bool(np.count_nonzero(steps) > len(steps) / 2)

    requested = {"time": time_name} if time_name else {}
    if time_name and (time_name not in fields or tells_rows_apart(requested)):
        return requested
    names = {field: name for name, field in reversed([*fields.items()])}
    if time_name:
        names[fields[time_name]] = time_name
    candidates = [list(takewhile(names.__contains__, FIELD_ORDER))]
    if "time" in names:
        clock_fields = list(takewhile(names.__contains__, FIELD_ORDER[3:]))
        candidates += [["time", *clock_fields], ["time", "time of day"]]
    for candidate in candidates:
        selected = {field: names[field] for field in candidate if field in names}
        if len(selected) > 1 and tells_rows_apart(selected):
            return selected
    return requested


def _is_ordered(steps: Array) -> bool:
    signs = np.sign(steps[steps != 0])
    return bool(len(signs) and abs(signs.mean()) >= 2 * MIN_ORDERED_FRACTION - 1)


def _validate_channel_count(count: int, excluded: Mapping[str, str]) -> None:
    if not count:
        causes = format_list([f"{name} is {cause}" for name, cause in excluded.items()], 4)
        raise OddbitsError(f"the series has no numeric channel{causes and ': '}{causes}")
    if count > MAX_CHANNEL_COUNT:
        raise OddbitsError(
            f"a series has at most {MAX_CHANNEL_COUNT} channels, not {count:,}; "
            "exclude some with ignore"
        )
