"""The timestamp in the header of a log record."""

import calendar
import math
import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

import numpy as np

from oddbits.core.space import Array

HEADER_LENGTH = 100
"""The number of leading characters in which a timestamp is searched for."""
DEFAULT_YEAR = 2000
"""The year of a syslog timestamp, which has none. It is a leap year, so every date is valid."""
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
TIMESTAMP_PATTERN = re.compile(
    r"""\b (?:
        ( \d\d (?:\d\d)? [-/.] \d\d [-/.] \d\d (?:\d\d)? | \d{6} (?=\ \d{6}\b) | \d{8}
        | [A-Z][a-z]{2} \ \ ? \d\d? (?:,\ \d{4})? | \d\d? [-/\ ] [A-Z][a-z]{2} [-/\ ] \d{4} )
        [-T_:\ ] (\d\d) [:.]? (\d\d) [:.]? (\d\d) (?: [.,] (\d{1,9}) )?
        ( \ ? [-+] \d\d :? \d\d \b | \ (?:19|20)\d\d \b | \ [AP]M \b )?
      | (?<![-.:=_/\w]) (1\d{9}) \.? (\d{0,9}) \b
    )""",
    re.VERBOSE | re.ASCII,
)


def parse_timestamp(line: str, dates: str | None = None) -> float:
    """Return the first timestamp of `line` as Unix time in seconds, or NaN if it has none.

    A time without a UTC offset is taken as UTC. A date such as 03/04/2024 needs `dates`, which is
    `day-first` or `month-first`.

    >>> [parse_timestamp(text) for text in ("1970-01-02T01:00:00.5+01:00 up", "700102 000000 up")]
    [86400.5, 86400.0]
    """
    if not (match := TIMESTAMP_PATTERN.search(line, 0, HEADER_LENGTH)):
        return math.nan
    day, hour, minute, second, fraction, suffix, unix_time, unix_fraction = match.groups()
    if unix_time:
        return float(f"{unix_time}.{unix_fraction}") if match.start() <= 10 else math.nan
    seconds = float(f"{second}.{fraction}" if fraction else second)
    return _parse_minute(day, hour, minute, suffix, dates) + seconds


def to_datetimes(seconds: Iterable[float]) -> Array:
    """Convert Unix times to `datetime64[us]`, with NaT for NaN."""
    return (np.fromiter(seconds, float) * 1e6).round().astype("datetime64[us]")


@lru_cache(1 << 12)
def _parse_minute(day: str, hour: str, minute: str, suffix: str | None, dates: str | None) -> float:
    """`suffix` is the text after the time: a UTC offset, a year, AM or PM."""
    suffix, hours, minutes = (suffix or "").strip(), int(hour), int(minute)
    if hours > 23 or minutes > 59:
        return math.nan
    if suffix.endswith("M"):
        hours = hours % 12 + 12 * (suffix == "PM")
    elif suffix.startswith(("+", "-")):
        minutes -= int(f"{suffix[0]}1") * (60 * int(suffix[1:3]) + int(suffix[-2:]))
    try:
        start = _parse_date(day, int(suffix) if suffix.isdigit() else DEFAULT_YEAR, dates)
    except ValueError:
        return math.nan
    return calendar.timegm(start.timetuple()) + 3600.0 * hours + 60 * minutes


def _parse_date(text: str, default_year: int, dates: str | None) -> date:
    numbers = re.findall("[0-9]+", text)
    if name := re.search("[A-Za-z]+", text):
        year = int(numbers[1]) if len(numbers) > 1 else default_year
        return date(year, MONTHS.index(name[0].lower()) + 1, int(numbers[0]))
    if text.isdigit():
        numbers = [text[:-4], text[-4:-2], text[-2:]]
    year, month, day = map(int, numbers)
    if len(numbers[2]) == 4 or (dates and len(numbers[0]) == 2 and not text.isdigit()):
        if not dates and "." not in text:
            raise ValueError("the order of day and month is ambiguous")
        year, month, day = (day, year, month) if dates == "month-first" else (day, month, year)
    return date(year if year > 99 else 1970 + (year - 70) % 100, month, day)
