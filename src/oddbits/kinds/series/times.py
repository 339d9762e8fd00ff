"""The time of each row, which may be one column or be split over several."""

__lazy_modules__ = ["polars"]

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import DateColumn
from oddbits.kinds.table.identifiers import split_name

CALENDAR_FIELDS = {
    "year": (("year", "yr", "yyyy"), 1_000, 9_999),
    "month": (("month", "mnth", "mon", "mo", "mm"), 1, 12),
    "day": (("day", "dy", "dd", "dayofmonth"), 1, 31),
    "hour": (("hour", "hr", "hh", "hourofday"), 0, 24),
    "minute": (("minute", "mi"), 0, 59),
    "second": (("second", "ss"), 0, 60),
    "other": (("quarter", "week", "weekday", "dayofweek", "dow", "dayofyear", "doy"), 0, 366),
}
"""For each field, the names of a column that holds it, and the range of its integer values."""
FIELD_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1, "time of day": 1}


@dataclass(eq=False)
class TimestampColumn(DateColumn, tag="column.timestamp"):
    """A date column whose features are the seconds since 1970 in UTC and in local time."""

    @property
    def levels(self) -> list[int]:
        return [0, 0]

    def parse_objects(self, cells: Sequence[Any], parser: CellParser) -> Array:
        return np.column_stack([column.parse_objects(cells, parser) for column in self._columns])

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        return np.column_stack([column.parse_cells(cells, parser) for column in self._columns])

    def compute_features(self, timestamps: Array) -> list[Array]:
        return list(timestamps.T)

    @cached_property
    def _columns(self) -> tuple[DateColumn, DateColumn]:
        local = DateColumn(self.name, time_zone=self.time_zone)
        return replace(local, time_zone="UTC"), local


def identify_calendar_field(name: str, values: Array) -> str | None:
    """Return the key of `CALENDAR_FIELDS` that both the name and the values of a column match."""
    values = values[np.isfinite(values)]
    for field, (names, low, high) in CALENDAR_FIELDS.items():
        if "".join(split_name(name)) in names:
            return field if ((low <= values) & (values <= high) & (values % 1 == 0)).all() else None
    return None


def compose_times(fields: Mapping[str, Array]) -> Array:
    """Return N×2 times and UTC offsets. They are NaN if a field is missing or invalid.

    Args:
        fields: The N×F features of each column. Its key is `time`, `time of day` or one of
            `CALENDAR_FIELDS`.

    >>> fields = {"year": [[1970]], "month": [[2]], "day": [[1]], "hour": [[1]]}
    >>> compose_times({name: np.array(values) for name, values in fields.items()}) / 3_600
    array([[745.,   0.]])
    """
    fields = {name: np.where(np.abs(x) < 1e30, x, np.nan) for name, x in fields.items()}
    if "time" in fields:
        times = fields["time"][:, 0]
        offsets = fields["time"][:, -1] - times
    else:
        months = (12 * (fields["year"] - 1970) + fields.get("month", 1) - 1)[:, 0]
        starts = np.nan_to_num(months).clip(-1e5, 1e5).astype(np.int64).astype("datetime64[M]")
        offsets = 0 * months
        times = starts.astype("datetime64[s]").astype(np.int64) + offsets
    for name in FIELD_SECONDS:
        if name in fields:
            times = times + FIELD_SECONDS[name] * (fields[name][:, 0] - (name == "day"))
    return np.column_stack([times, offsets])
