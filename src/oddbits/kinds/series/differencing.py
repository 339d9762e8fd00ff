"""Detection and differencing of integrated channels: counters, trends and random walks.

Such a channel leaves any range that it had in training, whereas its increments do not.
"""

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.series.clock import Ticks

BLOCK_COUNT = 64
MAX_EFFECTIVE_COUNT = 8.0
"""The 99th percentile of a random walk's `effective_count`. White noise gives about 32."""
LARGEST_STEP_COUNT = 3
MAX_LARGEST_STEP_FRACTION = 0.4
"""A random walk's largest steps between blocks make up about 0.25 of their sum of squares."""
MIN_MONOTONE_FRACTION = 0.99
"""A counter may be reset now and then."""


def is_integrated(values: Array, residuals: Array) -> bool:
    """Return whether a channel is a counter, or has a unit root or a dominant trend.

    The test is von Neumann's ratio of the block means, which noise barely affects. A channel that
    switches between a few levels has a low ratio too, but a few steps explain it.

    Args:
        values: The N values of the channel, which may be NaN.
        residuals: The same without their season.

    >>> noise = np.random.default_rng(0).normal(size=1_000)
    >>> [is_integrated(x, x) for x in (noise.cumsum(), noise, noise + 9 * (np.arange(1_000) > 400))]
    [True, False, False]
    """
    is_observed = ~np.isnan(residuals)
    signs = np.sign(np.diff(values[is_observed]))
    if (move_count := np.count_nonzero(signs)) < BLOCK_COUNT:
        return False
    if abs(signs.sum()) >= (2 * MIN_MONOTONE_FRACTION - 1) * move_count:
        return True
    blocks = np.array_split(residuals[is_observed], BLOCK_COUNT)
    means = np.array([block.mean() for block in blocks])
    squares = np.sort(np.diff(means) ** 2)
    effective_count = squares.sum() / (4 * means.var() + 1e-12)
    has_few_steps = squares[-LARGEST_STEP_COUNT:].sum() >= MAX_LARGEST_STEP_FRACTION * squares.sum()
    return bool(effective_count < MAX_EFFECTIVE_COUNT and not has_few_steps)


def difference_channels(values: Array, mask: Array, ticks: Ticks, last_values: Array) -> Array:
    """Replace the channels of N×C `values` that `mask` selects with their change per step.

    `last_values` is the row before `values`, and is updated in place. The change is missing after a
    gap or a missing value.
    """
    if not mask.any():
        return values
    steps = np.where(ticks.intervals > 0, ticks.intervals, 1)[:, None]
    # Rounding makes equal increments of different values compare equal.
    increments = (np.diff(values, axis=0, prepend=last_values[None]) / steps).astype(np.float32)
    increments[ticks.ages == 0] = np.nan
    last_values[:] = values[-1]
    return np.where(mask, increments, values)
