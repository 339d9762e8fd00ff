"""A season whose period is estimated from the values, and does not follow the calendar."""

__lazy_modules__ = ["oddbits.kinds.series.kernel"]

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.kernel import track_phase
from oddbits.kinds.series.profile import MIN_CYCLE_COUNT, fit_profile

MIN_ROW_COUNT = 64
MIN_BIN_COUNT = 256
MAX_BIN_COUNT = 2048
MAX_UNEXPLAINED_FRACTION = 0.9
"""A period must leave at most this fraction of the variance of held-out cycles."""
MIN_SAFE_CYCLE_COUNT = 8
"""A random walk can resemble fewer cycles than this, so they must halve the variance."""
MIN_IMPROVEMENT = 0.95
"""A later candidate period must multiply the unexplained variance by at most this."""
MAX_SEARCH_VALUE = 8.0
"""Standardized values are clipped, so that an outlier does not hide the period."""
MIN_LEVEL_MEMORY = 128
MIN_PHASE_MEMORY = 1024
MAX_PHASE_COST = 9.0
"""The limit on one row's squared error under a phase offset, in noise variances."""


@dataclass(eq=False)
class Season(Stored, tag="series.season"):
    """The mean of each channel over one period.

    The phase of new rows is their clock position plus an offset: the one that best fits the earlier
    rows. It finds the phase of a series without times, and follows an inexact period.
    """

    has_known_phase: ClassVar[bool] = False
    """Whether the phase at the start of a stream follows from its times."""
    tracks_level: ClassVar[bool] = True
    """Whether the phase is fitted around the level of the stream."""

    period: float
    """In steps."""
    profile: Array
    """B×C means at B equally spaced phases."""
    spreads: Array
    """B×C factors by which the noise exceeds its usual scale."""
    projection: Array
    """C weights that combine the channels into one seasonal signal with unit noise variance."""

    @classmethod
    def fit(
        cls, positions: Array, values: Array, period: float | None
    ) -> tuple[Self, Array] | None:
        """Fit on N×C standardized values. Also return the leverage of each channel.

        Returns None if `period`, which is from `find_period`, is None or not significant.
        """
        if not period:
            return None
        bin_count = _count_bins(period)
        bins = _find_bins(positions, period, bin_count)
        estimate = fit_profile(positions // period, bins, bin_count, values)
        if not estimate.is_seasonal.any():
            return None
        spectrum = np.fft.rfft(estimate.means, axis=0)
        factor = math.ceil(MIN_BIN_COUNT / bin_count)
        if factor > 1 and bin_count % 2 == 0:
            spectrum[-1] /= 2  # Upsampling splits the Nyquist term between two frequencies.
        profile = factor * np.fft.irfft(spectrum, factor * bin_count, axis=0)
        residuals = np.nan_to_num(values - profile[_find_bins(positions, period, len(profile))])
        residuals = residuals.clip(-MAX_SEARCH_VALUE, MAX_SEARCH_VALUE)
        scales = residuals.std(axis=0) + 0.1
        weights = np.linalg.svd((profile - profile.mean(axis=0)) / scales, False)[2][0] / scales
        projection = weights / ((residuals @ weights).std() + 0.1)
        phases = np.arange(len(profile)) * (period / len(profile))
        spreads = estimate.spreads[_find_bins(phases, period, bin_count)].astype(np.float16)
        return cls(period, profile, spreads, projection), estimate.leverage

    def create_state(self, is_phase_known: bool) -> dict[str, Array]:
        """Return the cost of each phase offset. Offset 0 continues the training data."""
        costs = np.full(len(self.profile), self._memory if is_phase_known else 1.0, np.float32)
        costs[0] = 0
        return {"phase_costs": costs} | ({"phase_level": np.zeros(1)} if self.tracks_level else {})

    def predict_rows(
        self, positions: Array, values: Array, state: dict[str, Array]
    ) -> tuple[Array, Array]:
        """Return the N×C means and spreads, given only earlier rows. Update `state` in place."""
        bins = _find_bins(positions, self.period, len(self.profile))
        decay = 1 - 1 / self._memory
        costs, level = state["phase_costs"], state.get("phase_level", np.zeros(1))
        rate = self.tracks_level / max(self.period, MIN_LEVEL_MEMORY)
        bins = track_phase(
            values, bins, self.profile, self.projection, decay, MAX_PHASE_COST, rate, costs, level
        )
        return self.profile[bins], self.spreads[bins]

    @cached_property
    def _memory(self) -> float:
        return max(MIN_PHASE_MEMORY, 2 * self.period)


def find_period(positions: Array, values: Array) -> float | None:
    """Return the period in steps that best predicts held-out cycles, or None if none does."""
    span = np.ptp(positions) + 1
    if len(values) < MIN_ROW_COUNT:
        return None
    values = values.clip(-MAX_SEARCH_VALUE, MAX_SEARCH_VALUE)
    values = values - np.nan_to_num(values).mean(axis=0)
    total = np.nansum(values**2)
    best_period, max_error = None, MAX_UNEXPLAINED_FRACTION * total
    for period in dict.fromkeys(_propose_periods(positions, values)):
        if 2 <= period <= span / MIN_CYCLE_COUNT:
            error = np.nansum((values - _predict_halves(positions, values, period)) ** 2)
            is_safe = span >= MIN_SAFE_CYCLE_COUNT * period
            if error < max_error and (is_safe or error < total / 2):
                best_period, max_error = period, MIN_IMPROVEMENT * error
    return best_period


def _propose_periods(positions: Array, values: Array) -> Iterator[float]:
    """Yield multiples of the highest peaks of the spectrum and of the autocorrelation."""
    indices = np.rint(positions - positions.min())
    if (count := int(indices.max()) + 1) > 8 * len(values):
        return
    size, grid = 2 ** math.ceil(math.log2(4 * count)), np.zeros(count)
    power = np.zeros(size // 2 + 1)
    for channel in values.T:
        grid[indices.astype(int)] = np.nan_to_num(channel)
        power += np.abs(np.fft.rfft(grid, size)) ** 2
    correlation = np.fft.irfft(power)[: int(count / MIN_CYCLE_COUNT) + 1]
    is_peak = correlation - np.minimum.accumulate(correlation) > 0.1 * correlation[0]
    first_index = math.ceil(MIN_CYCLE_COUNT * size / count)
    peak_period = size / (first_index + int(power[first_index:].argmax()))
    periods = [multiple * peak_period for multiple in (1, 2, 3, 4, 7)]
    if is_peak.any():
        periods.append(float(np.where(is_peak, correlation, -np.inf).argmax()))
    for period in sorted(periods):
        frequencies = 1 / period + np.linspace(-0.5, 0.5, 201) / count
        harmonics = np.outer(frequencies * size, np.arange(1, min(period // 2, 8) + 1))
        harmonic_power = _interpolate_power(power, harmonics).sum(axis=1)
        refined = float(1 / frequencies[harmonic_power.argmax()])
        yield from (float(round(refined)), refined)


def _interpolate_power(power: Array, indices: Array) -> Array:
    """Interpolate quadratically, which locates a peak between two frequencies."""
    nearest = np.rint(indices).astype(int).clip(1, len(power) - 2)
    below, center, above = (power[nearest + shift] for shift in (-1, 0, 1))
    offset = (indices - nearest).clip(-1, 1)
    return center + offset * (above - below + offset * (above + below - 2 * center)) / 2


def _count_bins(period: float) -> int:
    is_integer = abs(period - round(period)) < 1e-9
    return min(round(period) if is_integer else max(math.ceil(period), 32), MAX_BIN_COUNT)


def _find_bins(positions: Array, period: float, bin_count: int) -> Array:
    return np.rint(positions % period * (bin_count / period)).astype(np.int64) % bin_count


def _predict_halves(positions: Array, values: Array, period: float) -> Array:
    """Predict the even cycles by the profile of the odd ones, and the reverse.

    A profile is the mean of each phase bin and channel. Empty bins are interpolated.
    """
    bin_count, cycles = _count_bins(period), np.floor(positions / period)
    bins = np.rint((positions - cycles * period) * (bin_count / period)).astype(np.int64)
    cells = np.where(bins == bin_count, 0, bins) + bin_count * (cycles.astype(np.int64) & 1)
    means = np.zeros((2, bin_count, values.shape[1]))
    for index, channel in enumerate(values.T):
        is_observed = ~np.isnan(channel)
        counts, totals = (
            np.bincount(cells, weights, 2 * bin_count).reshape(2, -1)
            for weights in (is_observed, np.where(is_observed, channel, 0))
        )
        means[:, :, index] = totals / counts.clip(min=1)
        for half in (0, 1):
            if 0 < len(filled := np.flatnonzero(counts[half])) < bin_count:
                averages = means[half, filled, index]
                means[half, :, index] = np.interp(
                    np.arange(bin_count), filled, averages, period=bin_count
                )
    return means[::-1].reshape(2 * bin_count, -1)[cells]
