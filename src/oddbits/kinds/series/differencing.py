"""Detection and differencing of integrated channels: counters, trends and random walks.

Such a channel leaves any range that it had in training, whereas its increments do not.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.clock import Ticks

BLOCK_COUNT = 64
MAX_EFFECTIVE_COUNT = 5.0
"""About the 95th percentile of a random walk's `effective_count`. White noise gives about 32."""
LARGEST_STEP_COUNT = 3
MAX_LARGEST_STEP_FRACTION = 0.4
"""A random walk's largest steps between blocks make up about 0.25 of their sum of squares."""
MIN_MONOTONE_FRACTION = 0.99
MIN_MOVE_COUNT = 12
MAX_RESET_FRACTION = 0.2
"""The limit on the fraction of a counter's changes that are resets."""
RESET_RATIO = 0.5
"""A counter was reset if it falls to between 0 and this fraction of its previous value."""
MIN_LOG_LIKELIHOOD_RATIO = 2.0
MIN_POSITIVE_VALUE = 1e-30


@dataclass(eq=False)
class Differencer(Stored, tag="series.differencer"):
    """Replaces integrated channels with their change per step. Each array has C entries."""

    is_differenced: Array
    is_counter: Array
    """Whether a reset of the channel is normal. The change is then missing."""
    is_relative: Array
    """Whether the change is that of 100 × the logarithm, which is about a percentage."""

    @classmethod
    def fit(cls, values: Array, adjusted: Array) -> Self:
        """Classify the channels of N×C `values`. `adjusted` is the same without the seasons."""
        modes = [_classify_channel(*pair) for pair in zip(values.T, adjusted.T, strict=True)]
        return cls(*map(np.array, zip(*modes, strict=True)))

    def transform_rows(self, values: Array, ticks: Ticks, last_values: Array) -> Array:
        """Return N×C `values` with the change per step in each differenced channel.

        `last_values` is the row before `values`, and is updated in place. The change is missing
        after a gap or a missing value.
        """
        if not self.is_differenced.any():
            return values
        levels = np.vstack([last_values, values])
        last_values[:], is_reset = values[-1], self.is_counter & _find_resets(levels)
        positive = levels[:, self.is_relative].clip(min=MIN_POSITIVE_VALUE)
        levels[:, self.is_relative] = 100 * np.log(positive)
        steps = np.where(ticks.intervals > 0, ticks.intervals, 1)[:, None]
        # Rounding makes equal increments of different values compare equal.
        increments = (np.diff(levels, axis=0) / steps).astype(np.float32)
        increments[is_reset | (ticks.ages == 0)[:, None]] = np.nan
        return np.where(self.is_differenced, increments, values)

    def format_labels(self, names: list[str]) -> list[str]:
        """Return the name of each channel as it is modeled."""
        prefixes = np.select(
            [self.is_relative, self.is_differenced], ["% change in ", "change in "], ""
        )
        return [f"{prefix}{name}" for prefix, name in zip(prefixes, names, strict=True)]


def has_unit_root(values: Array) -> bool:
    """Return whether finite `values` are a random walk or have a dominant trend.

    The test is von Neumann's ratio of the block means, which noise barely affects. A channel that
    switches between a few levels has a low ratio too, but a few steps explain it.

    >>> noise = np.random.default_rng(0).normal(size=1_000)
    >>> [has_unit_root(x) for x in (noise.cumsum(), noise, noise + 9 * (np.arange(1_000) > 400))]
    [True, False, False]
    """
    bounds = np.arange(BLOCK_COUNT + 1) * len(values) // BLOCK_COUNT
    means = np.add.reduceat(values, bounds[:-1]) / np.diff(bounds)
    squares = np.sort(np.diff(means) ** 2)
    has_few_steps = squares[-LARGEST_STEP_COUNT:].sum() >= MAX_LARGEST_STEP_FRACTION * squares.sum()
    return bool(squares.sum() < 4 * MAX_EFFECTIVE_COUNT * means.var() and not has_few_steps)


def _classify_channel(values: Array, adjusted: Array) -> tuple[bool, bool, bool]:
    """Return whether a channel is differenced, is a counter, and has relative changes."""
    is_observed = ~np.isnan(values)
    values, adjusted = values[is_observed], adjusted[is_observed]
    signs, is_reset = np.sign(np.diff(values)), _find_resets(values)
    if (move_count := np.count_nonzero(signs)) < MIN_MOVE_COUNT:
        return False, False, False
    min_count, reset_count = MIN_MONOTONE_FRACTION * move_count, is_reset.sum()
    if (
        signs > 0
    ).sum() + reset_count >= min_count and reset_count < MAX_RESET_FRACTION * move_count:
        return True, True, False
    if (signs < 0).sum() >= min_count:
        return True, False, False
    if move_count <= BLOCK_COUNT:
        return False, False, False
    adjusted = _remove_spikes(adjusted)
    if adjusted.min() > 0 and _has_relative_changes(adjusted) and has_unit_root(np.log(adjusted)):
        return True, False, True
    return has_unit_root(adjusted), False, False


def _find_resets(values: Array) -> Array:
    return (values[1:] >= 0) & (values[1:] < RESET_RATIO * values[:-1])


def _remove_spikes(values: Array) -> Array:
    """Return the moving median of three values."""
    before, center, after = values[:-2], values[1:-1], values[2:]
    return np.maximum(np.minimum(before, center), np.minimum(np.maximum(before, center), after))


def _has_relative_changes(values: Array) -> bool:
    """Return whether the changes of positive `values` are likelier to scale with the level.

    It compares two Laplace distributions: one of the changes, and one of the relative changes.
    """
    changes, levels = np.abs(np.diff(values)), (values[1:] + values[:-1]) / 2
    if not changes.any():
        return False
    log_ratio = np.log(changes.mean() / (changes / levels).mean()) - np.log(levels).mean()
    return bool(len(changes) * log_ratio > MIN_LOG_LIKELIHOOD_RATIO)
