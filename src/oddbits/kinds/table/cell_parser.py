"""Parsing of numbers and dates in the formats of one table."""

__lazy_modules__ = ["polars"]

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.io.tables.parsing import ParsedNumber, parse_number, parse_timestamps

type ChunkReader = Callable[[], Iterable[Mapping[str, pl.Series]]]
"""Reads a table from its start, as chunks of columns by name."""


def _build_decimal_pattern(mark: str, other: str) -> str:
    """Return a pattern for the numbers in which `mark` cannot be the thousands separator."""
    not_three_after = rf"[{mark}](?:\d{{1,2}}|\d{{4,}})(?:[^\d.,][^.,]*)?"
    no_group_before = rf"(?:\b0|\d{{4}}|[{other}]\d{{3}})[{mark}]\d+[^.,]*"
    return rf"^[^{mark}]*(?:{not_three_after}|{no_group_before})$|[{other}]\d{{3}}[{other}]"


# A pattern for the cells that are valid in only one format, and one for the ambiguous cells.
AMBIGUOUS = "ambiguous"
DECIMAL_PATTERNS = {
    ".": _build_decimal_pattern(".", ","),
    ",": _build_decimal_pattern(",", "."),
    AMBIGUOUS: r"\d,\d|\.\d{3}\.",
}
DATE_ORDER_PATTERNS = {
    "day-first": r"^\s*(?:1[3-9]|[23]\d)[-/]\d\d?[-/]\d",
    "month-first": r"^\s*\d\d?[-/](?:1[3-9]|[23]\d)[-/]\d",
    AMBIGUOUS: r"^\s*\d\d?[-/]\d\d?[-/]\d",
}
_POINT_GROUPED = r"^\D*[1-9]\d{0,2}(?:\.\d{3})+(?:[^\d.,][^.,]*)?$"
_TIME_FORMATS = ("", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M")
_UTC_OFFSET = re.compile(r"(?:Z|[+-]\d\d(?::?\d\d)?)$")
_YEAR_1000 = -3.1e10


@dataclass(frozen=True)
class FormatVote:
    """Infers a format from the cells of `columns`, reading chunks only until one is decisive."""

    patterns: dict[str, str]
    read_chunks: ChunkReader
    columns: Collection[str]
    training_format: str | None = None
    """The format of the training data."""

    @cached_property
    def _votes(self) -> dict[str | None, Counter[str]]:
        """The match counts by column, and under None for the whole table."""
        votes: dict[str | None, Counter[str]] = defaultdict(Counter)
        for chunk in self.read_chunks():
            candidates = {
                name: cells
                for name, cells in chunk.items()
                if name in self.columns and cells.dtype == pl.String
            }
            if candidates and (self.training_format or self._has_ambiguous_cell(candidates)):
                for name, cells in candidates.items():
                    counts = {
                        key: int(cells.str.contains(pattern).sum())
                        for key, pattern in self.patterns.items()
                    }
                    votes[name].update(counts)
                    votes[None].update(counts)
            if not votes[None].total() == votes[None][AMBIGUOUS] > 0:
                break
        return votes

    def _has_ambiguous_cell(self, columns: Mapping[str, pl.Series]) -> bool:
        return pl.concat(columns.values()).str.contains(self.patterns[AMBIGUOUS]).any()

    def get_format(self, column: str | None = None) -> str | None:
        """Return the format of 90% of the decisive cells in `column`, or else in the table."""
        for votes in (self._votes[column], self._votes[None]):
            decisive_counts = {
                key: count for key, count in votes.items() if key != AMBIGUOUS and count
            }
            for key, count in decisive_counts.items():
                if count >= 0.9 * sum(decisive_counts.values()):
                    return key
        return None


@dataclass(frozen=True)
class CellParser:
    """Parses the cells of one table.

    An ambiguous cell, such as 1,234 or 01/02/2024, follows the read option, or else the other
    cells of the table, or else the training data. If none decides, `OddbitsError` is raised.
    """

    source_name: str
    options: ReadOptions
    decimal_vote: FormatVote
    date_order_vote: FormatVote
    default_decimal: str | None = None
    """The `decimal` option that was given at fit."""
    separator: str | None = None
    """The field separator, if the table is a delimited text file."""
    is_spreadsheet: bool = False
    scales: dict[tuple[str, str], float] = field(default_factory=dict)
    """The unit conversions that numeric columns chose for this table, by column and unit."""

    def read_first_chunk(self, column: str) -> pl.Series:
        return next(iter(self.decimal_vote.read_chunks()))[column]

    def get_decimal(self, column: str | None = None) -> str | None:
        """Return the decimal separator that the options or the cells of this table determine."""
        return self.options.decimal or self.decimal_vote.get_format(column) or self.default_decimal

    def get_date_order(self, column: str | None = None) -> str | None:
        vote = self.date_order_vote
        return self.options.dates or vote.get_format(column) or vote.training_format

    def parse_number(self, text: str, column: str) -> tuple[float, str]:
        """Return the value and the unit. The value is +inf if `text` is not a number."""
        if (parsed := parse_number(text)) is None:
            return math.inf, ""
        if len(set(parsed.values.values())) == 1:
            return next(iter(parsed.values.values())), parsed.unit
        mark = self.get_decimal(column)
        if mark is None and "," in text:
            mark = self.decimal_vote.training_format
        elif mark is None and not self._may_use_decimal_commas:
            mark = "."
        if mark is None:
            raise self._build_ambiguity_error(text, parsed, column)
        return parsed.values[mark], parsed.unit

    def parse_plain_numbers(self, cells: pl.Series, column: str) -> pl.Series:
        """Return `parse_number` of the cells that Polars can parse, else null."""
        mark = self.get_decimal(column)
        if mark == "," or (mark is None and self._may_use_decimal_commas):
            cells = cells.str.replace(".", "?", literal=True)
            cells = cells.str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            return cells.str.strip_chars().cast(pl.Float64, strict=False)
        return numbers

    def validate_points(self, cells: pl.Series, column: str) -> None:
        """Raise `OddbitsError` if the points in a column of text may separate thousands.

        That is so if each point is followed by three digits, no cell of the table has a definite
        decimal point, and either the field separator is a semicolon or the writer omits trailing
        zeros from 850 but not from 5.000.
        """
        has_point = cells.str.contains(".", literal=True)
        if not has_point.any() or self.get_decimal(column):
            return
        dotted = cells.filter(has_point)
        if not all(part.str.contains(_POINT_GROUPED).all() for part in (dotted[:50], dotted)):
            return
        padded = dotted.filter(dotted.str.contains(r"0\D*$"))
        has_integers = cells.filter(~has_point).str.contains(r"^\D*[1-9]\d{0,2}\D*$").any()
        is_mixed = has_integers and len(padded) > 0 and len(dotted) > max(2, len(cells) / 50)
        if (self.separator == ";" or is_mixed) and self._point_vote.get_format(column) != ".":
            text = (padded if len(padded) else dotted)[0].strip()
            if (parsed := parse_number(text)) and len(parsed.values) > 1:
                raise self._build_ambiguity_error(text, parsed, column)

    def parse_timestamp(self, text: str, column: str) -> datetime | None:
        """Return the timestamp, or None if `text` is not one."""
        timestamps = parse_timestamps(text)
        if len(set(timestamps.values())) < 2:
            return next(iter(timestamps.values()), None)
        if (date_order := self.get_date_order(column)) is None:
            raise OddbitsError(
                f"{self.source_name}: {text} in {column} may have its day or its month first; "
                "use --dates day-first or --dates month-first"
            )
        return timestamps[date_order]

    def parse_plain_timestamps(self, cells: pl.Series, column: str) -> tuple[Array, Array]:
        """Parse the cells that are formatted like the middle one.

        Returns:
            The local times in seconds since 1970, with NaN for the other cells; and the UTC
            offsets in seconds, with NaN for the cells that have none.
        """
        cells, offsets = cells.str.strip_chars(), np.full(len(cells), np.nan)
        middle = (len(cells) - cells.null_count()) // 2
        example = cells.drop_nulls().slice(middle, 1)
        if len(example) and ":" in example[0] and (suffix := _UTC_OFFSET.search(example[0])):
            offsets = map_distinct(cells.str.tail(len(suffix[0])), _parse_utc_offset)
            cells = cells.str.head(-len(suffix[0])).set(pl.Series(np.isnan(offsets)), None)
            example = example.str.head(-len(suffix[0]))
        date_formats = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y"]
        is_ambiguous = example.str.contains(DATE_ORDER_PATTERNS[AMBIGUOUS]).any()
        if is_ambiguous and (date_order := self.get_date_order(column)):
            date_formats = ["%d/%m/%Y" if date_order == "day-first" else "%m/%d/%Y"]
        for timestamp_format in (date + time for date in date_formats for time in _TIME_FORMATS):
            if not _parse_seconds(example, timestamp_format).null_count():
                return _parse_seconds(cells, timestamp_format).to_numpy(), offsets
        return np.full(len(cells), np.nan), offsets

    @property
    def _may_use_decimal_commas(self) -> bool:
        """Whether this is a text file like a training table that had decimal commas."""
        return self.separator is not None and self.decimal_vote.training_format == ","

    @cached_property
    def _point_vote(self) -> FormatVote:
        """The vote of `decimal_vote`, counted even if no cell has a comma."""
        return replace(self.decimal_vote, patterns=DECIMAL_PATTERNS | {AMBIGUOUS: r"\d\.\d"})

    def _build_ambiguity_error(self, text: str, parsed: ParsedNumber, column: str) -> OddbitsError:
        return OddbitsError(
            f"{self.source_name}: {text} in {column} may be {parsed.values['.']:g} or "
            f"{parsed.values[',']:g}; name the decimal mark with --decimal . or --decimal ,"
        )


def _parse_utc_offset(text: str | None) -> float:
    if not text or not _UTC_OFFSET.fullmatch(text):
        return math.nan
    digits = text[1:].replace(":", "").ljust(4, "0")
    return (int(digits[:2]) * 3600 + int(digits[2:]) * 60) * (-1 if text[0] == "-" else 1)


def _parse_seconds(cells: pl.Series, timestamp_format: str) -> pl.Series:
    seconds = (
        cells.str.to_datetime(timestamp_format, time_unit="us", strict=False).to_physical() / 1e6
    )
    return seconds.set(seconds < _YEAR_1000, None)  # %Y also takes two digits


def map_distinct(cells: pl.Series, parse: Callable[[Any], float]) -> Array:
    """Return `parse` of each cell, calling it once for each distinct cell."""
    distinct = cells.unique()
    values = pl.Series([parse(cell) for cell in distinct], dtype=pl.Float64)
    return cells.replace_strict(distinct, values).to_numpy() if len(cells) else np.zeros(0)


def fill_unparsed(values: Array, cells: pl.Series, parse: Callable[[Any], float]) -> Array:
    """Return `values`, with `parse` applied where it is NaN although the cell is not null."""
    is_unparsed = np.isnan(values)
    if np.count_nonzero(is_unparsed) == cells.null_count():
        return values
    values = values.copy()
    values[is_unparsed] = map_distinct(cells.filter(is_unparsed), parse)
    return values
