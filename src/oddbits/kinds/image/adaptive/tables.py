"""The contexts and the prior of the adaptive code."""

from functools import cache

import numpy as np

from oddbits.core.space import Array

CONTEXT_LIMITS = (0, 6, 24)
"""A value's context is the number of these that its local gradient exceeds."""
CONTEXT_COUNT = len(CONTEXT_LIMITS) + 1
PRIOR_WEIGHT = 32.0
RESIDUAL_MAGNITUDES = np.minimum(np.arange(256), 256 - np.arange(256))
BIN_COUNT = 9
MAGNITUDE_BINS = np.searchsorted([0, 1, 2, 4, 8, 16, 32, 64], RESIDUAL_MAGNITUDES)


@cache
def compute_log_rising_factorials(max_count: int) -> tuple[Array, Array]:
    """Tabulate log a(a+1)…(a+n−1), n ≤ `max_count`, for each prior count a and for their sum."""
    prior = 1 / (2.0 + RESIDUAL_MAGNITUDES) ** 1.5
    prior = np.append(prior / prior.sum(), 1) * PRIOR_WEIGHT
    table = np.pad(np.log(prior + np.arange(max_count)[:, None]).cumsum(0), ((1, 0), (0, 0)))
    return table[:, :-1].copy(), table[:, -1].copy()
