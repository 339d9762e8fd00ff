"""Detection of the column that orders a table in time, and of the columns that restate it."""

__lazy_modules__ = ["polars"]

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import format_cell
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import Column, DateColumn
from oddbits.kinds.table.identifiers import split_name

DAY_SECONDS = 86_400
MIN_TIME_COUNT = 4
MIN_ORDERED_FRACTION = 0.9
MIN_DAY_COVERAGE = 0.9
MAX_COVERED_DAY_COUNT = 3_660
CALENDAR_WORDS = frozenset(
    ["year", "yr", "yyyy", "season", "quarter", "qtr", "month", "mnth", "mon", "week", "wk"]
)


def parse_times(column: Column, cells: pl.Series, parser: CellParser) -> Array:
    """Parse a time column. A missing or placeholder time is NaN, and an invalid one is +inf."""
    times = column.parse_cells(cells, parser)
    if isinstance(column, DateColumn):
        codes = column.compute_features(times)[0]
        return np.where(codes == 0, times, np.where(np.isinf(codes), np.inf, np.nan))
    return np.where(np.isinf(times), np.inf, times)


def validate_times(name: str, times: Array, cells: pl.Series) -> None:
    """Raise `OddbitsError` unless the parsed values of the `--time` column can order the rows."""
    if len(invalid_rows := np.flatnonzero(np.isinf(times))):
        text = truncate_text(format_cell(cells[int(invalid_rows[0])]))
        raise OddbitsError(
            f"--time needs dates or numbers, but {name} has {len(invalid_rows):,} other values, "
            f"such as {text!r}"
        )
    if np.isnan(times).mean() > 0.5:
        raise OddbitsError(f"--time needs dates or numbers, but most cells of {name} are missing")
    if np.nanmin(times) == np.nanmax(times):
        raise OddbitsError(f"--time cannot order the rows, because {name} has only one value")


def is_timeline(times: Array) -> bool:
    """Return whether dates in seconds record when the rows were observed, unlike birth dates.

    They do if they are sorted, as a whole or within blocks, or cover nearly every day of a span.

    >>> days = np.random.default_rng(0).permutation(20_000)[:200] * float(DAY_SECONDS)
    >>> is_timeline(days), is_timeline(np.sort(days))
    (False, True)
    """
    valid_times = times[np.isfinite(times)]
    if len(valid_times) < 0.9 * len(times) or len(np.unique(valid_times)) < MIN_TIME_COUNT:
        return False
    directions = np.sign(steps := np.diff(valid_times))[steps != 0]
    if abs(directions.mean()) >= 2 * MIN_ORDERED_FRACTION - 1:
        return True
    days = np.unique(valid_times // DAY_SECONDS)
    span = days[-1] - days[0] + 1
    return bool(
        MIN_TIME_COUNT <= span <= MAX_COVERED_DAY_COUNT and len(days) >= MIN_DAY_COVERAGE * span
    )


def fill_missing_times(times: Array) -> Array:
    """Interpolate each missing or invalid time from the adjacent rows."""
    rows, is_valid = np.arange(len(times)), np.isfinite(times)
    return np.interp(rows, rows[is_valid], times[is_valid])


class Calendar:
    """The calendar fields of N local times that take new values in the future."""

    def __init__(self, times: Array) -> None:
        self._order = np.argsort(times, kind="stable")
        self._times = times[self._order]
        dates = pl.Series((self._times * 1e3).astype("datetime64[ms]")).dt
        self._day_count = int(np.ptp(times) // DAY_SECONDS) + 1
        year, month, day = (
            field.to_numpy() for field in (dates.year(), dates.month(), dates.day())
        )
        year_month = 100.0 * year + month
        self._periods = [
            year,
            dates.quarter().to_numpy(),
            month,
            year_month,
            dates.week().to_numpy(),
        ]
        self._counters = [day, dates.ordinal_day().to_numpy(), 100 * year_month + day]
        self._counters += [12.0 * year + month, self._times // DAY_SECONDS]
        if self._day_count < 28:
            self._periods.append(weekday := dates.weekday().to_numpy())
            self._counters += [weekday % 7]
        if self._day_count < 4:
            self._counters += [dates.hour().to_numpy()]

    def is_restated_by(self, name: str, values: Array, is_categorical: bool) -> bool:
        """Return whether a column's N values are a calendar field, in any numbering or spelling."""
        values = values[self._order]
        is_change = values[1:] != values[:-1]
        if not np.isfinite(values).all() or (is_change & (np.diff(self._times) == 0)).any():
            return False
        # A field that is constant in training, or a season, can be recognized only by its name.
        if not CALENDAR_WORDS.isdisjoint(split_name(name)[-1:]):
            return bool(is_change.sum() <= self._day_count // 7 + 1)
        if not is_change.any():
            return bool((values == self._periods[0]).all())
        if is_categorical:
            return any(_has_same_partition(values, field) for field in self._periods)
        return any(np.ptp(values - field) == 0 for field in (*self._periods, *self._counters))


def _has_same_partition(first: Array, second: Array) -> bool:
    pair_count = len(np.unique(first + 1j * second))
    return pair_count == len(np.unique(first)) == len(np.unique(second))
