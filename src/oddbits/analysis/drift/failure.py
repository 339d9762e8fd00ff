"""A failed check of a batch against the past batches."""

from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import numpy as np

from oddbits.analysis.drift.statistics import CheckType
from oddbits.analysis.formatting import format_percent, to_json_float
from oddbits.core.space import Array


@dataclass(frozen=True, eq=False)
class FailedCheck:
    """A statistic of one batch that lies outside the range of the past batches."""

    check: CheckType
    name: str
    """The name of the column, or of the check if it concerns whole rows."""
    values: str
    """Which values of the column are counted."""
    batch: str
    """The date, label or file name of the batch, if it has one."""
    p_value: float
    """Adjusted for all statistics and batches."""
    value: float = np.nan
    unit: str = ""
    history: Array = field(default_factory=lambda: np.zeros(0))
    """The statistic of each past batch. It is empty for a stale batch."""
    day: float = np.nan
    """The date of the batch in days since 1970, if it has one."""
    compared_rows: Array | EllipsisType = ...
    """The past batches that this batch was compared with, as an index into `history`."""
    compared_batches: str = "in past batches"
    """The phrase that names them."""

    @property
    def usual_value(self) -> float:
        return (
            float(np.nanmedian(self.history[self.compared_rows])) if len(self.history) else np.nan
        )

    @property
    def usual_range(self) -> tuple[float, float]:
        values = self.history[self.compared_rows]
        return (np.nanmin(values), np.nanmax(values)) if self.unit else (np.nan, np.nan)

    @property
    def size(self) -> float:
        """The fraction of the batch that the change concerns."""
        if self.unit == "count":
            return 1 - min(self.value, self.usual_value) / max(self.value, self.usual_value)
        return abs(self.value - self.usual_value) if self.unit == "fraction" else 1.0

    def format_value(self, value: float) -> str:
        if self.unit == "fraction":
            return format_percent(value)
        return f"{value:,.0f}" if self.unit == "count" or abs(value) >= 1e4 else f"{value:.4g}"

    def format_usual_range(self) -> str:
        return " to ".join(dict.fromkeys(map(self.format_value, self.usual_range)))

    def __str__(self) -> str:
        subject = f"{self.name} {self.values}".strip()
        if not self.unit:
            return f"{self.name}: {self.values}"
        value = self.format_value(self.value)
        is_share = self.unit == "fraction" and self.values
        change = f"in {value} of the rows" if is_share else f"is {value}"
        return f"{subject} {change}, against {self.format_usual_range()} {self.compared_batches}"

    def to_dict(self) -> dict[str, Any]:
        low, high = map(to_json_float, self.usual_range)
        return {
            "check": self.check,
            "name": self.name,
            "values": self.values,
            "batch": self.batch,
            "value": to_json_float(self.value),
            "usual_low": low,
            "usual_high": high,
            "p_value": self.p_value,
            "message": str(self),
        }
