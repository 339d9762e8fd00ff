"""Parsing of numbers and dates in the formats of one table."""

__lazy_modules__ = ["polars"]

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.io.tables.parsing import ParsedNumber, parse_number
from oddbits.io.timestamps import DATE_ORDERS, parse_timestamps
from oddbits.io.timestamps.order import infer_date_order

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
_YEAR_MAY_BE_LAST = r"^\s*(?:\pL+,? +)?\d\d?[-/.]\d\d?[-/.]\d"
MAX_CACHED_TEXT_COUNT = 20_000
_POINT_GROUPED = r"^\D*[1-9]\d{0,2}(?:\.\d{3})+(?:[^\d.,][^.,]*)?$"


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
class DateOrderVote:
    """Infers the date order of `columns`, reading chunks only until one is decisive."""

    read_chunks: ChunkReader
    columns: Collection[str]
    training_format: str | None = None

    @cached_property
    def _orders(self) -> dict[str, str | None]:
        orders: dict[str, str | None] = {}
        for chunk in self.read_chunks():
            orders = {
                name: infer_date_order(cells.drop_nulls().to_list(), self.training_format)
                for name, cells in chunk.items()
                if name in self.columns and cells.dtype == pl.String
                if cells.str.contains(_YEAR_MAY_BE_LAST).any()
            }
            if not orders or any(orders.values()):
                break
        return orders

    def get_format(self, column: str | None = None) -> str | None:
        """Return the order of `column`, or else the one on which the table's columns agree."""
        orders = set(filter(None, self._orders.values()))
        return self._orders.get(column or "") or (orders.pop() if len(orders) == 1 else None)


@dataclass(frozen=True)
class CellParser:
    """Parses the cells of one table.

    An ambiguous cell, such as 1,234 or 01/02/2024, follows the read option, or else the other
    cells of the table, or else the training data. If none decides, `OddbitsError` is raised.
    """

    source_name: str
    options: ReadOptions
    decimal_vote: FormatVote
    date_order_vote: DateOrderVote
    default_decimal: str | None = None
    """The `decimal` option that was given at fit."""
    separator: str | None = None
    """The field separator, if the table is a delimited text file."""
    is_spreadsheet: bool = False
    scales: dict[tuple[str, str], float] = field(default_factory=dict)
    """The unit conversions that numeric columns chose for this table, by column and unit."""
    parsed_texts: dict[object, dict[str | None, float]] = field(default_factory=dict)
    """For each column object, the values of the texts that earlier chunks parsed in Python."""

    def fill_unparsed(
        self, values: Array, cells: pl.Series, column: object, parse: Callable[[Any], float]
    ) -> Array:
        """Return `values`, with `parse` applied where it is NaN although the text is not null."""
        is_unparsed = np.isnan(values)
        if np.count_nonzero(is_unparsed) == cells.null_count():
            return values
        parsed, cells = self.parsed_texts.setdefault(column, {}), cells.filter(is_unparsed)
        if len(parsed) > MAX_CACHED_TEXT_COUNT:
            parsed.clear()
        texts = (distinct := cells.unique()).to_list()
        parsed.update((text, parse(text)) for text in set(texts).difference(parsed))
        numbers = pl.Series(list(map(parsed.get, texts)), dtype=pl.Float64)
        values = values.copy()
        values[is_unparsed] = cells.replace_strict(distinct, numbers).to_numpy()
        return values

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

    def parse_plain_numbers(self, cells: pl.Series, column: str, unit: str = "") -> pl.Series:
        """Return `parse_number` of the cells that Polars can parse, else null.

        The cells may have thousands separators, and the `unit` of the column.
        """
        mark = self.get_decimal(column)
        has_commas = mark == "," or (mark is None and self._may_use_decimal_commas)

        def cast_texts(texts: pl.Series) -> pl.Series:
            if has_commas:
                texts = texts.str.replace_many([".", ","], ["?", "."])
            return texts.cast(pl.Float64, strict=False)

        if (numbers := cast_texts(cells)).null_count() <= cells.null_count() + len(cells) // 20:
            return numbers
        texts = cells.str.strip_chars()
        if (unit or mark) and not self.is_spreadsheet:
            point, group = (",", r"\.") if has_commas else (r"\.", ",")
            grouped = rf"|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+" * bool(mark)
            number, symbol = rf"-?(?:[0-9]{{1,18}}{grouped})(?:{point}[0-9]+)?", re.escape(unit)
            prefixed = f"|{symbol}{number}" * (unit in tuple("$€£¥₹"))
            is_formatted = texts.str.contains(rf"^(?:{number}(?: ?{symbol})?{prefixed})$")
            bare = texts.str.strip_prefix(unit).str.strip_suffix(unit).str.strip_chars_end()
            bare = bare.str.replace_all(group[-1], "", literal=True)
            texts = bare.zip_with(is_formatted.fill_null(False), texts)
        return cast_texts(texts)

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

    def parse_timestamps(self, texts: Sequence[str], column: str) -> tuple[Array, Array]:
        """Return the local times in seconds since 1970 and the UTC offsets, with NaN for none."""
        timestamps = parse_timestamps(texts)
        order = self.get_date_order(column) if len(timestamps.readings) > 1 else None
        local_times = timestamps.get_local_times(order)
        if len(timestamps.readings) > 1:
            for row in np.flatnonzero(np.isnan(local_times) & timestamps.get_validity())[:1]:
                orders = compress(DATE_ORDERS, ~np.isnan(timestamps.readings[:, row]))
                raise OddbitsError(
                    f"{self.source_name}: {texts[row]} in {column} is a valid date in several "
                    f"orders; use {' or '.join(f'--dates {order}' for order in orders)}"
                )
        return local_times, timestamps.offsets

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


def map_distinct(cells: pl.Series, parse: Callable[[Any], float]) -> Array:
    """Return `parse` of each cell, calling it once for each distinct cell."""
    distinct = cells.unique()
    values = pl.Series([parse(cell) for cell in distinct], dtype=pl.Float64)
    return cells.replace_strict(distinct, values).to_numpy() if len(cells) else np.zeros(0)
