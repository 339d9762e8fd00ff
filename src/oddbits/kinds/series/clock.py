"""Conversion of times to a regular axis, whose unit is the typical sampling interval."""

__lazy_modules__ = ["oddbits.kinds.series.kernel"]

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.kernel import advance_clock

MIN_GAP_STEPS = 4.5
MAX_BACKWARD_FRACTION = 0.1
MAX_BACKWARD_COUNT = 3
"""Times are out of order if they decrease more often than this, and than that fraction of rows."""


class Ticks(NamedTuple):
    """The timing of N rows."""

    positions: Array
    """The steps since the last training row."""
    intervals: Array
    """The steps since the previous row."""
    ages: Array
    """The number of earlier rows since the start or the last gap."""
    times: Array
    """The times, with an estimate for each missing one. NaN if only the row order is used."""
    utc_offsets: Array
    """The local time minus UTC, in seconds. NaN if the time is missing."""


@dataclass(eq=False)
class Clock(Stored, tag="series.clock"):
    """The sampling interval. A row without a time is one step after the previous row."""

    step: float | None = None
    """The median interval in the unit of the times, or None if only the row order is used."""
    origin: float = 0.0
    """The last training time."""
    gap_steps: float = MIN_GAP_STEPS
    """A longer interval is a gap, which no window spans."""
    max_interval: float = 0.0
    """The longest training interval, in the unit of the times."""

    @classmethod
    def fit(cls, times: Array) -> Self:
        """Estimate the interval from the training times, which may be NaN."""
        rows = np.flatnonzero(np.isfinite(times))
        if len(rows) < 2:
            return cls()
        intervals = np.diff(times[rows]) / np.diff(rows)
        _validate_order(int(np.sum(intervals < 0)), len(times))
        if (step := float(np.median(intervals))) <= 0:
            warn(
                "most rows repeat the previous time, so only the row order is used; if the rows "
                "interleave several series, name their column with --segment"
            )
            return cls()
        gap_steps = max(MIN_GAP_STEPS, 2 * float(np.quantile(intervals, 0.95)) / step)
        return cls(step, float(times[rows[-1]]), gap_steps, float(intervals.max()))

    @property
    def timeout(self) -> float | None:
        """The interval after which a row is missing, in the unit of the times."""
        return max(self.gap_steps * self.step, 2 * self.max_interval) if self.step else None

    def create_state(self) -> Array:
        """Return the last position and age, and the counts of rows and of decreasing times."""
        return np.array([0.0, -1.0, 0.0, 0.0])

    def advance(self, times: Array, state: Array) -> Ticks:
        """Return the timing of rows with N×2 times and UTC offsets. Update `state` in place."""
        (times, offsets), step = times.T, self.step or np.nan
        steps = advance_clock((times - self.origin) / step, self.gap_steps, state)
        _validate_order(int(state[3]), int(state[2]))
        times = np.where(np.isnan(times), self.origin + step * steps[0], times)
        return Ticks(*steps, times, offsets)


def _validate_order(backward_count: int, row_count: int) -> None:
    if backward_count > max(MAX_BACKWARD_COUNT, MAX_BACKWARD_FRACTION * row_count):
        raise OddbitsError(
            f"the time decreases in {backward_count:,} of {row_count:,} rows; sort the series by "
            "time"
        )
