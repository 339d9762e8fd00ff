"""Seasons that follow the local time: the hour, day, weekend, week, month and year."""

__lazy_modules__ = ["oddbits.kinds.series.kernel"]

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.clock import Ticks
from oddbits.kinds.series.kernel import select_shifts
from oddbits.kinds.series.profile import compute_quantile, fit_profile

HOUR, DAY, WEEK = 3_600, 86_400, 604_800
YEAR = 365.25 * DAY
TIMESTAMP_RANGE = (-62_135_596_800, 253_402_300_799)
"""The years 1 to 9999, in seconds since 1970."""
MIN_CYCLE_COUNT = 1.9
MAX_CELLS_PER_ROW = 8
"""A cycle is not fitted if the rows are too sparse to fill its grid of cycles and bins."""
BIN_OFFSET = 0.45
"""A time rounds to about the nearest bin. With 0.5, hourly rows at half past would be ties."""
SHIFTS = (0, HOUR, -HOUR)
"""A process may observe daylight saving time although its timestamps do not, or the reverse."""
SHIFT_MEMORY = 2 * DAY


class Period(NamedTuple):
    seconds: float
    max_bin_count: int
    description: str


PERIODS = {
    "hour": Period(HOUR, 720, "1 hour"),
    "day": Period(DAY, 1_440, "1 day"),
    "weekend": Period(DAY, 288, "1 day for weekends"),
    "week": Period(WEEK, 2_016, "7 days"),
    "month": Period(31 * DAY, 31, "1 month"),
    "year": Period(YEAR, 372, "1 year"),
}
"""The cycles, in the order of fitting. Each is fitted on the residuals of the earlier ones."""


@dataclass(eq=False)
class Cycle(Stored, tag="series.cycle"):
    """The additive effect of the phase in one of `PERIODS`."""

    name: str
    means: Array
    """B×C effects on the standardized values."""
    spreads: Array
    """B×C factors by which the noise exceeds its usual scale."""

    def get_effects(self, times: Array) -> tuple[Array, Array]:
        """Return the N×C means and spreads at N local times."""
        _, bins, is_included = locate_times(self.name, times, len(self.means))
        mask = is_included[:, None]
        return np.where(mask, self.means[bins], 0), np.where(mask, self.spreads[bins], 1)


@dataclass(eq=False)
class Calendar(Stored, tag="series.calendar"):
    """The sum of several cycles, evaluated at the local time of each row."""

    cycles: list[Cycle]
    noise_scale: Array
    """The standard deviation of each channel around the sum."""
    step: float
    """The sampling interval in seconds."""
    utc_offset: float
    """The offset of the last training row, in seconds."""

    @classmethod
    def fit(cls, ticks: Ticks, values: Array, step: float) -> tuple[Self, Array] | None:
        """Fit on N×C standardized values. Also return the leverage of each channel.

        Returns None if no cycle is significant.
        """
        offsets = _fill_offsets(ticks.utc_offsets, 0.0)
        times, cycles, leverage = ticks.times + offsets, [], np.zeros(values.shape[1])
        for name, (seconds, max_bin_count, _) in PERIODS.items():
            bin_count = round(seconds / step)
            if name in ("month", "year") and step < 1.5 * DAY:
                bin_count = max_bin_count
            bin_count = min(bin_count, max_bin_count)
            if bin_count < 2 or np.ptp(times) + step < MIN_CYCLE_COUNT * seconds:
                continue
            indices, bins, rows = locate_times(name, times, bin_count)
            cycle_count = len(np.unique(indices[rows]))
            if cycle_count < 2 or cycle_count * bin_count > MAX_CELLS_PER_ROW * rows.sum():
                continue
            profile = fit_profile(indices[rows], bins[rows], bin_count, values[rows])
            if profile.is_seasonal.any():
                means = (profile.means * profile.is_seasonal).astype(np.float32)
                cycles.append(Cycle(name, means, profile.spreads.astype(np.float16)))
                values = values - cycles[-1].get_effects(times)[0]
                leverage += profile.leverage * rows.mean()
        if not cycles:
            return None
        noise_scale = np.fmax(compute_quantile(np.abs(values), 0.9) / 1.645, 0.01)
        return cls(cycles, noise_scale, step, float(offsets[-1])), leverage

    def create_state(self) -> Array:
        """Return the last UTC offset, the index of the current shift, and each shift's cost."""
        return np.array([self.utc_offset, 0, *[1] * len(SHIFTS)], float)

    def predict_rows(self, ticks: Ticks, values: Array, state: Array) -> tuple[Array, Array]:
        """Return the N×C means and spreads, given only earlier rows. Update `state` in place."""
        offsets = _fill_offsets(ticks.utc_offsets, state[0])
        times, state[0] = ticks.times + offsets, offsets[-1]
        if self.step > HOUR or all(cycle.name != "day" for cycle in self.cycles):
            return self._sum_effects(times)
        effects = self._sum_effects(np.add.outer(SHIFTS, times).ravel())
        means, spreads = (array.reshape(len(SHIFTS), *values.shape) for array in effects)
        errors = (values - means) / (spreads * self.noise_scale)
        shifts, rows = select_shifts(errors, self.step / SHIFT_MEMORY, state[1:]), range(len(times))
        return means[shifts, rows], spreads[shifts, rows]

    def _sum_effects(self, times: Array) -> tuple[Array, Array]:
        means, spreads = zip(*(cycle.get_effects(times) for cycle in self.cycles), strict=True)
        return np.sum(means, axis=0, dtype=float), np.max(spreads, axis=0).astype(float)


def locate_times(name: str, times: Array, bin_count: int) -> tuple[Array, Array, Array]:
    """Return the cycle index and the bin of each local time, and whether the cycle applies to it.

    The last day of a month is always in the last bin of the month.

    >>> times = np.array(["2026-02-01", "2026-02-28", "2026-03-28"], "M8[s]").astype(float)
    >>> locate_times("month", times, 31)[1]
    array([ 0, 30, 27])
    """
    times, is_included = times.clip(*TIMESTAMP_RANGE), np.ones(len(times), bool)
    if name in ("month", "year"):
        days = (times // DAY).astype(np.int64).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        day_indices = (days - months).astype(np.int64)
        if name == "month":
            day_indices[(days + np.timedelta64(1, "D")).astype(months.dtype) != months] = 30
            positions = (31 * months.astype(np.int64) + day_indices) * bin_count // 31
        else:
            positions = (31 * months.astype(np.int64) + day_indices) * bin_count // 372
    else:
        positions = np.floor(times * (bin_count / PERIODS[name].seconds) + BIN_OFFSET).astype(int)
    indices, bins = np.divmod(positions, bin_count)
    if name == "weekend":
        is_included = (indices + 3) % 7 >= 5  # 1970-01-01 was a Thursday.
    return indices, bins, is_included


def _fill_offsets(offsets: Array, initial: float) -> Array:
    """Replace each NaN with the latest offset before it."""
    offsets = np.append(initial, offsets)
    return offsets[np.maximum.accumulate(np.arange(len(offsets)) * ~np.isnan(offsets))][1:]
