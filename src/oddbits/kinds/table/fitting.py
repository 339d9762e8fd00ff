"""Sampling of the training table, and fitting of its schema."""

__lazy_modules__ = ["polars"]

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.counting import SampleCounter
from oddbits.core.errors import OddbitsError, get_choice
from oddbits.core.kind import TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.progress import report_progress, warn
from oddbits.core.space import Array
from oddbits.io.tables import open_tables
from oddbits.io.tables.names import format_list, locate_columns, match_columns, resolve_column
from oddbits.io.tables.parsing import format_cell, normalize_text
from oddbits.io.tables.segments import format_segment_names
from oddbits.io.tables.source import Cells, TableSource, build_frame, get_column, to_frame
from oddbits.kinds.table.batches import detect_batch_column, fit_batch_column, fit_date_column
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import CategoricalColumn, Column, DateColumn, NumericColumn
from oddbits.kinds.table.columns.interval import Interval, find_intervals
from oddbits.kinds.table.duplicates import find_duplicate_origins
from oddbits.kinds.table.identifiers import COUNTER, IDENTIFIER, is_row_counter
from oddbits.kinds.table.inference import (
    create_numeric_column,
    fit_column,
    format_cells,
    infer_column_type,
)
from oddbits.kinds.table.schema import Schema, align_names, create_parser
from oddbits.kinds.table.timeline import (
    Calendar,
    fill_missing_times,
    is_timeline,
    parse_times,
    validate_times,
)
from oddbits.numerics.sampling import find_first_indices, sample_reservoir

DEFAULT_MAX_ROW_COUNT = 200_000
DEFAULT_MAX_CELL_COUNT = 20_000_000
MAX_CALENDAR_ROW_COUNT = 20_000
IGNORED = "ignored"
COLUMN_TYPES: dict[str, type[Column] | str] = {
    "number": NumericColumn,
    "category": CategoricalColumn,
    "date": DateColumn,
    "id": IDENTIFIER,
    "ignore": IGNORED,
}
"""For each value of the `types` option, the column type or the reason to exclude the column."""


def fit_schema(data: Any, options: ReadOptions) -> tuple[Schema, TrainingSet]:
    """Infer the schema from a uniform sample of the rows. Return it with the encoded sample."""
    sources = open_tables(data, options)
    first = next(sources)
    roles, overrides, excluded = resolve_options(options, first)
    segment_names = [_resolve_name(option, first) for option in options.segment]
    excluded |= dict.fromkeys(segment_names, "the segment")
    required_names = {*roles.values(), *segment_names}
    names = [name for name in first.names if name not in excluded or name in required_names]
    cells, total_count = sample_rows(chain([first], sources), first, names, options)

    columns = dict(zip(names, cells.T if isinstance(cells, np.ndarray) else cells, strict=True))
    series = {name: column for name, column in columns.items() if isinstance(column, pl.Series)}
    if first.is_array:  # Only the columns that an option names need Polars.
        series |= {name: pl.Series(columns[name]) for name in {*overrides, *roles.values()}}
    types = {name: overrides.get(name) or infer_column_type(series[name]) for name in series}
    parser = create_parser(first, options, types, lambda: [series])
    modeled = []
    for name in names:
        if name in excluded:
            continue
        if name in series:
            column = fit_column(
                name, types[name], series[name], parser, total_count, name in overrides
            )
        else:
            column = _fit_array_column(name, np.asarray(columns[name]), len(names), total_count)
        if isinstance(column, str):
            excluded[name] = column
        else:
            modeled.append(column)
    time_column, times, time_source = None, None, ""
    if time := roles.get("time"):
        time_column, times = _fit_time_column(time, types[time], series[time], parser)
    elif not options.time:
        time_column, times = _detect_time_column(modeled, series, parser)
    if time_column and times is not None:
        time_source = f"{time_column.name} orders the rows"
        if isinstance(time_column, DateColumn):
            candidates = [column for column in modeled if column.name not in overrides]
            for name in _find_calendar_columns(candidates, series, times, parser):
                excluded[name] = f"a calendar field of {time_column.name}"
            modeled = [column for column in modeled if column.name not in excluded]
        times = fill_missing_times(times)
    batch_column = None
    if name := roles.get("batch", ""):
        batch_column = fit_batch_column(name, series[name], parser, total_count)
        if types[name] is not DateColumn:
            excluded.setdefault(name, "the batch")
            modeled = [column for column in modeled if column.name != name]
    elif not options.batch:
        group = roles.get("group")
        group_column = fit_date_column(group, series[group], parser) if group else None
        date_columns = [group_column, *([time_column] if time_column else modeled)]
        batch_column = detect_batch_column(date_columns, series, parser, total_count)
    if not modeled:
        reasons = format_list([f"{name} is {reason}" for name, reason in excluded.items()], 4)
        raise OddbitsError(
            f"{first.name} has no column to model: {reasons}; --type sets the type of a column"
        )

    schema = Schema(
        first.names,
        first.has_header,
        modeled,
        excluded,
        id=roles.get("id"),
        time_column=time_column,
        batch_column=batch_column,
        decimal=parser.get_decimal(),
        is_decimal_explicit=options.decimal is not None,
        dates=parser.get_date_order(),
        separator=options.separator,
        sheet=None if options.sheet is None else str(options.sheet),
        overridden_columns=[_resolve_name(name, first) for name in options.types],
        intervals=_fit_intervals(modeled, series, parser),
    )
    indices = locate_columns(schema.modeled_names, names, first.name)
    batch = schema.encode(cells[:, indices], parser)
    schema.discrete_features = _find_discrete_features(batch, schema.space.levels)
    batch = schema.remove_rounding_errors(batch)
    has_missing = np.isnan(batch).any(axis=0)[schema.feature_offsets]
    schema.nullable_columns = list(compress(schema.modeled_names, has_missing))
    groups = find_duplicate_origins(batch, schema.space)
    if group := roles.get("group"):
        groups = _encode_groups(get_column(cells, names.index(group)))[groups]
    segments = None
    if segment_names:
        segments = format_segment_names(get_column(cells, names.index(n)) for n in segment_names)
    return schema, TrainingSet(
        batch, groups, total_count, times, time_source=time_source, segments=segments
    )


def resolve_options(
    options: ReadOptions, source: TableSource
) -> tuple[dict[str, str], dict[str, type[Column]], dict[str, str]]:
    """Return the column of each role, the requested types, and the reasons for exclusion."""
    requested_roles = {"id": options.id, "group": options.group, "time": options.time_column}
    roles = {role: _resolve_name(name, source) for role, name in requested_roles.items() if name}
    overrides, excluded = {}, {}
    for option, type_name in options.types.items():
        column_type = get_choice(str(type_name), COLUMN_TYPES, "column type")
        if isinstance(column_type, str):
            excluded[_resolve_name(option, source)] = column_type
        else:
            overrides[_resolve_name(option, source)] = column_type
    for option in options.ignore:
        # A name that the header repeats excludes all of its columns.
        indices = [] if str(option).isdecimal() else match_columns([option], source.names)[0]
        is_repeated = len(indices) > 1 and len({source.names[index] for index in indices}) == 1
        name = source.names[indices[0]] if is_repeated else _resolve_name(option, source)
        excluded[name] = IGNORED
    overrides = {name: overrides[name] for name in overrides if name not in excluded}
    excluded |= {name: f"the {role}" for role, name in roles.items()}
    if options.batch and (options.batch not in ("file", "none") or options.batch in source.names):
        roles["batch"] = _resolve_name(options.batch, source)
    return roles, overrides, excluded


def _resolve_name(option: str, source: TableSource) -> str:
    """Return the name of the column that `option` specifies. Raise if the header repeats it."""
    name = source.names[resolve_column(option, source.names, source.name)]
    return source.names[locate_columns([name], source.names, source.name)[0]]


def sample_rows(
    sources: Iterator[TableSource], first: TableSource, names: list[str], options: ReadOptions
) -> tuple[Cells, int]:
    """Return a uniform sample of the readable rows, and their total count."""
    if not names:
        raise OddbitsError(f"{first.name} has no column to model")
    default_row_count = min(DEFAULT_MAX_ROW_COUNT, DEFAULT_MAX_CELL_COUNT // len(names))
    counter = SampleCounter()
    extra_names: dict[str, None] = {}

    def read_chunks() -> Iterator[Cells]:
        for source in sources:
            source.add_absent_columns(names)
            source_names = align_names(source, first.names, first.has_header, first.names)
            matches = zip(source_names, match_columns(source_names, first.names), strict=True)
            extra_names.update((name, None) for name, indices in matches if not indices)
            for chunk in source.read_chunks(locate_columns(names, source_names, source.name)):
                cells, start = chunk.get_readable_cells(), counter.sample_count
                counter.add_samples(range(start, start + len(chunk.cells)), chunk.errors)
                report_progress("reading", counter.sample_count)
                yield cells if first.is_array and source.is_array else to_frame(cells)
        counter.report_errors(first.name)

    max_row_count = options.sample or default_row_count
    sample = sample_reservoir(read_chunks(), max_row_count, options.seed, _concatenate_chunks)
    if extra_names:
        warn(f"ignoring columns that {first.name} lacks: {format_list(list(extra_names))}")
    return sample


def _concatenate_chunks(chunks: Sequence[Any]) -> Cells:
    if all(isinstance(chunk, np.ndarray) for chunk in chunks):
        return np.concatenate(chunks)
    return build_frame(list(map(_concatenate_series, zip(*map(to_frame, chunks), strict=True))))


def _concatenate_series(parts: Sequence[pl.Series]) -> pl.Series:
    """Join the chunks of a column, as text if their data types are not all equal or numeric."""
    dtypes = {part.dtype for part in parts if part.null_count() < len(part)} or {parts[0].dtype}
    if len(dtypes) > 1 and not all(dtype.is_numeric() for dtype in dtypes):
        return pl.concat(map(format_cells, parts))
    dtype = dtypes.pop() if len(dtypes) == 1 else pl.Float64
    return pl.concat(part.cast(dtype) for part in parts)


def _fit_array_column(name: str, cells: Array, column_count: int, total_count: int) -> Column | str:
    """A column of a numeric array is a number, unless it is a row counter beside others."""
    values = cells.astype(np.float64)
    finite = values[np.isfinite(values)]
    if column_count > 1 and len(finite) == len(values) and is_row_counter(values, total_count):
        return COUNTER
    return NumericColumn(name).fit(finite)


def _fit_intervals(
    columns: list[Column], series: dict[str, pl.Series], parser: CellParser
) -> list[Interval]:
    date_columns = [column for column in columns if isinstance(column, DateColumn)]
    times = {
        column.name: column.select_plausible_times(column.parse_cells(series[column.name], parser))
        for column in date_columns
        if len(date_columns) > 1
    }
    return list(find_intervals(times))


def _find_discrete_features(batch: Array, levels: Array) -> list[int]:
    """Return the numeric features in which most values of a subsample are repeats."""
    ordered = np.sort(batch[:: len(batch) // 1_000 + 1], axis=0)
    repeat_counts = (ordered[1:] == ordered[:-1]).sum(0)
    return np.flatnonzero((2 * repeat_counts > len(ordered)) & (levels == 0)).tolist()


def _encode_groups(cells: list[Any]) -> Array:
    """Return a group index for each row. A row with an empty cell is its own group."""
    return find_first_indices(
        normalize_text(format_cell(cell)) or index for index, cell in enumerate(cells)
    )


def _fit_time_column(
    name: str, column_type: type[Column], cells: pl.Series, parser: CellParser
) -> tuple[Column, Array]:
    """Return the column that `--time` names, and its validated values."""
    column = fit_column(name, column_type, cells, parser, len(cells), False)
    if isinstance(column, DateColumn):
        column = replace(column, missing_tokens=())
    else:
        column = create_numeric_column(name, cells, parser)
    validate_times(name, times := parse_times(column, cells, parser), cells)
    return column, times


def _detect_time_column(
    columns: list[Column], series: dict[str, pl.Series], parser: CellParser
) -> tuple[Column, Array] | tuple[None, None]:
    """Return the first date column that is a timeline, and its values."""
    for column in columns:
        if isinstance(column, DateColumn):
            times = parse_times(column, series[column.name], parser)
            if is_timeline(times):
                return column, times
    return None, None


def _find_calendar_columns(
    columns: list[Column], series: dict[str, pl.Series], times: Array, parser: CellParser
) -> list[str]:
    """Return the names of the columns that only restate the date."""
    rows = np.flatnonzero(np.isfinite(times))[:: len(times) // MAX_CALENDAR_ROW_COUNT + 1]
    calendar = Calendar(times[rows])
    return [
        column.name
        for column in columns
        if column.name in series
        and not isinstance(column, DateColumn)
        and calendar.is_restated_by(
            column.name,
            column.parse_cells(series[column.name][rows], parser),
            isinstance(column, CategoricalColumn),
        )
    ]
