"""Standardization of channels, which outliers in the training data do not affect."""

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.series.profile import compute_quantile

LINEAR_RANGE = 16.0
"""Standardized values are compressed logarithmically beyond about this magnitude."""
MIN_SCALE = 0.01
BLOCK_COUNT = 32
RECURRENT_QUANTILE = 0.85
"""A deviation recurs if it is at most this quantile of the maxima of `BLOCK_COUNT` blocks."""
OUTLIER_FACTOR = 5.0
MIN_LASTING_LENGTH = 16
MAX_STEP_COUNT = 3
MIN_STEP_HEIGHT = 4.0
"""In standard deviations of the residuals around the levels."""


def fit_standardization(values: Array, resolution: Array) -> tuple[Array, Array, Array]:
    """Return the center and the scale of each channel, and the standardized N×C `values`."""
    inliers = np.where(find_outliers(values), np.nan, values)
    center = average_observed(inliers)
    scale = np.sqrt(average_observed((inliers - center) ** 2))
    is_constant = scale <= 1e-6 * resolution + 1e-14 * np.abs(center)
    scale = np.where(is_constant, MIN_SCALE * np.maximum(np.abs(center), resolution), scale)
    return center, scale, compress((values - center) / scale)


def find_outliers(values: Array) -> Array:
    """Return the mask of the N×C `values` that far exceed every deviation that recurs.

    A stray value or a burst is confined to a few blocks of rows, unlike the spikes of a channel
    with heavy tails. A deviation that lasts until the last row is a new level, and not an outlier.

    >>> values = np.random.default_rng(0).normal(size=(1_000, 1))
    >>> values[500:503], values[-50:] = 30, 30
    >>> np.flatnonzero(find_outliers(values))
    array([500, 501, 502])
    """
    deviations = np.abs(values - compute_quantile(values, 0.5))
    starts = np.unique(np.arange(BLOCK_COUNT) * len(values) // BLOCK_COUNT)
    recurrent = compute_quantile(np.fmax.reduceat(deviations, starts), RECURRENT_QUANTILE)
    is_lasting = np.logical_and.accumulate(~(deviations <= recurrent)[::-1])[::-1]
    is_lasting &= is_lasting.sum(axis=0) >= MIN_LASTING_LENGTH
    return (deviations > OUTLIER_FACTOR * recurrent) & ~is_lasting


def find_level_offsets(residuals: Array) -> Array:
    """Return the offset of each of N `residuals` from the last level, if a few steps dominate them.

    Binary segmentation adds the step that explains the most variance. It keeps the most steps that
    all exceed `MIN_STEP_HEIGHT`.

    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> find_level_offsets(noise + 9 * (np.arange(300) >= 100))[[0, 99, 100]].round()
    array([-9., -9.,  0.])
    """
    rows = np.flatnonzero(~np.isnan(residuals))
    values, bounds, offsets = residuals[rows], [0, len(rows)], np.zeros(len(residuals))
    totals, indices = np.append(0, values.cumsum()), np.arange(len(rows))
    for _ in range(MAX_STEP_COUNT * (len(rows) > 2 * MIN_LASTING_LENGTH)):
        starts, stops = (np.repeat(ends, np.diff(bounds)) for ends in (bounds[:-1], bounds[1:]))
        before, after = indices - starts, stops - indices
        sums = (
            totals[:-1]
            - totals[starts]
            - before * (totals[stops] - totals[starts]) / (stops - starts)
        )
        gains = sums**2 * (stops - starts) / (before * after).clip(min=1)
        gains[np.minimum(before, after) < MIN_LASTING_LENGTH] = 0
        if not gains.any():
            break
        bounds = sorted([*bounds, int(gains.argmax())])
        levels = np.diff(totals[bounds]) / np.diff(bounds)
        fitted = levels.repeat(np.diff(bounds))
        if np.abs(np.diff(levels)).min() > MIN_STEP_HEIGHT * (values - fitted).std():
            offsets[rows] = fitted - levels[-1]
    return offsets


def compress(values: Array) -> Array:
    """Compress the standardized values that are beyond `LINEAR_RANGE`."""
    return LINEAR_RANGE * np.arcsinh(values / LINEAR_RANGE)


def expand(values: Array) -> Array:
    """Invert `compress`."""
    return LINEAR_RANGE * np.sinh((values / LINEAR_RANGE).clip(-100, 100))


def average_observed(values: Array) -> Array:
    """Return the mean of each column without its NaNs, or 0 if it has no other value."""
    return np.nansum(values, axis=0) / np.count_nonzero(~np.isnan(values), axis=0).clip(min=1)
