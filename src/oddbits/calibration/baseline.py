"""The drift baseline: intervals of each statistic, and the calibration sample count in each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored

MAX_FLOAT = float(np.finfo(np.float64).max)
DECILES = np.arange(1, 10) / 10
TAIL_RATIO = 2.5
"""Beyond the last decile, the ratio between the sample counts of consecutive tail regions."""


class Change(IntEnum):
    """What an excess of samples in a region implies. The values are stored in model files."""

    HIGHER = 0
    LOWER = 1
    MORE_FREQUENT = 2
    LESS_FREQUENT = 3
    """This region is the complement of its interval."""
    PHASE = 4
    """This region is a weekday or a part of the day. Its excess is no shift."""


@dataclass(frozen=True)
class DriftStatistic:
    """One statistic of the N calibration samples. NaN is missing, and +inf out of vocabulary.

    If the final model could give a sample another value than its cross-fitted one, `low` and
    `high` bracket that value, and the sample counts in every region that it could fall in.
    """

    low: Array
    high: Array
    weight: float
    """The fraction of the significance level that is allocated to this statistic."""
    category_count: int = 0
    """0 for a numeric statistic."""
    one_sided: bool = False
    is_cyclic: bool = False


class Region(NamedTuple):
    change: Change
    start: float
    stop: float
    mask: Array
    """The calibration samples in the region."""


@dataclass(eq=False)
class DriftBaseline(Stored, tag="drift-baseline"):
    """Arrays with one entry for each region [start, stop], ordered by statistic.

    >>> values = np.arange(4.0)
    >>> baseline = DriftBaseline.fit([DriftStatistic(values, values, 1, 0, True)], np.ones(4))
    >>> baseline.counts, baseline.count_samples([np.array([0.5, 2.5, 9.0])])
    (array([0, 1, 2, 3]), array([1, 2, 2, 3]))
    """

    statistic_index: Array
    change: Array
    start: Array
    stop: Array
    counts: Array
    """The number of calibration samples in the region."""
    design_effect: Array
    """The mean group size of those samples, by which their effective count is smaller."""
    weight: Array
    """The fraction of the significance level that is allocated to the region."""
    sample_count: int

    @classmethod
    def fit(cls, statistics: Sequence[DriftStatistic], group_sizes: Array) -> Self:
        """Build the regions. `group_sizes` has the size of each calibration sample's group."""
        rows, median_size = [], np.median(group_sizes)
        total_weight = sum(statistic.weight for statistic in statistics)
        for index, statistic in enumerate(statistics):
            regions = list(_build_regions(statistic))
            weight = statistic.weight / total_weight / len(regions)
            for *bounds, mask in regions:
                count = np.count_nonzero(mask)
                design_effect = (group_sizes @ mask + median_size) / (count + 1)
                rows.append((index, *bounds, count, design_effect, weight))
        indices, change, start, stop, counts, effects, weights = map(
            np.array, zip(*rows, strict=True)
        )
        return cls(indices, change, start, stop, counts, effects, weights, len(group_sizes))

    def count_samples(self, values: Sequence[Array]) -> Array:
        """Return the sample count of each region, given the samples' values of each statistic.

        The counts of disjoint chunks add up to those of their union.
        """
        offsets = np.flatnonzero(np.diff(self.statistic_index)) + 1
        bounds = np.split(self.start, offsets), np.split(self.stop, offsets)
        counts = np.concatenate(
            [
                ordered.searchsorted(stop, "right") - ordered.searchsorted(start, "left")
                for ordered, start, stop in zip(map(np.sort, values), *bounds, strict=True)
            ]
        )
        return np.where(self.change == Change.LESS_FREQUENT, len(values[0]) - counts, counts)

    def compute_limits(self, distance: float) -> Array:
        """Return 2×J lower and upper limits, `distance` interdecile ranges beyond the deciles.

        A statistic that has no quantiles has infinite limits.

        >>> values = np.r_[:99, 1e9]
        >>> DriftBaseline.fit([DriftStatistic(values, values, 1)], np.ones(100)).compute_limits(1)
        array([[-69.],
               [168.]])
        """
        indices, is_null = self.statistic_index, np.isnan(self.start)
        present_counts = np.bincount(
            indices, self.counts * (is_null & (self.change == Change.LESS_FREQUENT))
        )
        is_tail = self.counts <= DECILES[0] * present_counts[indices]
        low, high = np.outer([-np.inf, np.inf], np.ones(len(present_counts)))
        np.maximum.at(
            low, indices, np.where(is_tail & (self.change == Change.LOWER), self.stop, -np.inf)
        )
        np.minimum.at(
            high, indices, np.where(is_tail & (self.change == Change.HIGHER), self.start, np.inf)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            margins = distance * (high - low)
            return np.array([low - margins, high + margins])


def _build_regions(statistic: DriftStatistic) -> Iterator[Region]:
    values, categories = statistic.high, range(statistic.category_count)
    if statistic.is_cyclic:
        yield from (Region(Change.PHASE, phase, phase, values == phase) for phase in categories)
        return
    for category in categories:
        yield Region(Change.MORE_FREQUENT, category, category, values == category)
        yield Region(Change.LESS_FREQUENT, category, category, values != category)
    if not categories:
        for start, mask in _find_upper_tails(values):
            yield Region(Change.HIGHER, start, MAX_FLOAT, mask)
        if statistic.one_sided:
            return
        for start, mask in _find_upper_tails(-statistic.low):
            yield Region(Change.LOWER, -MAX_FLOAT, -start, mask)
    # Categories that occur once estimate the probability of unseen ones (Good, 1953).
    singletons = [category for category in categories if np.count_nonzero(values == category) == 1]
    yield Region(Change.MORE_FREQUENT, np.inf, np.inf, np.isin(values, [*singletons, np.inf]))
    yield Region(Change.MORE_FREQUENT, np.nan, np.nan, np.isnan(values))
    yield Region(Change.LESS_FREQUENT, np.nan, np.nan, ~np.isnan(values))


def _find_upper_tails(values: Array) -> Iterator[tuple[float, Array]]:
    """Yield the start and mask of the tail above each decile, tail quantile and the maximum."""
    values = np.where(np.isfinite(values), values, -np.inf)
    step_count = math.ceil(math.log(len(values), TAIL_RATIO))
    fractions = np.concatenate([DECILES[0] / TAIL_RATIO ** np.arange(1, step_count), DECILES])
    quantiles = np.sort(values)[::-1][(fractions * len(values)).astype(int)]
    for quantile in np.unique(quantiles[np.isfinite(quantiles)])[::-1]:
        yield math.nextafter(quantile, math.inf), values > quantile
