"""The column that divides a table into the batches that `drift` compares."""

__lazy_modules__ = ["polars"]

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import CategoricalColumn, Column, DateColumn
from oddbits.kinds.table.inference import fit_column, format_cells, infer_column_type
from oddbits.kinds.table.timeline import DAY_SECONDS, MAX_COVERED_DAY_COUNT, parse_times

MIN_ROW_COUNT = 20
"""The mean number of rows that a day or a timestamp needs to be detected as a batch."""


def fit_batch_column(name: str, cells: pl.Series, parser: CellParser, total_count: int) -> Column:
    """Return a date column if the batches are days, and otherwise a column of labels.

    `cells` is a uniform sample of `total_count` rows.
    """
    if column := fit_date_column(name, cells, parser):
        times = parse_times(column, cells, parser)
        times = np.unique(times[np.isfinite(times)])
        is_subdaily = len(np.unique(times // DAY_SECONDS)) < len(times)
        if not is_subdaily or total_count < MIN_ROW_COUNT * len(times):
            return column
    return CategoricalColumn(name)


def detect_batch_column(
    candidates: Iterable[Column | None],
    series: Mapping[str, pl.Series],
    parser: CellParser,
    total_count: int,
) -> Column | None:
    """Return the first candidate that is a date column with many rows for each day."""
    for column in candidates:
        if isinstance(column, DateColumn):
            times = parse_times(column, cells := series[column.name], parser)
            days = times[np.isfinite(times)] // DAY_SECONDS
            max_day_count = min(total_count / MIN_ROW_COUNT, MAX_COVERED_DAY_COUNT)
            if len(days) >= 0.9 * len(cells) and 1 < len(np.unique(days)) <= max_day_count:
                return column
    return None


def parse_batch_labels(column: Column, cells: pl.Series, parser: CellParser) -> Array:
    """Return `Chunk.batch_labels`. A cell without a label takes that of the preceding row."""
    if isinstance(column, DateColumn):
        times = parse_times(column, cells, parser)
        days = pl.Series(np.where(np.isfinite(times), times // DAY_SECONDS, np.nan))
        labels = days.fill_nan(None).cast(pl.Int32).cast(pl.Date)
    else:
        labels = format_cells(cells).str.strip_chars().replace("", None)
    labels = labels.forward_fill().backward_fill()
    return np.full(len(labels), "") if labels.null_count() else labels.to_numpy()


def fit_date_column(name: str, cells: pl.Series, parser: CellParser) -> DateColumn | None:
    """Return the fitted column if `cells` are dates."""
    column = fit_column(name, infer_column_type(cells), cells, parser, len(cells), False)
    return column if isinstance(column, DateColumn) else None
