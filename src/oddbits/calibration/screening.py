"""Detection of the calibration scores that come from an event, not from the steady process.

The steady process has the same tail in every block of consecutive samples. A change, a burst or a
stray value gives extreme scores in only some blocks. So the typical tail is a low quantile over the
blocks, which is unaffected until two thirds of them hold an event.
"""

import math
from itertools import takewhile

import numpy as np

from oddbits.calibration.conformal import Calibration, Scheme, compute_tie_tolerance
from oddbits.core.space import Array

TYPICAL_QUANTILE = 1 / 3
TAIL_FRACTION = 0.03
MIN_BLOCK_SIZE = 4
MIN_QUIET_COUNT = 32
SCORE_MARGIN = 6.0
"""In units of the tail's scale, so that an exponential tail exceeds it with probability e⁻⁶."""
SCALE_ERROR = 5.0
"""Widens the margin for a few scores in small blocks, whose tail scale is uncertain."""
TIED_SCALE = 0.75
"""In nats. It applies if the typical tail ties, as at 0 for known log lines."""
COUNT_MARGIN = 3.0
"""In standard deviations of a Poisson count."""
MIN_CHANGED_FRACTION = 0.1
MIN_CHANGED_BLOCK_COUNT = 2
MIN_RECENT_COUNT = 200
MIN_CALIBRATION_COUNT = 99
"""The count at which the default alpha, 0.01, is attainable. Screening never goes below it."""


def count_blocks(sample_count: int) -> int:
    """Return the number of blocks, which is also the number of scores that can be strays.

    >>> [count_blocks(count) for count in (5, 40, 10_000)]
    [1, 5, 13]
    """
    return max(min(round(math.log2(sample_count)), sample_count // MIN_BLOCK_SIZE), 1)


def select_quiet_blocks(scores: Array) -> Array:
    """Return the mask of the blocks with the lowest tails: a third, or half of a small sample."""
    blocks = np.array_split(scores, count_blocks(len(scores)))
    tail_size = math.ceil(TAIL_FRACTION * len(blocks[0]))
    ranks = np.argsort(np.argsort([np.sort(block)[-tail_size:].mean() for block in blocks]))
    fraction = np.clip(MIN_QUIET_COUNT / len(scores), TYPICAL_QUANTILE, 1 / 2)
    return np.repeat(ranks < fraction * len(blocks), list(map(len, blocks)))


def find_outlying_scores(scores: Array) -> Array:
    """Return the mask of the scores that make their block's tail far heavier than is typical.

    The j highest scores of a block are outlying if the j-th is `SCORE_MARGIN` above the typical
    score of rank j − `COUNT_MARGIN` √j. Extreme scores that recur at a steady rate are kept.

    >>> scores = np.random.default_rng(0).exponential(size=1_000)
    >>> scores[::50] = scores[700:740] = 100
    >>> find_outlying_scores(scores)[[650, 700, 739, 800]]
    array([False,  True,  True, False])
    """
    blocks = np.array_split(np.arange(len(scores)), count_blocks(len(scores)))
    size = len(blocks[-1])
    order = np.array([rows[np.argsort(-scores[rows], kind="stable")[:size]] for rows in blocks])
    typical = np.quantile(scores[order], TYPICAL_QUANTILE, axis=0, method="lower")
    tail_index = int(TAIL_FRACTION * size)
    spread = typical[tail_index] - typical[size // 2]
    is_tied = spread <= compute_tie_tolerance(typical[tail_index])
    scale = TIED_SCALE if is_tied else spread / math.log(max(size / (2 * tail_index + 1), 2))
    ranks = np.arange(1, size + 1)
    lower_ranks = np.ceil(ranks - COUNT_MARGIN * np.sqrt(ranks)).clip(1).astype(int)
    error_factors = 1 if is_tied else 1 + SCALE_ERROR / (math.sqrt(size) * ranks**2)
    fences = typical[lower_ranks - 1] + SCORE_MARGIN * scale * error_factors
    is_above = scores[order] > fences
    is_outlying = np.zeros(len(scores), bool)
    is_outlying[order] = np.logical_or.accumulate(is_above[:, ::-1], 1)[:, ::-1]
    return is_outlying


def count_recent_samples(is_outlying: Array) -> int:
    """Return how many of the latest samples represent the process as it is at their end.

    That is all of them, unless a change lasts through the last blocks.

    >>> count_recent_samples(np.arange(1_000) >= 700), count_recent_samples(np.arange(1_000) < 300)
    (300, 1000)
    """
    count = len(is_outlying)
    blocks = np.array_split(is_outlying, count_blocks(count))[::-1]
    changed_blocks = list(takewhile(lambda block: block.mean() >= MIN_CHANGED_FRACTION, blocks))
    if len(changed_blocks) < MIN_CHANGED_BLOCK_COUNT:
        return count
    return min(max(sum(map(len, changed_blocks)), MIN_RECENT_COUNT), count)


def limit_removed_groups(groups: Array, calibration_groups: Array) -> Array:
    """Return the longest prefix of `groups` whose removal leaves `MIN_CALIBRATION_COUNT` samples.

    If `calibration_groups`, the group of each sample, is already shorter, return all of `groups`.

    >>> limit_removed_groups(np.array([7, 2, 5]), np.arange(120) // 10)
    array([7, 2])
    """
    if (surplus := len(calibration_groups) - MIN_CALIBRATION_COUNT) < 0:
        return groups
    ordered = np.sort(calibration_groups)
    sizes = ordered.searchsorted(groups, "right") - ordered.searchsorted(groups)
    return groups[sizes.cumsum() <= surplus]


def build_calibration(
    scores: Array, sizes: Array, is_outlying: Array, scheme: Scheme
) -> Calibration:
    """Lower the outlying scores to the highest other score, and keep at most one for each block.

    So a few strays change no threshold that lies below them, and no threshold lies above the
    steady process. More are kept if the calibration needs them to reach `MIN_CALIBRATION_COUNT`.
    """
    if is_outlying.all():
        return Calibration.from_scores(scores, sizes, scheme)
    shortfall = MIN_CALIBRATION_COUNT - np.sum(~is_outlying)
    is_kept = ~is_outlying | (is_outlying.cumsum() <= max(count_blocks(len(scores)), shortfall))
    scores = np.minimum(scores, scores[~is_outlying].max())
    return Calibration.from_scores(scores[is_kept], sizes[is_kept], scheme)


def describe_outlying_samples(is_outlying: Array) -> list[str]:
    """Return a sentence for the fit summary, if any calibration sample is outlying."""
    if not (count := int(is_outlying.sum())):
        return []
    subject = "1 sample scores" if count == 1 else f"{count:,} samples score"
    return [f"{subject} far above the rest, as in a burst or a stray, and set no threshold."]
