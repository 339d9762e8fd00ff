"""Robust estimation of the mean of each channel over a cycle, such as a day."""

from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array

MAX_DEVIATION = 4.0
"""Deviations from the median of a bin are clipped at this many standard deviations."""
MIN_Z_SCORE = 5.0
MIN_PEAK_HEIGHT = 3.0
"""In standard deviations of one row."""
MIN_PEAK_FRACTION = 0.75
"""A peak must occur in at least this fraction of the cycles."""
MIN_CYCLE_COUNT = 2.9
MIN_TWO_CYCLE_RATIO = 3.0
"""With fewer cycles than that, the profile needs this multiple of the variance of the noise."""
MIN_SPREAD_CYCLE_COUNT = 4
SPREAD_TOLERANCE = 1.5
JITTER_BIN_COUNT = 2
MIN_JITTER_BIN_COUNT = 96


class Profile(NamedTuple):
    """The estimate for B phase bins and C channels."""

    means: Array
    """B×C. They are constant for a channel that is not seasonal."""
    spreads: Array
    """B×C factors of at least 1, by which the noise in a bin exceeds the usual noise."""
    is_seasonal: Array
    leverage: Array
    """For each channel, the mean weight of a training row in its own estimate."""


def fit_profile(cycles: Array, bins: Array, bin_count: int, values: Array) -> Profile:
    """Average N×C `values` by bin. Keep the harmonics and the peaks that recur across cycles.

    The variation between cycles gives the noise spectrum of the average, so autocorrelated noise is
    not mistaken for a season. A harmonic is multiplied by 1 − 2 noise / power, if that is positive.

    >>> rows = np.arange(2_400)
    >>> noise = np.random.default_rng(0).normal(size=(2_400, 2))
    >>> profile = fit_profile(rows // 24, rows % 24, 24, noise + np.outer(rows % 24 == 3, [9, 0]))
    >>> profile.is_seasonal, profile.means[3].round() + 0
    (array([ True, False]), array([9., 0.]))
    """
    grid = _remove_levels(*_build_grid(cycles, bins, bin_count, values))
    counts = np.count_nonzero(~np.isnan(grid), axis=0)
    grid[:, counts < 2] = np.nan
    cycle_counts = counts.sum(axis=0) / np.count_nonzero(counts, axis=0).clip(min=1)
    medians = compute_quantile(grid, 0.5)
    deviations = np.abs(grid - medians)
    scale = compute_quantile(deviations.reshape(-1, values.shape[1]), 0.9) / 1.645
    limits = MAX_DEVIATION * np.fmax(compute_quantile(deviations, 0.5) / 0.675, scale)
    clipped = grid.clip(medians - limits, medians + limits)
    means = _interpolate_bins(np.nansum(clipped, axis=0) / np.where(counts > 1, counts, np.nan))
    errors = np.nan_to_num(clipped - means) / np.sqrt((counts * (counts - 1)).clip(min=1))
    bin_variances = counts * (errors**2).sum(axis=0)
    variance = bin_variances.sum(axis=0) / np.count_nonzero(counts > 1, axis=0).clip(min=1) + 1e-12

    spectrum = np.fft.rfft(means, axis=0)
    power = np.abs(spectrum[1:]) ** 2
    noise = (np.abs(np.fft.rfft(errors, axis=1)[:, 1:]) ** 2).sum(axis=0)
    noise = np.maximum(noise, _smooth_spectrum(noise)) + 1e-12
    is_seasonal = (power - noise).sum(axis=0) > MIN_Z_SCORE * np.sqrt((noise**2).sum(axis=0))
    is_seasonal &= (cycle_counts >= MIN_CYCLE_COUNT) | (
        means.var(axis=0) > MIN_TWO_CYCLE_RATIO * variance
    )
    gains = is_seasonal * (1 - 2 * noise / (power + 1e-12)).clip(min=0)
    spectrum[1:] *= gains
    smooth = np.fft.irfft(spectrum, bin_count, axis=0)

    heights = means - smooth
    is_peak = (counts >= MIN_CYCLE_COUNT) & (heights**2 > MIN_PEAK_HEIGHT**2 * variance)
    is_peak &= counts * heights**2 > MIN_Z_SCORE**2 * np.maximum(bin_variances, variance)
    is_peak &= ((grid - smooth) * heights > heights**2 / 2).sum(0) >= MIN_PEAK_FRACTION * counts
    is_seasonal |= is_peak.any(axis=0)
    has_spread = is_seasonal & (counts >= MIN_SPREAD_CYCLE_COUNT)
    return Profile(
        np.where(is_peak, means, smooth),
        np.where(has_spread, _compute_spreads(deviations, np.sqrt(variance)), 1),
        is_seasonal,
        gains.mean(axis=0) / cycle_counts.clip(min=2),
    )


def compute_quantile(values: Array, fraction: float) -> Array:
    """Return `np.nanquantile` over the first axis, without its Python loop and its warnings.

    >>> compute_quantile(np.array([[1.0, np.nan], [np.nan, np.nan], [4.0, np.nan]]), 0.5)
    array([2.5, nan])
    """
    ordered = values.reshape(len(values), -1).T.copy()
    ordered.sort()
    ranks = fraction * np.maximum(len(values) - 1 - np.isnan(ordered).sum(axis=1), 0)
    columns, indices = np.arange(len(ordered)), ranks.astype(int)
    lower, upper = ordered[columns, indices], ordered[columns, indices + (ranks > indices)]
    return (lower + (ranks - indices) * (upper - lower)).reshape(values.shape[1:])[()]


def _build_grid(cycles: Array, bins: Array, bin_count: int, values: Array) -> tuple[Array, Array]:
    """Return the K distinct cycles, and the K×B×C mean of each cycle, bin and channel."""
    cycles, indices = np.unique(cycles, return_inverse=True)
    cells, size = indices * bin_count + bins, len(cycles) * bin_count
    grid = np.empty((size, values.shape[1]))
    for index, channel in enumerate(values.T):
        counts = np.bincount(cells, ~np.isnan(channel), size)
        totals = np.bincount(cells, np.nan_to_num(channel), size)
        grid[:, index] = totals / np.where(counts > 0, counts, np.nan)
    return cycles, grid.reshape(len(cycles), bin_count, -1)


def _remove_levels(cycles: Array, grid: Array) -> Array:
    """Move each cycle to the mean level, and remove a linear trend, which would be a sawtooth."""
    if len(grid) < 2:
        return grid
    # The median of an incomplete cycle is biased, which a preliminary profile corrects.
    medians = compute_quantile(grid - compute_quantile(grid.swapaxes(0, 1), 0.5)[:, None], 0.5)
    levels = compute_quantile((grid - medians).swapaxes(0, 1), 0.5)
    lag = len(grid) // 2
    slopes = (levels[lag:] - levels[:-lag]) / (cycles[lag:] - cycles[:-lag])[:, None]
    slope = np.nan_to_num(compute_quantile(slopes, 0.5))
    trend = np.outer(np.arange(grid.shape[1]) / grid.shape[1] - 0.5, slope)
    return grid - (levels - np.nan_to_num(levels).mean(axis=0))[:, None] - trend


def _interpolate_bins(means: Array) -> Array:
    """Fill the bins that are NaN from their neighbors in the cycle, in place."""
    bins = np.arange(len(means))
    for index in np.flatnonzero(np.isnan(means).any(axis=0)):
        filled = np.flatnonzero(~np.isnan(means[:, index]))
        means[:, index] = (
            np.interp(bins, filled, means[filled, index], period=len(bins)) if len(filled) else 0
        )
    return means


def _compute_spreads(deviations: Array, scale: Array) -> Array:
    """Compare the typical deviation near each bin with that of all bins.

    The maximum over adjacent bins covers a scheduled job whose start varies by a few rows.
    """
    radius = JITTER_BIN_COUNT * (deviations.shape[1] >= MIN_JITTER_BIN_COUNT)
    shifted = [np.roll(deviations, shift, axis=1) for shift in range(-radius, radius + 1)]
    typical = compute_quantile(np.fmax.reduce(shifted), 0.5)
    return np.fmax(typical / (SPREAD_TOLERANCE * np.fmax(compute_quantile(typical, 0.5), scale)), 1)


def _smooth_spectrum(power: Array) -> Array:
    """Average each frequency with its neighbors, over a band that widens with the frequency."""
    indices, totals = np.arange(len(power)), np.cumsum(np.pad(power, ((1, 0), (0, 0))), axis=0)
    start = (indices - 2 - indices // 4).clip(min=0)
    stop = (indices + 3 + indices // 4).clip(max=len(power))
    return (totals[stop] - totals[start]) / (stop - start)[:, None]
