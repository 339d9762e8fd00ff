"""The notations of timestamps, and the extraction of their calendar fields.

Texts that differ only in their digits share a layout, which is an affine map from the digits to
the fields. A regular expression runs once for each layout, and NumPy does the rest.
"""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array

HEADER_LENGTH = 100
"""The length of the longest timestamp, and of the part of a line that is searched for one."""

_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = rf"(?:{b'|'.join(_MONTHS).decode()})[a-z]*+\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|\d\d(?![\d:]))"
_DATE = rf"""\d{{4}} [-/.] \d\d? [-/.] \d\d?+ | \d\d? [-/.] \d\d? [-/.] (?:\d\d){{1,2}}+
    | \d{{8}} | \d{{6}} (?=\ \d{{6}}\b) | {_DAY} [-/.\ ]* {_MONTH} [-/,\ ]* {_YEAR}
    | \d{{4}} [-/\ ] {_MONTH} [-/\ ] \d\d? | {_MONTH} [-/\ ]+ {_DAY} (?: [-/,\ ]+ {_YEAR} )?
    | [IWEF]? \d\d -? \d\d (?=\ \d\d:\d\d:\d\d)"""
_PERIOD = rf"""\d{{4}} (?: [-/M] \d\d | [-\ ]? Q\d | -W\d\d | [-\ ] {_MONTH} )
    | (?: {_MONTH} | Q\d ) [-\ ] \d{{4}}"""
_TIMESTAMP = re.compile(
    rf"""\s* (?: (?:mon|tue|wed|thu|fri|sat|sun) [a-z]* ,? \ + )?
    (?: (?P<period> {_PERIOD} ) | (?P<date> {_DATE} )
        (?: (?: [T:,] | [-_] (?=\d\d?[:.]|\d{{6}}) | \ [-@] | ,?\ at )? \ * (?P<hour> \d\d?+ )
            (?: (?: [:.] | (?=\d\d) ) (?P<minute> \d\d?+ )
                (?: (?: [:.] | (?=\d\d) ) (?P<second> \d\d?+ )
                    (?: [.,:] (?P<fraction> \d+ ) )? )? )?
            (?: (?:\ |\xe2\x80\xaf)? (?P<half> [AP] ) \.?M\.? )?
            \ * (?P<utc> Z | UTC | GMT )?
            (?: (?P<sign> [-+] ) (?P<hours> \d\d? ) (?: :? (?P<minutes> \d\d ) )? )?
            (?: \ [A-Z]{{2,5}} )? (?: \ (?P<year> \d{{4}} ) )? )?
    ) (?: \ ? [(\[] [^()]+ [)\]] | / \d{{4}} - \d\d - \d\d \S* )? \s*""".encode(),
    re.VERBOSE | re.IGNORECASE,
)
"""Zone names are ignored, since they are ambiguous. So is the end of a period."""
LOG_TIMESTAMP = re.compile(
    rf"""\b (?: (?=\d|\w\d|\w\w\w\b) (?: {_DATE} ) (?: [-T_:] | ,?\ + | \ [-@]\  )
        (?: \d\d? [:.] \d\d? [:.] \d\d?+ | \d{{6}} )
        (?: [.,:] \d++ )? (?: \ [AP]M \b )? (?: Z | \ (?:UTC|GMT) )?
        (?: \ ? [-+] [01]\d (?: :? [0-5]\d )? \b | (?: \ [A-Z]{{2,3}}T )? \ (?:19|20)\d\d \b )?
      | (?: (?<![-.:=_/\w]) (?<!.{{11}}) | (?<=audit\() ) 1\d{{9}} \.? \d{{0,9}} \b )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
LOG_CLOCK = re.compile(r"[0-9](?:[:.][0-9][0-9]?:[0-9]|[0-9]{5}|[0-9]\.[0-9][0-9]\.[0-9][0-9])")
"""A fast test for where `LOG_TIMESTAMP` may match, at most `MAX_DATE_LENGTH` characters earlier."""
MAX_DATE_LENGTH = 18
_UNIX_TIME = re.compile(rb"\d{10}\.?(?P<fraction>\d*)")
_DIGITS = re.compile(rb"\d+")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

# The fields of a layout. The year, month and day follow, once for each date order if it matters.
_HOUR, _MINUTE, _SECOND, _MICROSECOND, _EPOCH, _OFFSET, _HALF, _FORM, DATES = range(9)
_FIELD_COUNT = DATES + 9
NO_OFFSET = 10**6


class Form(IntEnum):
    """How a date is written. The last two need a plausible year, since codes resemble them."""

    FULL = 0
    SHORT_YEAR = 1
    DIGITS = 2
    WEEK = 3


class _Layout(NamedTuple):
    """Maps the bytes at `indices` of a text to its fields."""

    indices: Array
    weights: Array
    constants: Array

    def apply(self, characters: Array) -> Array:
        return self.weights @ (characters.T - np.float64(ord("0"))) + self.constants


def extract_fields(texts: Sequence[str], default_year: int | None) -> Array:
    """Return the F×N fields of `texts`. They are zero for a text without a layout."""
    content = "\0".join([*texts, ""]).encode(errors="replace")
    shapes = content.translate(_DIGITS_TO_ZERO)
    if shapes.count(0) > len(texts):
        return extract_fields([text.replace("\0", "?") for text in texts], default_year)
    digits = np.frombuffer(content, np.uint8)
    shape = shapes[: shapes.find(0) + 1]
    if shape and len(shapes) == len(shape) * len(texts) and shapes == shape * len(texts):
        if layout := _get_layout(shape[:-1], default_year):
            return layout.apply(digits.reshape(len(texts), -1)[:, layout.indices])
        return np.zeros((DATES + 3, len(texts)))
    first_rows: dict[bytes, int] = {}
    groups = np.fromiter(map(first_rows.setdefault, shapes.split(b"\0")[:-1], count()), np.intp)
    row_groups = np.split(order := groups.argsort(), np.flatnonzero(np.diff(groups[order])) + 1)
    starts = np.append(0, np.flatnonzero(digits == 0) + 1)
    fields, field_count = np.zeros((_FIELD_COUNT, len(texts))), DATES + 3
    for shape, rows in zip(first_rows, row_groups, strict=False):
        if layout := _get_layout(shape, default_year):
            values = layout.apply(digits[starts[rows, None] + layout.indices])
            field_count = max(field_count, len(values))
            fields[: len(values), rows] = values
            if len(values) < _FIELD_COUNT:
                fields[DATES + 3 :, rows] = np.tile(values[DATES:], (2, 1))
    return fields[:field_count]


def has_timestamp_layout(text: str) -> bool:
    """Return whether `text` is written like a timestamp, whether or not its digits are valid."""
    return _get_layout(text.encode(errors="replace").translate(_DIGITS_TO_ZERO), None) is not None


def _get_layout(shape: bytes, default_year: int | None) -> _Layout | None:
    return _build_layout(shape, default_year) if len(shape) <= HEADER_LENGTH else None


@lru_cache(1 << 12)
def _build_layout(shape: bytes, default_year: int | None) -> _Layout | None:
    """Return the layout of `shape`, which is a timestamp whose digits are all 0."""
    one = np.eye(1, len(shape) + 1, len(shape))[0]  # The last weight is the constant term.

    def weigh(start: int, stop: int) -> Array:
        weights = 0 * one
        weights[start:stop] = 10.0 ** np.arange(stop - start)[::-1]
        return weights

    fields = np.zeros((DATES, len(one)))
    fields[_OFFSET] = NO_OFFSET * one
    if default_year and (match := _UNIX_TIME.fullmatch(shape)):
        fields[_EPOCH] = weigh(0, 10)
        dates = [1970 * one, one, one]
    elif (match := _TIMESTAMP.fullmatch(shape)) and (
        date := _weigh_date(match, weigh, one, default_year)
    ):
        fields[_FORM], dates = date[0] * one, date[1]
        for field, name in ((_HOUR, "hour"), (_MINUTE, "minute"), (_SECOND, "second")):
            fields[field] = weigh(*match.span(name))
        fields[_HALF] = b" ap".index((match["half"] or b" ").lower()) * one
        if match["utc"] or match["sign"]:
            seconds = 3600 * weigh(*match.span("hours")) + 60 * weigh(*match.span("minutes"))
            fields[_OFFSET] = -seconds if match["sign"] == b"-" else seconds
    else:
        return None
    start, stop = match.span("fraction")
    fields[_MICROSECOND] = weigh(start, stop := min(stop, start + 6)) * 10 ** (6 - stop + start)
    weights = np.vstack([fields, *dates])
    indices = np.flatnonzero(weights[:, :-1].any(axis=0))
    return _Layout(indices, weights[:, indices], weights[:, -1:])


def _weigh_date(
    match: re.Match[bytes], weigh: Callable[[int, int], Array], one: Array, default_year: int | None
) -> tuple[Form, list[Array]] | None:
    """Return the form of the date, and the weights of its year, month and day in each order."""
    start, stop = match.span("date" if match["date"] else "period")
    text = match.string[start:stop].lower()
    spans = [number.span() for number in _DIGITS.finditer(match.string, start, stop)]
    if match["date"] and len(text) < 6 and text[-4:].replace(b"-", b"").isdigit():
        # glog and logcat write only the month and the day.
        month_day = [weigh(spans[0][0], spans[0][0] + 2), weigh(stop - 2, stop)]
        return (Form.FULL, [default_year * one, *month_day]) if default_year else None
    if text.isdigit():
        spans = [(start, stop - 4), (stop - 4, stop - 2), (stop - 2, stop)]
    numbers, lengths = [weigh(*span) for span in spans], [high - low for low, high in spans]
    month = next((index * one for index, name in enumerate(_MONTHS, 1) if name in text), None)
    form = Form.FULL if 4 in lengths else Form.SHORT_YEAR
    if match["period"]:
        year, day = numbers.pop(lengths.index(4)), one
        if b"w" in text:
            return Form.WEEK, [year, one, numbers[0]]
        if month is None:
            month = 3 * numbers[0] - 2 * one if b"q" in text else numbers[0]
        return Form.DIGITS, [year, month, day]
    if month is not None:
        if len(numbers) == 2:
            year, day = numbers if lengths[0] == 4 else numbers[::-1]
        elif match["year"] or default_year:
            year = weigh(*match.span("year")) if match["year"] else (default_year or 0) * one
            form, day = Form.FULL, numbers[0]
        else:
            return None
        return form, [year, month, day]
    if text.isdigit() or lengths[0] == 4:
        return (Form.DIGITS if len(text) == 8 and text.isdigit() else form), numbers
    if b"." in text and form == Form.SHORT_YEAR and not match["minute"] and len(text) < 8:
        return None  # A version number, such as 1.2.10.
    first, second, last = numbers
    invalid = [0 * one] * 3
    month_first = invalid if b"." in text else [last, first, second]
    year_first = numbers if form == Form.SHORT_YEAR and lengths[0] == 2 else invalid
    return form, [last, second, first, *month_first, *year_first]
