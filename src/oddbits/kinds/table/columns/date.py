"""Columns of dates and timestamps."""

__lazy_modules__ = ["polars"]

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import GMT_PREFIX, format_cell, is_missing, parse_duration
from oddbits.kinds.table.cell_parser import CellParser, fill_unparsed, map_distinct
from oddbits.kinds.table.columns.base import decode_codes
from oddbits.kinds.table.columns.scalar import ScalarColumn, find_sentinels

HOUR_SECONDS = 3_600
DAY_SECONDS = 24 * HOUR_SECONDS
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
    """Dates keep increasing, so only their cycles and their plausible range are modelled.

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
    inverts_gmt_offsets: bool = False
    """Whether `GMT+2` is read as two hours behind UTC, as models of formats 1 and 2 were fitted."""

    def fit_time_zone(self, cells: pl.Series, parser: CellParser) -> Self:
        """Return a copy with the zone of `cells`, if they are all in one."""
        if isinstance(cells.dtype, pl.Datetime):
            return replace(self, time_zone=cells.dtype.time_zone)
        if cells.dtype != pl.String:
            return self
        sample = cells.drop_nulls().gather_every(len(cells) // 1000 + 1)
        if sample.str.strip_chars().str.ends_with("Z").sum() > len(sample) / 2:
            return replace(self, time_zone="UTC")
        offsets = parser.parse_plain_timestamps(sample, self.name)[1]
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
        if is_missing(text := format_cell(cell)):
            return math.nan
        if len(text) == 8 and text.isdecimal() and text[:2] in ("19", "20", "99"):
            text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
        if text.replace(".", "", 1).isdecimal():
            if (number := float(text)) < 1e6:
                return round((number - SPREADSHEET_EPOCH_DAY) * DAY_SECONDS)
            unit = next((unit for unit in (1, 1e3, 1e6, 1e9) if number < 1e11 * unit), None)
            return self._convert_zone(number / unit, 0) if unit else math.inf
        if (timestamp := parser.parse_timestamp(text, self.name)) is None:
            # Formats 1 and 2 modelled a spreadsheet's times of day as dates on its day 0.
            is_time_column = self.earliest < _SPREADSHEET_DAY_ZERO < self.latest < 0
            if is_time_column and (seconds := parse_duration(text)) is not None:
                return _SPREADSHEET_DAY_ZERO + seconds
            return self.parse_placeholder(text)
        local_time = timestamp.replace(tzinfo=UTC).timestamp()
        if (offset := timestamp.utcoffset()) is None:
            return local_time
        sign = -1 if self.inverts_gmt_offsets and GMT_PREFIX.search(text) else 1
        return self._convert_zone(local_time, sign * offset.total_seconds())

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        parse = partial(self.parse_cell, parser=parser)
        if cells.dtype == pl.String:
            local_times, offsets = parser.parse_plain_timestamps(cells, self.name)
        elif cells.dtype not in (pl.Date, pl.Datetime):
            return map_distinct(cells, parse)
        elif getattr(cells.dtype, "time_zone", None) is None or self.time_zone == "UTC":
            return _get_seconds(cells)
        else:
            local_times = _get_seconds(cells.dt.replace_time_zone(None))
            if self.time_zone == getattr(cells.dtype, "time_zone", None):
                return local_times
            offsets = local_times - _get_seconds(cells)
        if self.time_zone == "UTC":
            local_times = local_times - np.nan_to_num(offsets)
        elif self.time_zone is not None:
            local_times = np.where(offsets == 0, np.nan, local_times)  # `parse` converts these.
        return fill_unparsed(local_times, cells, parse)

    def _convert_zone(self, local_time: float, offset: float) -> float:
        if self.time_zone == "UTC":
            return local_time - offset
        if offset or self.time_zone is None or not 0 < local_time < 1e11:
            return local_time
        if isinstance(self.time_zone, int):
            return local_time + self.time_zone
        timestamp = datetime.fromtimestamp(local_time, ZoneInfo(self.time_zone))
        return timestamp.replace(tzinfo=UTC).timestamp()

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

    def format_value(self, code: float, feature: int = 0) -> str:
        if not feature:
            return _format_date(self.sentinels[int(code) - 1]) if code else "a date"
        cycle = self.cycles[feature - 1]
        return f"{'a' if cycle == 'weekday' else 'in the'} {CYCLES[cycle][int(code)]}"

    def format_typical_range(self, typical: list[float], feature: int) -> None:
        return None

    def explain_invalid(self, text: str) -> str:
        return f"{self.name} is {truncate_text(text)}, which is not a date {self._year_range}"

    @property
    def _year_range(self) -> str:
        first, last = (_format_date(time, "Y") for time in (self.earliest, self.latest))
        return f"from {first} to {last}"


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
