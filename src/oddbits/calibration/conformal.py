"""Conformal p-values (Bates, Candès, Lei, Romano and Sesia, 2023)."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.core.space import Array
from oddbits.core.stored import Stored

type Scheme = Literal["held-out", "cross-fitted", "leave-one-out", "forward"]

TIE_TOLERANCE = 1e-9
"""The relative difference below which two scores tie, so that rounding cannot break a tie."""
MIN_STRATUM_SIZE = 500
MAX_STRATUM_COUNT = 4


@dataclass(eq=False)
class Calibration(Stored, tag="calibration"):
    """The sorted scores of n inliers, each computed by a fit that excluded it.

    p(x) = (1 + #{Sⱼ ≥ S(x)}) / (n + 1). With held-out samples, Pr(p ≤ α) ≤ α on average over
    calibration sets. Cross-fitted scores come from fits on slightly less data than the final fit,
    so the bound is approximate and usually conservative. Samples that vary in size are stratified
    by size, so the bound holds for short and long samples separately.

    >>> calibration = Calibration.from_scores(np.arange(9.0), np.ones(9), "held-out")
    >>> calibration.compute_p_values(np.array([-1.0, 7.0, 99.0]), np.ones(3))
    array([1. , 0.3, 0.1])
    """

    strata: list[Array]
    edges: Array
    """The sample sizes at which the second and later strata start."""
    scheme: Scheme

    @classmethod
    def from_scores(cls, scores: Array, sizes: Array, scheme: Scheme) -> Self:
        """Build a calibration from the score and the dimension count of each inlier."""
        edges = _compute_edges(np.sort(sizes))
        indices = np.searchsorted(edges, sizes, side="right")
        scores = scores + compute_tie_tolerance(scores)
        strata = [np.sort(scores[indices == index]) for index in range(len(edges) + 1)]
        return cls(strata, edges, scheme)

    def __len__(self) -> int:
        return sum(map(len, self.strata))

    def find_strata(self, sizes: Array) -> Array:
        """Return the index of the stratum of each sample size."""
        return np.searchsorted(self.edges, sizes, side="right")

    def compute_p_values(self, scores: Array, sizes: Array) -> Array:
        """Return the p-value of each sample, given its score and its dimension count."""
        indices = self.find_strata(sizes)
        p_values = np.empty(len(scores))
        for index, stratum in enumerate(self.strata):
            rows = indices == index
            tail_counts = len(stratum) - np.searchsorted(stratum, scores[rows], side="left")
            p_values[rows] = (1 + tail_counts) / (len(stratum) + 1)
        return p_values

    @property
    def min_stratum_size(self) -> int:
        return min(map(len, self.strata))

    def get_segment_sizes(self) -> list[int]:
        """Return the distinct calibration sizes of the segments, if there are segments."""
        return []

    @property
    def min_alpha(self) -> float:
        """The smallest p-value that is attainable in every stratum."""
        return 1 / (self.min_stratum_size + 1)

    def clip_alpha(self, alpha: float) -> float:
        """Return `max(alpha, min_alpha)`."""
        return max(validate_probability("alpha", alpha), self.min_alpha)

    def validate_alpha(self, alpha: float) -> float:
        """Return `alpha`, or raise `OddbitsError` if it is below `min_alpha`."""
        if self.clip_alpha(alpha) > alpha:
            raise OddbitsError(
                f"alpha={alpha:g} {self.describe_shortfall(math.ceil(1 / alpha) - 1)}; use an "
                f"alpha of at least 1/{self.min_stratum_size + 1}, or calibrate on more data"
            )
        return alpha

    def describe_shortfall(self, required_count: int) -> str:
        """Return the part of an error message that compares required and actual sample counts."""
        unit = "calibration samples" + " of each length" * bool(len(self.edges))
        count = self.min_stratum_size
        return f"needs at least {required_count:,} {unit}, and this model has {count:,}"

    def compute_thresholds(self, alpha: float) -> Array:
        """Return, for each stratum, the score above which p ≤ `clip_alpha(alpha)`."""
        alpha, thresholds = self.clip_alpha(alpha), []
        for stratum in self.strata:
            p_values = np.arange(1, len(stratum) + 1) / (len(stratum) + 1)
            thresholds.append(stratum[-np.count_nonzero(p_values <= alpha)])
        return np.array(thresholds)


def compute_tie_tolerance(scores: Array) -> Array:
    """Return the amount by which `Calibration` raises each score that it stores."""
    return TIE_TOLERANCE * (1 + np.abs(scores))


def raise_tied_scores(scores: Array, final_scores: Array) -> Array:
    """Raise the cross-fitted `scores` of repeated samples to their scores under the final fit.

    Every occurrence of such a sample in new data has its final score. If that exceeded its
    cross-fitted scores, all of them could be flagged.

    >>> raise_tied_scores(np.array([1.0, 4.0, 2.0]), np.array([3.0, 3.0, 9.0]))
    array([3., 4., 2.])
    """
    ordered, tolerance = np.sort(final_scores), compute_tie_tolerance(final_scores)
    lower, upper = ordered.searchsorted([final_scores - tolerance, final_scores + tolerance])
    return np.where(upper - lower > 1, np.maximum(scores, final_scores), scores)


def _compute_edges(sorted_sizes: Array) -> Array:
    """Split the sizes into strata of about equal count, none below `MIN_STRATUM_SIZE`."""
    count = len(sorted_sizes)
    stratum_count = min(count // MIN_STRATUM_SIZE, MAX_STRATUM_COUNT)
    starts = [0]
    for index in range(1, stratum_count):
        start = int(np.searchsorted(sorted_sizes, sorted_sizes[index * count // stratum_count]))
        if start - starts[-1] >= MIN_STRATUM_SIZE:
            starts.append(start)
    return sorted_sizes[starts[1:]]
