"""Parsing of the text of one cell as a number, a duration or a missing value."""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from oddbits.io.timestamps.layouts import has_timestamp_layout
from oddbits.io.units import SECONDS

MISSING_TOKENS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?"]
)
MISSING_TOKENS |= {"nil", "-", "--", "–", "—", ".", "\\n"}
MAX_VALUE_LENGTH = 64

_ELEMENT = r"[-+]?+(?:[\d.]++(?:e[-+]?\d++)?+|nan|inf(?:inity)?+|null|none)"
NUMBER_LIST = re.compile(rf"[\[(]\s*+{_ELEMENT}(?:[,\s]++{_ELEMENT})++[,\s]*+[\])]", re.IGNORECASE)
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
_TRAILING_POINT = re.compile(r"(?<=\d)\.0+$|(?<=[^.])\.$")

# Spreadsheets store a time of day as a timestamp on day 0, which is in 1899.
_CLOCK = re.compile(
    r"(?:1899-12-3[01][ T]|(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?(?P<hours>\d+):"
    r"(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])?"
)
_DURATION_TERM = re.compile(rf"(-?\d+(?:\.\d+)?) ?({'|'.join(SECONDS)})(?![a-z]) ?")
_DURATION = re.compile(f"(?:{_DURATION_TERM.pattern})+")
_ISO_DURATION = re.compile(r"(-?)P(-?\d+D)?(?:T([\d.HMS]+))?")
_DIGITS_TO_ONE = bytes.maketrans(b"023456789", b"1" * 9)


class CellType(IntEnum):
    MISSING = 0
    WORD = 1
    NUMBER = 2
    """A number, a duration or a vector."""
    DATE = 3

    def is_value(self) -> bool:
        return self >= CellType.NUMBER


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
    return ParsedNumber(values, unit) if values else None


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
    seconds = sum(float(n) * SECONDS[unit] for n, unit in _DURATION_TERM.findall(terms))
    return -seconds if sign else seconds


def is_value(text: str) -> bool:
    """Return whether `text` is a number, a date or a vector, which a column name seldom is."""
    return classify_cell(text).is_value()


def classify_cell(text: str) -> CellType:
    """Return the type that the notation of `text` shows, whatever its digits are."""
    if len(text := text.strip()) > MAX_VALUE_LENGTH:
        return CellType.NUMBER if NUMBER_LIST.fullmatch(text) else CellType.WORD
    return _classify_shape(text.encode(errors="replace").translate(_DIGITS_TO_ONE))


@lru_cache(1 << 12)
def _classify_shape(shape: bytes) -> CellType:
    if is_missing(text := shape.decode()):
        return CellType.MISSING
    if match := parse_number(text):
        if not match.unit.isalpha() or " " in text:  # 5 kg, but not 1st
            return CellType.DATE if " " in text and has_timestamp_layout(text) else CellType.NUMBER
    elif _CLOCK.fullmatch(text) or NUMBER_LIST.fullmatch(text):
        return CellType.NUMBER
    return CellType.DATE if has_timestamp_layout(text) else CellType.WORD
