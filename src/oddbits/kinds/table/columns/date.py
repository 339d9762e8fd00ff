"""Columns of dates and timestamps."""

__lazy_modules__ = ["polars"]

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import format_cell, is_missing, parse_duration
from oddbits.io.timestamps import DAY_SECONDS, parse_timestamps, to_datetimes
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns.base import decode_codes
from oddbits.kinds.table.columns.scalar import ScalarColumn, find_sentinels

HOUR_SECONDS = 3_600
YEAR_SECONDS = 365.25 * DAY_SECONDS
SPREADSHEET_EPOCH_DAY = 25_569
"""The serial number of 1970-01-01."""
_SPREADSHEET_DAY_ZERO = (1 - SPREADSHEET_EPOCH_DAY) * DAY_SECONDS
CYCLES = {
    "weekday": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "part of day": ("night", "morning", "afternoon", "evening"),
}


@dataclass(eq=False)
class DateColumn(ScalarColumn, tag="column.date"):
    """Dates keep increasing, so only their cycles and their plausible range are modeled.

    A parsed value is the local time in seconds since 1970. The first feature is 0 for a plausible
    date and k for the k-th sentinel. The other features are the `cycles`.
    """

    earliest: float = -math.inf
    latest: float = math.inf
    cycles: tuple[str, ...] = ()
    """The keys of `CYCLES` that the training data covers."""
    time_zone: str | int | None = None
    """The zone name or UTC offset in seconds of the training data, to which times in UTC are
    converted. If it is `UTC`, all times with an offset are converted to it."""

    def fit_time_zone(self, cells: pl.Series) -> Self:
        """Return a copy with the zone of `cells`, if they are all in one."""
        if isinstance(cells.dtype, pl.Datetime):
            return replace(self, time_zone=cells.dtype.time_zone)
        if cells.dtype != pl.String:
            return self
        sample = cells.drop_nulls().gather_every(len(cells) // 1000 + 1)
        if sample.str.strip_chars().str.ends_with("Z").sum() > len(sample) / 2:
            return replace(self, time_zone="UTC")
        offsets = parse_timestamps(sample.to_list()).offsets
        offsets = np.sort(offsets[np.isfinite(offsets)])
        if not len(offsets) or np.ptp(offsets) > HOUR_SECONDS:
            return self
        if offsets[0] >= 0 and offsets[-1] <= HOUR_SECONDS:
            return self  # The zone may be like London's, where +00:00 is local time.
        return replace(self, time_zone=int(offsets[len(offsets) // 2]))

    def fit(self, values: Array) -> Self:
        """Return a copy with the sentinels, range and cycles of the finite `values`."""
        days, counts = np.unique(values // DAY_SECONDS * DAY_SECONDS, return_counts=True)
        sentinels = find_sentinels(days, counts, _is_sentinel, min_value_count=2)
        column = replace(self, sentinels=sentinels)
        values = values[column.encode_sentinels(values, DAY_SECONDS) == 0]
        # A single date with a mistyped year must not widen the range.
        low, high = np.quantile(values, [0.01, 0.99], method="nearest")
        margin = max(10 * (high - low), 50 * YEAR_SECONDS)
        values = values[(values >= low - margin) & (values <= high + margin)]
        first, last = float(values.min()), float(values.max())
        day_count = len(np.unique(values // DAY_SECONDS))
        is_covered = {
            "weekday": day_count >= 28,
            "part of day": day_count >= 4 and len(np.unique(values % DAY_SECONDS)) > 2,
        }
        return replace(
            column,
            earliest=first - max(last - first, 5 * YEAR_SECONDS),
            latest=last + max(last - first, 20 * YEAR_SECONDS),
            cycles=tuple(filter(is_covered.get, CYCLES)),
        )

    @property
    def levels(self) -> list[int]:
        return [1 + len(self.sentinels)] + [len(CYCLES[cycle]) for cycle in self.cycles]

    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        return float(self.parse_objects([cell], parser)[0])

    def parse_objects(self, cells: Sequence[Any], parser: CellParser) -> Array:
        return self._parse_texts(list(map(format_cell, cells)), parser)

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        if cells.dtype in (pl.Date, pl.Datetime):
            zone = getattr(cells.dtype, "time_zone", None)
            if zone is None or self.time_zone == "UTC":
                return _get_seconds(cells)
            local_times = _get_seconds(cells.dt.replace_time_zone(None))
            if zone == self.time_zone:
                return local_times
            return self._convert_zone(local_times, local_times - _get_seconds(cells))
        if cells.dtype.is_numeric():
            return self._parse_numbers(cells.cast(pl.Float64).to_numpy())
        if cells.dtype != pl.String:
            return self.parse_objects(cells.to_list(), parser)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return self._parse_numbers(numbers.to_numpy())
        runs = cells.fill_null("").rle().struct.unnest()  # Consecutive rows often share a time.
        return self._parse_texts(runs["value"].to_list(), parser).repeat(runs["len"].to_numpy())

    def _parse_texts(self, texts: Sequence[str], parser: CellParser) -> Array:
        times = self._convert_zone(*self._parse_timestamps(texts, parser))
        if len(rows := np.flatnonzero(np.isnan(times))):
            others = [texts[row] for row in rows.tolist()]
            values = {text: self._parse_other(text.strip()) for text in set(others)}
            times[rows] = list(map(values.get, others))
        return times

    def _parse_timestamps(self, texts: Sequence[str], parser: CellParser) -> tuple[Array, Array]:
        return parser.parse_timestamps(texts, self.name)

    def _parse_other(self, text: str) -> float:
        """Parse a cell that is not written as a timestamp."""
        if is_missing(text):
            return math.nan
        if text.replace(".", "", 1).isdecimal():
            return float(self._parse_numbers(np.array([float(text)]))[0])
        # A spreadsheet's times of day are dates on its day 0, if their type is set to date.
        is_time_column = self.earliest < _SPREADSHEET_DAY_ZERO < self.latest < 0
        if is_time_column and (seconds := parse_duration(text)) is not None:
            return _SPREADSHEET_DAY_ZERO + seconds
        return self.parse_placeholder(text)

    def _parse_numbers(self, numbers: Array) -> Array:
        """Parse spreadsheet dates, Unix times in s, ms, µs or ns, and digits such as 20240131."""
        numbers = np.where((numbers < 0) | (numbers >= 1e20), np.inf, numbers)
        units = 1e3 ** np.searchsorted([1e11, 1e14, 1e17], numbers, "right")
        times = self._convert_zone(numbers / units, np.zeros(len(numbers)))
        is_serial = numbers < 1e6
        times[is_serial] = np.rint((numbers[is_serial] - SPREADSHEET_EPOCH_DAY) * DAY_SECONDS)
        if len(rows := np.flatnonzero(has_date_digit_count(numbers))):
            texts = numbers[rows].astype(np.int64).astype(str).tolist()
            dates = parse_timestamps(texts).readings[0]
            is_day = (numbers[rows] >= 1.9e7) & (numbers[rows] < 2.1e7)
            times[rows] = np.where(np.isnan(dates), np.where(is_day, np.inf, times[rows]), dates)
        return times

    def _convert_zone(self, local_times: Array, offsets: Array) -> Array:
        if self.time_zone is None:
            return local_times
        if self.time_zone == "UTC":
            return np.where(np.isnan(offsets), local_times, local_times - offsets)
        is_utc = (offsets == 0) & (local_times > 0) & (local_times < 1e11)
        if isinstance(self.time_zone, int):
            return local_times + is_utc * self.time_zone
        if not is_utc.any():
            return local_times
        instants = pl.Series(to_datetimes(local_times[is_utc])).dt.convert_time_zone(self.time_zone)
        local_times = local_times.copy()
        local_times[is_utc] = _get_seconds(instants.dt.replace_time_zone(None))
        return local_times

    def select_plausible_times(self, values: Array) -> Array:
        """Return the parsed `values`, with NaN for sentinels and for times outside the range."""
        is_plausible = (values >= self.earliest) & (values <= self.latest)
        is_plausible &= self.encode_sentinels(values, DAY_SECONDS) == 0
        return np.where(is_plausible, values, np.nan)

    def compute_features(self, values: Array) -> list[Array]:
        codes = self.encode_sentinels(values, DAY_SECONDS)
        codes[((values < self.earliest) | (values > self.latest)) & ~(codes > 0)] = np.inf
        seconds = np.where(codes == 0, values, np.nan)
        return [codes, *(_compute_phase(seconds, cycle) for cycle in self.cycles)]

    def decode(self, features: Array) -> dict[str, Array]:
        return {
            f"{self.name} {cycle}": decode_codes(codes, CYCLES[cycle])
            for cycle, codes in zip(self.cycles, features.T[1:], strict=True)
        }

    def describe(self) -> str:
        cycles = "".join(f"its {cycle}, " for cycle in self.cycles)
        placeholders = self.describe_placeholders(_format_date)
        return f"date: {cycles}whether it is {self._year_range}{placeholders}"

    def get_feature_name(self, feature: int) -> str:
        return f"the {self.cycles[feature - 1]} of {self.name}" if feature else self.name

    def format_value(self, code: float, feature: int = 0) -> str:
        if not feature:
            return _format_date(self.sentinels[int(code) - 1]) if code else "a date"
        cycle = self.cycles[feature - 1]
        return f"{'a' if cycle == 'weekday' else 'in the'} {CYCLES[cycle][int(code)]}"

    def format_typical_range(self, low: float, high: float, feature: int) -> None:
        return None

    def explain_invalid(self, text: str) -> str:
        return f"{self.name} is {truncate_text(text)}, which is not a date {self._year_range}"

    @property
    def _year_range(self) -> str:
        first, last = (_format_date(time, "Y") for time in (self.earliest, self.latest))
        return f"from {first} to {last}"


def has_date_digit_count(numbers: Array) -> Array:
    """Return whether each number has 8, 12 or 14 digits, like 20240131 with or without a time."""
    return np.searchsorted([1e7, 1e8, 1e11, 1e12, 1e13, 1e14], numbers, "right") % 2 == 1


def _get_seconds(timestamps: pl.Series) -> Array:
    return (timestamps.dt.epoch("us") / 1e6).to_numpy()


def _compute_phase(seconds: Array, cycle: str) -> Array:
    if cycle == "weekday":
        return (seconds // DAY_SECONDS + 3) % 7  # 1970-01-01 was a Thursday.
    return seconds % DAY_SECONDS // (DAY_SECONDS / 4)


def _format_date(seconds: float, unit: str = "D") -> str:
    return str(np.datetime64(int(seconds), "s").astype(f"datetime64[{unit}]"))


def _is_sentinel(value: float, count: int, gap: float, width: float) -> bool:
    return gap > max(20 * YEAR_SECONDS, width / 10)
