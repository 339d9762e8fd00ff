"""Clipping that stops one extreme training sample from setting a mean or a bandwidth."""

import numpy as np

from oddbits.core.space import Array

RANGE_MULTIPLE = 20


def winsorize(values: Array) -> Array:
    """Clip each column to [q10 − 20r, q90 + 20r], where r = q90 − q10, unless r is 0.

    >>> winsorize(np.array([0.0, 1.0] * 10 + [1e30])).max()
    np.float64(21.0)
    """
    low, high = np.quantile(values, [0.1, 0.9], axis=0, method="nearest")
    margin = np.where(high > low, RANGE_MULTIPLE * (high - low), np.inf)
    return values.clip(low - margin, high + margin)
