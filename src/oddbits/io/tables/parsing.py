"""Parsing of the text of one cell as a number, a duration, a timestamp or a missing value."""

__lazy_modules__ = ["dateutil.parser"]

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from dateutil.parser import parse

MISSING_TOKENS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?"]
)
MISSING_TOKENS |= {"nil", "-", "--", "–", "—", ".", "\\n"}
MAX_VALUE_LENGTH = 64

_ELEMENT = r"[-+]?+(?:[\d.]++(?:e[-+]?\d++)?+|nan|inf(?:inity)?+|null|none)"
NUMBER_LIST = re.compile(rf"[\[(] *+{_ELEMENT}(?:[, ]++{_ELEMENT})++[, ]*+[\])]", re.IGNORECASE)
_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.I | re.A)
_NUMBER = re.compile(
    r"(?P<bracket>\()?(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<inner>-?)"
    r"(?P<digits>[\d.,' ]*\d[.,]?)(?P<power>e[-+]?\d+)?(?P<after>-?) ?"
    r"(?P<unit>(?:[^\W\d_]|[$€£¥₹%°])(?:[^\W_]|[/°]){0,6})?(?(bracket)\))",
    re.I,
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d\d)*([, ']\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?"),
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)"
    rf"|\d{{8}}T\d{{4}}|(?:(?:19|20)\d\d-[01]\d|{_MONTH} \d{{4}})$"
    r"|(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(\d{4}|(?<!\.)\d\d)(?!\d)"
    rf"|([a-z]+,? )?(\d\d?[- /.]+{_MONTH}|{_MONTH} \d\d?(st|nd|rd|th)?)"
    r"[- /,]+(\d\d){1,2}(?![\d:])",
    re.I,
)
_TRAILING_POINT = re.compile(r"(?<=\d)\.0+$|(?<=[^.])\.$")
_DEFAULT_DATE = datetime(2000, 1, 1)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_WEEK = re.compile(r"\d{4}-W\d\d")
GMT_PREFIX = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")
"""Matches in `GMT+0200`, which dateutil reads with the opposite, POSIX sign."""
_DATE_SUFFIX = re.compile(r" \([^()]+\)$|/\d{4}-\d\d-\d\d$")
"""A zone name as JavaScript appends it, or the last day of a period."""

# Spreadsheets store a time of day as a timestamp on day 0, which is in 1899.
_CLOCK = re.compile(
    r"(?:1899-12-3[01][ T]|(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?(?P<hours>\d+):"
    r"(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])?"
)
_UNIT_SECONDS = {
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **{"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
}
_DURATION_TERM = re.compile(rf"(-?\d+(?:\.\d+)?) ?({'|'.join(_UNIT_SECONDS)})(?![a-z]) ?")
_DURATION = re.compile(f"(?:{_DURATION_TERM.pattern})+")
_ISO_DURATION = re.compile(r"(-?)P(-?\d+D)?(?:T([\d.HMS]+))?")


class ParsedNumber(NamedTuple):
    values: dict[str, float]
    """The value for each decimal separator that is valid for the text."""
    unit: str = ""


def format_cell(cell: Any) -> str:
    """Return a cell of any type as text. 3, 3.0 and "3" give the same text.

    >>> format_cell(3.0), format_cell(True), format_cell(float("nan")), format_cell(" a ")
    ('3', 'true', '', 'a')
    """
    if isinstance(cell, str):  # JSON allows lone surrogates, which UTF-8 cannot encode.
        return (cell if cell.isascii() else cell.encode(errors="backslashreplace").decode()).strip()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    if isinstance(cell, np.ndarray | np.generic) and cell.dtype.kind in "mM":
        return format_cell(cell.astype(f"{cell.dtype.kind}8[us]").tolist())
    if isinstance(cell, np.ndarray):
        return format_cell(cell.tolist())
    if type(cell).__name__ in ("NoneType", "NAType", "NaTType") or (
        isinstance(cell, Real) and cell != cell
    ):
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell).removesuffix(".0")


def normalize_text(text: str) -> str:
    """Normalize the Unicode form, letter case, whitespace and trailing point of `text`.

    A list is normalized to its elements, whether it is written as in Python, NumPy or JSON.

    >>> normalize_text(" New York. "), normalize_text("7.0")
    ('new york', '7')
    >>> normalize_text("['a', 'b']"), normalize_text("[1. 2.]")
    ('[a b]', '[1 2]')
    """
    normalized = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if normalized[:1] == "[" and normalized[-1] == "]":
        elements = map(normalize_text, re.findall(r"""[^][\s,'"]+""", normalized))
        return f"[{' '.join('null' if is_missing(item) else item for item in elements)}]"
    return _TRAILING_POINT.sub("", normalized) if "." in normalized else normalized


def is_missing(text: str) -> bool:
    """Return whether `text` is a standard token for a missing value."""
    return text.strip().lower() in MISSING_TOKENS


def parse_number(text: str) -> ParsedNumber | None:
    """Parse a number with separators, a sign and a unit. Return None if `text` is not one.

    >>> parse_number("(1.234,5 kg)")
    ParsedNumber(values={',': -1234.5}, unit='kg')
    >>> parse_number("1,234").values
    {'.': 1234.0, ',': 1.234}
    """
    if len(text.strip()) > MAX_VALUE_LENGTH:
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'").strip()
    if _PLAIN.fullmatch(text) and (text[-4:-3] != "." or not text[-3:].isdecimal()):
        return ParsedNumber({".": float(text)})
    if not (match := _NUMBER.fullmatch(text)):
        return None
    negative = match["bracket"] or "-" in (match["sign"], match["inner"], match["after"])
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            values[mark] = float(digits + (match["power"] or "")) * (-1 if negative else 1)
    unit = match["currency"] + (match["unit"] or "")
    return ParsedNumber(values, unit.casefold()) if values else None


def parse_duration(text: str) -> float | None:
    """Return the seconds of a duration or since midnight, or None if `text` is neither.

    >>> [parse_duration(text) for text in ("1:30", "1:30 PM", "1 days 00:00:01", "PT90S", "1m 5s")]
    [5400.0, 48600.0, 86401.0, 90.0, 65.0]
    """
    if len(text) > MAX_VALUE_LENGTH:
        return None
    if match := _CLOCK.fullmatch(text):
        hours = int(match["hours"])
        if match["half"]:
            hours = hours % 12 + 12 * (match["half"].lower() == "pm")
        minutes = (int(match["days"] or 0) * 24 + hours) * 60 + int(match["minutes"])
        seconds = minutes * 60 + float((match["seconds"] or "0").replace(",", "."))
        return -seconds if match["sign"] else seconds
    sign, terms = ("-", text[1:]) if text.startswith("-") else ("", text)
    if match := _ISO_DURATION.fullmatch(text):
        sign, terms = match[1], ((match[2] or "") + (match[3] or "")).lower()
    if not _DURATION.fullmatch(terms):
        return None
    seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_TERM.findall(terms))
    return -seconds if sign else seconds


def parse_timestamps(text: str) -> dict[str, datetime]:
    """Return the timestamp for each valid order of day and month. A period gives its start.

    >>> parse_timestamps("13/01/1970")
    {'day-first': datetime.datetime(1970, 1, 13, 0, 0)}
    """
    if len(text := text.strip()) > 2 * MAX_VALUE_LENGTH:
        return {}
    text = _DATE_SUFFIX.sub("", text)
    if match := _QUARTER.fullmatch(text):
        text = f"{match[1]}-{3 * int(match[2]) - 2:02}-01"
    elif _WEEK.fullmatch(text):
        with suppress(ValueError):
            text = str(date.fromisoformat(text))
    if len(text) > MAX_VALUE_LENGTH or not (match := _DATE.match(text)):
        return {}
    if not match["first"]:
        orders = ["year-first"]
    elif match["mark"] == "." or int(match["first"]) > 12:
        orders = ["day-first"]
    else:
        orders = ["month-first"] + ["day-first"] * (int(match["second"]) <= 12)
    try:
        return {order: _parse_timestamp(text, order == "day-first") for order in orders}
    except ValueError, OverflowError:
        return {}


def _parse_timestamp(text: str, day_first: bool) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # Zone names are dropped: their meaning would depend on the machine.
    timestamp = parse(
        GMT_PREFIX.sub(" ", text),
        default=_DEFAULT_DATE,
        dayfirst=day_first,
        tzinfos=lambda _, offset: offset,
    )
    timestamp.utcoffset()  # Raises ValueError for an offset of 24 hours or more.
    return timestamp


def is_value(text: str) -> bool:
    """Return whether `text` is a number, a date or a vector, which a column name seldom is."""
    if text.startswith("[") and NUMBER_LIST.fullmatch(text.rstrip()):
        return True
    if match := parse_number(text):
        return not match.unit.isalpha() or " " in text.strip()  # 5 kg, but not 1st
    return bool(_DATE.match(text.strip()))
