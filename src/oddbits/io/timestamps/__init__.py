"""Parsing of dates and timestamps, in the cells of a table and in the lines of a log."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.io.timestamps.layouts import (
    DATES,
    HEADER_LENGTH,
    LOG_CLOCK,
    LOG_TIMESTAMP,
    MAX_DATE_LENGTH,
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
    matrix = extract_fields(texts, default_year).astype(np.int64)
    # The arithmetic takes arrays or numbers alike, and numbers are much faster for one text.
    fields: Any = matrix[:, 0].tolist() if len(texts) == 1 else matrix
    hour, minute, second, microsecond, epoch, offset, half, form = fields[:DATES]
    hour = hour + (half > 0) * (12 * (half - 1) - 12 * (hour // 12))
    clock = (hour * 60 + minute) * 60 + second
    has_offset = (offset != NO_OFFSET) & (fields[DATES + 2] > 0)
    is_valid = (minute < 60) & (second <= 60) & (clock <= DAY_SECONDS)
    is_valid &= (offset == NO_OFFSET) | (abs(offset) < DAY_SECONDS)
    readings = []
    for start in range(DATES, len(fields), 3):
        days, is_date = _count_days(form, *fields[start : start + 3])
        seconds = days * DAY_SECONDS + clock + epoch + microsecond / 1e6
        readings.append(np.where(is_valid & is_date, seconds, np.nan))
    offsets = np.where(has_offset, offset, np.nan).reshape(-1)
    return Timestamps(np.array(readings).reshape(len(readings), -1), offsets)


def _count_days(form: Any, year: Any, month: Any, day: Any) -> tuple[Any, Any]:
    """Return the days since 1970 of dates of the given `Form`, and whether each is valid."""
    year = year + (form == Form.SHORT_YEAR.value) * (1900 + 100 * (year < 70))
    is_valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    is_valid &= (form < Form.DIGITS.value) | ((year >= 1800) & (year < 2200)) | (year >= 9900)
    index, month_starts = is_valid * (12 * year + month - 1), _get_month_starts()
    first_day, next_first_day = month_starts.take([index, index + 1])
    is_week = form == Form.WEEK.value  # January 4 is in week 1.
    days = first_day + day - 1 + is_week * (6 * day - 3 - (first_day + 6) % 7)
    return days, is_valid & (day <= next_first_day - first_day + 22 * is_week)


def find_timestamps(lines: Sequence[str]) -> list[str]:
    """Return the text of the first timestamp in the header of each log line, or ""."""
    matches = [LOG_TIMESTAMP.match(line, 0, HEADER_LENGTH) or _search_line(line) for line in lines]
    return [match[0] if match else "" for match in matches]


def _search_line(line: str) -> re.Match[str] | None:
    clock = LOG_CLOCK.search(line, 0, HEADER_LENGTH)
    return clock and LOG_TIMESTAMP.search(line, clock.start() - MAX_DATE_LENGTH, HEADER_LENGTH)


def parse_line_times(lines: Sequence[str], order: str | None = None) -> Array:
    """Return the first timestamp of each log line as Unix time in seconds, or NaN.

    A time without an offset is taken as UTC. Without `order`, 24/03/04 has its year first, as
    loggers write it, and 03/04/2024 is NaN.

    >>> parse_line_times(["1970-01-02T01:00:00.5+01 up", "700102 000000 up", "up"]).tolist()
    [86400.5, 86400.0, nan]
    """
    return parse_log_timestamps(find_timestamps(lines), order)


def parse_log_timestamps(texts: Sequence[str], order: str | None = None) -> Array:
    """Like `parse_line_times`, for texts that are each one timestamp."""
    timestamps = parse_timestamps(texts, DEFAULT_YEAR)
    local_times = timestamps.get_local_times(order or "year-first")
    return np.where(np.isnan(timestamps.offsets), local_times, local_times - timestamps.offsets)


def to_datetimes(seconds: Iterable[float]) -> Array:
    """Convert Unix times to `datetime64[us]`, with NaT for NaN."""
    seconds = seconds if isinstance(seconds, np.ndarray) else np.fromiter(seconds, float)
    return (seconds * 1e6).round().astype("datetime64[us]")


@cache
def _get_month_starts() -> Array:
    """Return the first day of each month from year 0, in days since 1970."""
    return np.arange(-1970 * 12, 8030 * 12 + 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
