"""Parsing of dates and timestamps, in the cells of a table and in the lines of a log."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.io.timestamps.layouts import (
    DATES,
    HEADER_LENGTH,
    LOG_TIMESTAMP,
    NO_OFFSET,
    Form,
    extract_fields,
)

DATE_ORDERS = ("day-first", "month-first", "year-first")
DAY_SECONDS = 86_400
DEFAULT_YEAR = 2000
"""The year of a syslog timestamp, which has none. It is a leap year, so every date is valid."""


class Timestamps(NamedTuple):
    """The readings of N texts, in seconds."""

    readings: Array
    """3×N local times since 1970, one row for each of `DATE_ORDERS`, with NaN where invalid.
    There is only one row if the order matters to no text."""
    offsets: Array
    """N offsets from UTC, with NaN where a text has none."""

    def get_local_times(self, order: str | None) -> Array:
        """Return the reading in `order`, or else the only valid one. Others are NaN."""
        if len(self.readings) == 1:
            return self.readings[0]
        day_first, month_first, year_first = self.readings
        times = np.fmax(day_first, month_first)
        times = np.where(np.isnan(times), year_first, times)
        times[np.abs(day_first - month_first) > 0] = np.nan
        if order is None:
            return np.where(np.abs(times - year_first) > 0, np.nan, times)
        preferred = self.readings[DATE_ORDERS.index(order)]
        return np.where(np.isnan(preferred), times, preferred)

    def get_validity(self) -> Array:
        """Return whether each text is a timestamp in any order."""
        return ~np.isnan(self.readings).all(axis=0)


def parse_timestamps(texts: Sequence[str], default_year: int | None = None) -> Timestamps:
    """Parse texts that are each one timestamp. A period, such as 2024Q1, gives its start.

    `default_year` is for logs. It admits dates without a year, and Unix times.

    >>> parse_timestamps(["1970-01-02 01:00+01:00", "2 Jan 1970"])
    Timestamps(readings=array([[90000., 86400.]]), offsets=array([3600.,   nan]))
    """
    fields = extract_fields(texts, default_year)
    hour, minute, second, microsecond, epoch, offset, half, form = fields[:DATES]
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    clock = (hour * 60 + minute) * 60 + second
    year, month, day = fields[DATES::3], fields[DATES + 1 :: 3], fields[DATES + 2 :: 3]
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (minute < 60) & (second <= 60)
    is_valid &= (clock <= DAY_SECONDS) & ((np.abs(offset) < DAY_SECONDS) | (offset == NO_OFFSET))
    if has_forms := form.any():
        year = np.where(form == Form.SHORT_YEAR, 1970 + (year - 70) % 100, year)
        is_valid &= (form < Form.DIGITS) | ((year >= 1800) & (year < 2200)) | (year >= 9900)
    index = (np.where(is_valid, 12 * year + month, 1) - 1).astype(np.intp)
    days = (month_starts := _get_month_starts())[index] + day - 1
    is_valid &= (days < month_starts[index + 1]) & (year >= 1)
    if has_forms and (is_week := form == Form.WEEK).any():  # January 4 is in week 1.
        mondays = days - day + 4 - (days - day + 7) % 7 + 7 * (day - 1)
        days = np.where(is_week, mondays, days)
        is_valid |= is_week & (index > 0) & (day <= 53)
    readings = np.where(is_valid, days * DAY_SECONDS + clock + epoch + microsecond / 1e6, np.nan)
    return Timestamps(readings, np.where((offset == NO_OFFSET) | (day[0] == 0), np.nan, offset))


def find_timestamps(lines: Iterable[str]) -> list[str]:
    """Return the text of the first timestamp in the header of each log line, or ""."""
    matches = map(LOG_TIMESTAMP.search, lines, repeat(0), repeat(HEADER_LENGTH))
    return [match[0] if match else "" for match in matches]


def parse_line_times(lines: Iterable[str], order: str | None = None) -> Array:
    """Return the first timestamp of each log line as Unix time in seconds, or NaN.

    A time without an offset is taken as UTC. Without `order`, 24/03/04 has its year first, as
    loggers write it, and 03/04/2024 is NaN.

    >>> parse_line_times(["1970-01-02T01:00:00.5+01 up", "700102 000000 up", "up"]).tolist()
    [86400.5, 86400.0, nan]
    """
    timestamps = parse_timestamps(find_timestamps(lines), DEFAULT_YEAR)
    offsets = np.where(np.isnan(timestamps.offsets), 0, timestamps.offsets)
    return timestamps.get_local_times(order or "year-first") - offsets


def to_datetimes(seconds: Iterable[float]) -> Array:
    """Convert Unix times to `datetime64[us]`, with NaT for NaN."""
    seconds = seconds if isinstance(seconds, np.ndarray) else np.fromiter(seconds, float)
    return (seconds * 1e6).round().astype("datetime64[us]")


@cache
def _get_month_starts() -> Array:
    """Return the first day of each month from year 0, in days since 1970."""
    return np.arange(-1970 * 12, 8030 * 12 + 1).astype("M8[M]").astype("M8[D]").astype(np.float64)
