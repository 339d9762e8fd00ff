"""Statistics of trailing windows.

A window of length 2w is reduced from two of length w. The order of the operations depends only on
the window, so the results do not depend on where a chunk starts.
"""

import numpy as np

from oddbits.core.space import Array

MAX_LENGTH = 128
MIN_OBSERVED_FRACTION = 0.7


def reduce_windows(operation: np.ufunc, values: Array, max_length: int) -> dict[int, Array]:
    """Reduce the windows that end at each row after the first `MAX_LENGTH`.

    Returns:
        The reductions by window length, for each power of two up to `max_length`.

    >>> reduce_windows(np.add, np.arange(MAX_LENGTH + 2), 4)[4]
    array([506, 510])
    """
    row_count, length = len(values) - MAX_LENGTH, 1
    reductions = {1: values[-row_count:]}
    while length < max_length:
        values, length = operation(values[length:], values[:-length]), 2 * length
        reductions[length] = values[-row_count:]
    return reductions


def count_observed(values: Array, ages: Array, lengths: tuple[int, ...]) -> dict[int, Array]:
    """Count each window's observed values. Give NaN if there are too few or it spans a gap."""
    counts = reduce_windows(np.add, (~np.isnan(values)).astype(np.float32), max(lengths))
    return {
        length: np.where(
            (counts[length] >= MIN_OBSERVED_FRACTION * length) & (ages[:, None] >= length - 1),
            counts[length],
            np.float32(np.nan),
        )
        for length in lengths
    }


def sum_windows(values: Array, max_length: int) -> dict[int, Array]:
    """Sum the observed values of each window."""
    return reduce_windows(np.add, np.where(np.isnan(values), 0, values), max_length)


def average_windows(values: Array, ages: Array, lengths: tuple[int, ...]) -> dict[int, Array]:
    """Average the observed values of each window. Give NaN where `count_observed` does."""
    sums, counts = sum_windows(values, max(lengths)), count_observed(values, ages, lengths)
    return {length: sums[length] / counts[length] for length in lengths}
