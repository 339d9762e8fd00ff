"""The scores that are too low to raise an alarm, and those that raise one within a few samples."""

import math

import numpy as np

from oddbits.calibration.conformal import compute_tie_tolerance
from oddbits.core.space import Array

MIN_EXTREME_COUNT = 3
MAX_EXTREME_RARITY = 10_000
EXTREME_RUN_LENGTH_FACTOR = 100
"""Extreme scores of independent inliers alarm at most once in this many run lengths."""


def count_runs(mask: Array, initial_count: int) -> Array:
    """Return the number of consecutive true values that end at each index of `mask`.

    >>> count_runs(np.array([True, False, True, True]), initial_count=4)
    array([5, 0, 1, 2])
    """
    indices = np.arange(len(mask))
    return indices - np.maximum.accumulate(np.where(mask, -1 - initial_count, indices))


def find_low_limit(stratum: Array) -> float:
    """Return the largest score whose mid-rank is not above the middle. It raises no alarm."""
    tolerance = 2 * compute_tie_tolerance(stratum)
    rank_sums = stratum.searchsorted([stratum - tolerance, stratum + tolerance]).sum(axis=0)
    return float(stratum[rank_sums <= len(stratum)].max(initial=stratum[0]))


def compute_extreme_limit(stratum: Array, run_length: int) -> float:
    """Extrapolate an exponential tail to a score that is `run_length` times as rare as the maximum.

    Such a tail rises by its scale times ln(n / 2) from the median to the maximum of n scores. The
    factor is limited, so that an outage is extreme at any run length.
    """
    scale = (stratum[-1] - stratum[len(stratum) // 2]) / math.log(max(len(stratum) / 2, math.e))
    return float(stratum[-1] + scale * math.log(min(run_length, MAX_EXTREME_RARITY)))


def compute_extreme_count(calibration_count: int, run_length: int) -> int:
    """Return the number of consecutive extreme scores that raises an alarm.

    k exchangeable scores all exceed n others with probability 1 / C(n + k, k).

    >>> [compute_extreme_count(count, 43_200) for count in (2_000, 100, 20)]
    [3, 4, 9]
    """
    count = MIN_EXTREME_COUNT
    while math.comb(calibration_count + count, count) < EXTREME_RUN_LENGTH_FACTOR * run_length:
        count += 1
    return count
