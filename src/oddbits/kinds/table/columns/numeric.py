"""Columns of numbers, durations and times of day."""

__lazy_modules__ = ["polars"]

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import format_cell, is_missing, parse_duration, parse_number
from oddbits.io.units import get_conversion_factor
from oddbits.kinds.table.cell_parser import CellParser, map_distinct
from oddbits.kinds.table.columns.scalar import ScalarColumn, find_sentinels

DURATION = "h:mm:ss"
"""The unit of durations and times of day, whose values are seconds."""
SPREADSHEET_SCALES = {"%": 100.0, DURATION: 86_400.0}
"""A spreadsheet stores percentages as fractions, and durations as days."""
MAX_SAMPLE_COUNT = 5_000
BOUND_PREFIX = re.compile(r"^(?:[<>]=?|[≤≥])\s*")
_PLAIN_DURATION = r"^\s*(?:(\d+) days )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)\s*$"


@dataclass(eq=False)
class NumericColumn(ScalarColumn, tag="column.number"):
    """The features are the value and, if there are `sentinels`, which of them the cell holds."""

    resolution: float = 1.0
    units: tuple[str, ...] = ()
    """The commonest unit of the training cells or, if they had none, the units that are accepted.
    Other units of the same dimension are converted to the first."""
    has_bounds: bool = False
    """Whether a censored value such as `<0.5` is valid. It is read as its bound."""
    magnitudes: tuple[float, ...] = ()
    """The 1% and 99% quantiles of the nonzero absolute values. Without them no unit is scaled."""

    def fit(self, values: Array) -> Self:
        """Return a copy with the sentinels, resolution and magnitudes of the finite `values`."""
        sentinels: tuple[float, ...] = ()
        if (
            len(values)
            and np.count_nonzero((values == values.min()) | (values == values.max())) > 2
        ):
            distinct, counts = np.unique(values, return_counts=True)
            is_sentinel = partial(_is_sentinel, mean_count=len(values) / len(distinct))
            if sentinels := find_sentinels(distinct, counts, is_sentinel, min_value_count=5):
                values = values[~np.isin(values, sentinels)]
        column = replace(self, sentinels=sentinels, resolution=infer_resolution(values))
        sample = values[:: len(values) // MAX_SAMPLE_COUNT + 1]
        if self.units and len(magnitudes := np.sort(np.abs(sample[sample != 0]))):
            trim_count = len(magnitudes) // 100
            column.magnitudes = tuple(magnitudes[[trim_count, -1 - trim_count]].tolist())
        return column

    @property
    def unit(self) -> str:
        """The unit of the training cells."""
        return self.units[0] if len(self.units) == 1 else ""

    @property
    def levels(self) -> list[int]:
        return [0, 1 + len(self.sentinels)] if self.sentinels else [0]

    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        # The built-in types come first, as testing for `Real` is slow.
        if isinstance(cell, (int, float, Real, Decimal)) and type(cell) is not np.timedelta64:
            with suppress(OverflowError):
                return float(cell) * self._get_scale("", parser)
        if isinstance(cell, timedelta):
            return cell.total_seconds() * self._get_scale(DURATION, parser)
        if is_missing(text := format_cell(cell)):
            return math.nan
        if DURATION in self.units and (seconds := parse_duration(text)) is not None:
            return round(seconds, 9) * self._get_scale(DURATION, parser)
        number_text = BOUND_PREFIX.sub("", text) if self.has_bounds else text
        value, unit = parser.parse_number(number_text, self.name)
        if unit and self.units and (factor := get_conversion_factor(unit, self.units[0])):
            value, unit = value * factor, self.units[0]
        if math.isinf(value) or (unit and unit not in self.units):
            return value if value == -math.inf else self.parse_placeholder(text)
        return value * self._get_scale(unit, parser)

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        parse = partial(self.parse_cell, parser=parser)
        if cells.dtype.is_numeric():
            return self._scale(cells.cast(pl.Float64), "", parser)
        if cells.dtype == pl.Duration:
            return self._scale(cells.dt.total_seconds(fractional=True), DURATION, parser)
        if cells.dtype != pl.String:
            return map_distinct(cells, parse)
        if self.unit == DURATION:
            return parser.fill_unparsed(_parse_plain_durations(cells), cells, self, parse)
        if self.resolution >= 1:
            if (integers := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
                return self._scale(integers.cast(pl.Float64), "", parser)
            parser.validate_points(cells, self.name)
        numbers = parser.parse_plain_numbers(cells, self.name, self.unit)
        return parser.fill_unparsed(self._scale(numbers, "", parser), cells, self, parse)

    def _scale(self, numbers: pl.Series, unit: str, parser: CellParser) -> Array:
        scale = self._get_scale(unit, parser)
        return numbers.to_numpy() if scale == 1 else (numbers * scale).to_numpy()

    def _get_scale(self, unit: str, parser: CellParser) -> float:
        """Return the factor that converts this table's values in `unit` to the training unit.

        It differs from 1 only between a spreadsheet's bare numbers and `SPREADSHEET_SCALES`.
        """
        if not (unit or parser.is_spreadsheet) or not self.magnitudes or unit == self.unit:
            return 1.0
        if (self.name, unit) not in parser.scales:
            parser.scales[self.name, unit] = self._choose_scale(unit, parser)
        return parser.scales[self.name, unit]

    def _choose_scale(self, unit: str, parser: CellParser) -> float:
        """Return the more likely scale, unless the table's median is typical only by the other."""
        low, high = self.magnitudes
        if not unit and self.unit in SPREADSHEET_SCALES:
            scales = [SPREADSHEET_SCALES[self.unit], 1.0]
        elif not self.unit and unit in SPREADSHEET_SCALES and unit in self.units:
            scales = sorted([1 / SPREADSHEET_SCALES[unit], 1.0], reverse=high > 2)
        else:
            return 1.0
        unscaled = replace(self, magnitudes=())
        values = unscaled.parse_cells(parser.read_first_chunk(self.name), parser)
        values = np.abs(values[np.isfinite(values) & (values != 0)])
        median = np.median(values) if len(values) else math.nan
        return next((scale for scale in scales if low <= median * scale <= high), scales[0])

    def compute_features(self, values: Array) -> list[Array]:
        if not self.sentinels:
            return [values]
        codes = self.encode_sentinels(values, self.resolution / 2)
        return [np.where(codes > 0, np.nan, values), codes]

    def decode(self, features: Array) -> dict[str, Array]:
        values = features[:, 0]
        for code, sentinel in enumerate(self.sentinels, 1):
            values = np.where(features[:, 1] == code, sentinel, values)
        return {self.name: values}

    def describe(self) -> str:
        placeholders = self.describe_placeholders(self.format_value)
        if self.unit == DURATION:
            return f"number of seconds, in steps of {self.resolution:.4g}{placeholders}"
        return f"number, in steps of {self.resolution:.3g}{placeholders}"

    def format_value(self, code: float, feature: int = 0) -> str:
        if feature:
            return self.format_value(self.sentinels[int(code) - 1]) if code else "a number"
        if self.unit == DURATION and 1 <= abs(code) < 1e12:
            minutes, seconds = divmod(round(abs(float(code)), 3), 60)
            clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{'0' * (seconds < 10)}{seconds:.5g}"
            return f"-{clock}" if code < 0 else clock
        number = f"{code + 0.0:.15g}" if float(code).is_integer() else f"{code:.7g}"
        return f"{number} s" if self.unit == DURATION else number

    def explain_invalid(self, text: str) -> str:
        parsed = parse_number(text)
        expected = "a duration or time" if self.unit == DURATION else "a number"
        if parsed:
            expected = "in its usual unit" if parsed.unit else "finite"
        return f"{self.name} is {truncate_text(text)}, which is not {expected}"

    def format_typical_range(self, low: float, high: float, feature: int) -> str | None:
        return None if feature else super().format_typical_range(low, high, feature)

    @np.errstate(all="ignore")
    def round_ranges(self, ranges: Array, feature: int) -> Array:
        """Round to two significant digits of the width, and to the resolution if it is coarser."""
        if feature:
            return ranges
        widths = np.nan_to_num(np.ptp(ranges, axis=-1, keepdims=True), posinf=0)
        exponents = np.floor(np.log10(np.maximum(widths / 10, self.resolution)))
        # Powers of ten with negative exponents are inexact, so only the others are applied.
        multipliers, divisors = 10 ** (-exponents).clip(min=0), 10 ** exponents.clip(min=0)
        rounded = np.rint(ranges * multipliers / divisors) * divisors / multipliers
        return np.where(np.isfinite(rounded), rounded, ranges)


def _parse_plain_durations(cells: pl.Series) -> Array:
    """Return the seconds of cells such as `1:02:03` and `1 days 01:02:03`, else NaN."""
    parts = cells.str.extract_groups(_PLAIN_DURATION).struct.unnest().cast(pl.Float64, strict=False)
    days, hours, minutes, seconds = parts
    return (((days.fill_null(0) * 24 + hours) * 60 + minutes) * 60 + seconds).round(9).to_numpy()


def _is_sentinel(value: float, count: int, gap: float, width: float, mean_count: float) -> bool:
    if re.fullmatch(r"9{2,}[7-9]?(\.9+)?", f"{abs(value):.15g}"):
        return gap > width / 10
    min_gap = width / 2 if value in (0, -1) else width
    return gap > min_gap and count >= 3 and count > min(2 * mean_count, 20)


def infer_resolution(values: Array) -> float:
    """Return the step in which the finite `values` were recorded.

    >>> infer_resolution(np.array([1.5, 2.25])), infer_resolution(np.arange(20) * 25.0)
    (0.01, 25.0)
    """
    sample = values[:: len(values) // MAX_SAMPLE_COUNT + 1]
    distinct = np.unique(sample[np.abs(sample) < 1e30])
    if not distinct.any():
        return 1.0
    median = np.median(np.abs(distinct[distinct != 0]))
    epsilon = 1e-7 if (distinct.astype(np.float32) == distinct).all() else 1e-13
    step = 1.0
    if (distinct != np.rint(distinct)).any():
        step = 10.0 ** max(math.floor(math.log10(median) + math.log10(epsilon)), -300)
        for digit_count in range(1, -round(math.log10(step))):
            rounded = np.rint(distinct * 10.0**digit_count) / 10.0**digit_count
            if (np.abs(distinct - rounded) <= epsilon * np.abs(distinct)).all():
                step = 10.0**-digit_count
                break
    gaps = np.diff(distinct)
    if len(gaps) >= 10 and (min_gap := gaps.min()) > 1.5 * step:  # A grid, such as 25 or 1/255.
        multiples = np.rint(gaps / min_gap)
        if np.abs(gaps / min_gap - multiples).max() < 1e-3:
            return float(f"{np.ptp(distinct) / multiples.sum():.12g}")
    return step
