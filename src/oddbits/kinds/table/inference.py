"""Inference of each column's type from the training data."""

__lazy_modules__ = ["polars"]

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from itertools import compress

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.tables.parsing import (
    MISSING_TOKENS,
    format_cell,
    is_missing,
    parse_duration,
    parse_number,
)
from oddbits.io.timestamps import parse_timestamps
from oddbits.io.units import get_conversion_factor
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import CategoricalColumn, Column, DateColumn, NumericColumn
from oddbits.kinds.table.columns.base import MAX_TEXT_LENGTH
from oddbits.kinds.table.columns.date import has_date_digit_count
from oddbits.kinds.table.columns.numeric import BOUND_PREFIX, DURATION
from oddbits.kinds.table.identifiers import (
    MIN_DISTINCT_COUNT,
    classify_numbers,
    classify_texts,
    has_time_name,
    is_monotonic,
    split_name,
)

EMPTY = "empty"
CURRENCIES = {"usd": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_MISSING_SPELLINGS = sorted({*MISSING_TOKENS, *map(str.upper, MISSING_TOKENS), "NaN", "None"})


def infer_column_type(cells: pl.Series) -> type[Column]:
    """Infer the type of a column from its data type, or else from a sample of 1,000 cells."""
    if cells.dtype.is_numeric() or _holds_durations(cells):
        return NumericColumn
    if cells.dtype in (pl.Date, pl.Datetime):
        return DateColumn
    texts = _sample_texts(cells)
    units = _find_units(texts)
    target = _find_commonest_unit(units)
    numbers = [
        text
        for text, unit in units.items()
        if not unit or (target is not None and get_conversion_factor(unit, target))
    ]
    padded_count = sum(text[0] == "0" and text[1:].isdecimal() for text in numbers)
    if padded_count and (padded_count > len(numbers) / 50 or len(set(map(len, numbers))) == 1):
        return CategoricalColumn  # Codes, such as 01234.
    if len(numbers) > 10:  # With fewer, `<18` and `>65` are more likely the labels of ranges.
        numbers += _find_bounds(texts)
    if _is_majority(numbers, texts):
        return NumericColumn
    dates = list(compress(texts, parse_timestamps(list(texts)).get_validity()))
    return DateColumn if _is_majority(dates, texts) else CategoricalColumn


def fit_column(
    name: str,
    column_type: type[Column],
    cells: pl.Series,
    parser: CellParser,
    total_count: int,
    is_overridden: bool,
) -> Column | str:
    """Return the fitted column, or the reason to exclude it.

    Args:
        name: The name of the column.
        column_type: Its inferred or requested type.
        cells: A uniform sample of its cells, in input order.
        parser: The parser of the table.
        total_count: The number of rows from which `cells` was sampled.
        is_overridden: Whether the user requested `column_type`, so that nothing may change it.

    Raises:
        OddbitsError: If the type is overridden, and no cell is valid for it.
    """
    if column_type is CategoricalColumn:
        column = _fit_categorical(name, cells, parser.options.seed, is_overridden)
    elif column_type is DateColumn:
        column = _fit_date(name, cells, parser)
    else:
        column = _fit_numeric(name, cells, parser, total_count, is_overridden)
    if is_overridden and isinstance(column, str):
        raise OddbitsError(f"no cell of {name} in {parser.source_name} has the requested type")
    return column


def create_numeric_column(name: str, cells: pl.Series, parser: CellParser) -> NumericColumn:
    """Return a column that can parse `cells`, and that is otherwise not fitted."""
    if _holds_durations(cells):
        return NumericColumn(name, units=(DURATION,))
    column = NumericColumn(name)
    if cells.dtype == pl.String:
        column.has_bounds = cells.str.contains("[<>≤≥]").any()
        if (unit := _find_commonest_unit(_find_units(_sample_texts(cells)))) is not None:
            return replace(column, units=(unit,))
    suffix = split_name(name)[-1]
    units = [CURRENCIES[suffix]] if suffix in CURRENCIES else ["%", *CURRENCIES.values()]
    return replace(column, units=(suffix, *units, *([DURATION] if parser.is_spreadsheet else [])))


def _fit_numeric(
    name: str, cells: pl.Series, parser: CellParser, total_count: int, is_overridden: bool
) -> Column | str:
    column = create_numeric_column(name, cells, parser)
    parsed = column.parse_cells(cells, parser)
    if not len(values := parsed[np.isfinite(parsed)]):
        return EMPTY
    column = column.fit(values)
    if column.sentinels:
        values = values[~np.isin(values, column.sentinels)]
    if not is_overridden:
        if not column.unit and _holds_encoded_dates(name, values):
            return _fit_date(name, cells, parser)
        if not column.unit and (reason := classify_numbers(name, cells, values, total_count)):
            return reason
        if is_monotonic(values) and len(np.unique(values)) > MIN_DISTINCT_COUNT:
            warn(
                f"the rows are sorted by {name}, which is modeled as a number; if it only "
                f"numbers the rows, use --type '{name}=id'"
            )
    return column.fit_missing_tokens(cells.filter(np.isinf(parsed)), parser.options.seed)


def _fit_date(name: str, cells: pl.Series, parser: CellParser) -> Column | str:
    column = DateColumn(name).fit_time_zone(cells)
    parsed = column.parse_cells(cells, parser)
    if not len(values := parsed[np.isfinite(parsed)]):
        return EMPTY
    invalid_cells = cells.filter(np.isinf(parsed))
    return column.fit(values).fit_missing_tokens(invalid_cells, parser.options.seed)


def _fit_categorical(name: str, cells: pl.Series, seed: int, is_overridden: bool) -> Column | str:
    texts = format_cells(cells).str.strip_chars().alias("text")
    texts = texts.filter(texts != "")
    counts = texts.value_counts().sort("count", "text", descending=[True, False])
    if len(counts) < 3 and all(map(is_missing, counts["text"])) and "NA" not in counts["text"]:
        return EMPTY
    if not is_overridden and (reason := classify_texts(name, texts, counts["count"])):
        return reason
    short_counts = counts.filter(pl.col("text").str.len_chars() <= MAX_TEXT_LENGTH).rows()
    if not short_counts:
        return "free text"
    row_count = len(cells) - len(texts) + sum(count for _, count in short_counts)
    return CategoricalColumn.fit(name, short_counts, row_count, seed)


def format_cells(cells: pl.Series) -> pl.Series:
    """Return `format_cell` of each cell that is not null."""
    if cells.dtype in (pl.String, pl.Boolean):
        return cells.cast(pl.String)
    distinct = cells.drop_nulls().unique()
    texts = list(map(format_cell, distinct))
    return cells.replace_strict(distinct, texts, default=None, return_dtype=pl.String)


def _holds_durations(cells: pl.Series) -> bool:
    """Return whether `cells` are durations, or a spreadsheet's times of day, which are in 1899."""
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone is None:
        return cells.is_between(datetime(1899, 12, 30), datetime(1900, 1, 1), "left").all()
    return cells.dtype == pl.Duration


def _sample_texts(cells: pl.Series) -> Counter[str]:
    """Count about 1,000 evenly spaced cells that are not missing."""
    for subset in (cells.gather_every(len(cells) // 1000 + 1), cells):  # All, if most are empty.
        texts = subset.cast(pl.String).str.strip_chars()
        if len(present := texts.filter(~texts.is_in(_MISSING_SPELLINGS))) > 200:
            break
    sample = present.gather_every(len(present) // 1000 + 1)
    counts = Counter(sample.to_list())
    return Counter({text: count for text, count in counts.items() if not is_missing(text)})


def _find_units(texts: Collection[str]) -> dict[str, str]:
    """Return the unit of each text that is a number or a duration."""
    if not pl.Series(list(texts), dtype=pl.String).cast(pl.Float64, strict=False).null_count():
        return dict.fromkeys(texts, "")
    units = {text: parsed.unit for text in texts if (parsed := parse_number(text))}
    durations = [text for text in texts if parse_duration(text) is not None]
    # `5 m` is in the unit m, unless the column also has other units of time.
    if len(durations) > max(Counter(filter(None, units.values())).values(), default=0):
        units |= dict.fromkeys(durations, DURATION)
    return units


def _find_bounds(texts: Collection[str]) -> list[str]:
    """Return the texts that are censored values, such as `<0.5`."""
    return [
        text for text in texts if (m := BOUND_PREFIX.match(text)) and parse_number(text[m.end() :])
    ]


def _find_commonest_unit(units: dict[str, str]) -> str | None:
    """Return None for bare numbers, and "" for counts of which some are scaled, such as 1.2K."""
    counts = Counter(units.values())
    scaled_count = sum(counts[unit] for unit in counts if unit and get_conversion_factor(unit, ""))
    if min(counts[""], scaled_count) > len(units) / 20:
        return ""
    return max(counts, key=counts.__getitem__, default="") or None


def _is_majority(values: list[str], texts: Counter[str]) -> bool:
    """Return whether the other texts are rare, or a few placeholders such as `unknown`."""
    fraction = sum(texts[value] for value in values) / max(texts.total(), 1)
    other_count = len(texts) - len(values)
    min_fraction = 0.2 if other_count < 4 else 0.5
    return fraction >= 0.95 or (len(values) >= 4 * other_count > 0 and fraction >= min_fraction)


def _holds_encoded_dates(name: str, values: Array) -> bool:
    """Return whether numbers are Unix times, dates such as 20240131, or spreadsheet dates."""
    low, high = values.min(), values.max()
    unit = 1000 ** min(max(round(math.log10(max(low, 1)) / 3) - 3, 0), 3)
    if is_monotonic(values) and 1e9 * unit <= low and high <= 2.5e9 * unit:
        return True
    if has_time_name(name) and 5e8 * unit <= low and high <= 4e9 * unit:
        return True
    if has_date_digit_count(values).all() and (has_time_name(name) or low > 1e11):
        return bool(parse_timestamps(list(map(format_cell, values[:100]))).get_validity().all())
    words = split_name(name)
    has_date_name = words == ["day"] or not {"date", "created", "updated"}.isdisjoint(words)
    return has_date_name and low >= 35_000 and high <= 55_000
