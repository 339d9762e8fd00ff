"""Standardisation of a score by sample length."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Evidence, Examples, Score
from oddbits.core.space import Array
from oddbits.core.stored import learned

MIN_BIN_COUNT = 60
"""The minimum number of samples in a length bin."""
MIN_BIN_RATIO = 1.3
"""The minimum ratio of the upper to the lower bound of a length bin."""
TAIL_FRACTION = 0.15
EXTRAPOLATION_RATIO = 40
MAX_LENGTH_FACTOR = 8


@dataclass(eq=False)
class LengthNormalized(Score, tag="score.length-normalized"):
    """(S − median) / scale, both estimated on inliers of about the same length.

    The standard deviation of a mean over n symbols is proportional to 1/√n, so without this, short
    samples cause most false alarms. That scaling interpolates between length bins and extrapolates
    to shorter samples. Longer samples vary more than it predicts (a genome has genomic islands), so
    their effective length is that of the last bin until they are `EXTRAPOLATION_RATIO` times
    longer, and at most `MAX_LENGTH_FACTOR` times that.
    """

    score: Score
    lengths: Array = learned()
    """The geometric mean length of each bin."""
    medians: Array = learned()
    scales: Array = learned()
    """The scale of each bin, multiplied by the square root of its length."""

    @property
    def needs(self) -> Collection[str]:
        return self.score.needs

    def fit(self, examples: Examples) -> Self:
        score = self.score.fit(examples)
        values, sizes = score(examples.normal), examples.normal["dimensions"]
        bins = _split_by_length(sizes)
        lengths = np.array([np.exp(np.log(sizes[rows]).mean()) for rows in bins])
        medians = np.array([np.median(values[rows]) for rows in bins])
        residuals = (values - np.interp(np.log(sizes), np.log(lengths), medians)) * np.sqrt(sizes)
        # A bin of identical log lines has a scale of 0.
        min_scale = max(_compute_tail_mean(np.abs(residuals)) / 4, 1e-3)
        scales = np.array([max(_compute_tail_mean(residuals[rows]), min_scale) for rows in bins])
        return replace(self, score=score, lengths=lengths, medians=medians, scales=scales)

    def __call__(self, evidence: Evidence) -> Array:
        sizes, max_length = evidence["dimensions"], self.lengths[-1]
        factors = (sizes / (EXTRAPOLATION_RATIO * max_length)).clip(1, MAX_LENGTH_FACTOR)
        sizes = np.minimum(sizes, max_length) * factors
        log_sizes, knots = np.log(sizes), np.log(self.lengths)
        residuals = self.score(evidence) - np.interp(log_sizes, knots, self.medians)
        return residuals * np.sqrt(sizes) / np.interp(log_sizes, knots, self.scales)


def _split_by_length(sizes: Array) -> list[Array]:
    """Return the sample indices of each bin, shortest first. Equal lengths share a bin."""
    order = np.argsort(sizes, kind="stable")
    sorted_sizes, boundaries, start = sizes[order], [], 0
    while start + 2 * MIN_BIN_COUNT <= len(sizes):
        max_size = max(sorted_sizes[start] * MIN_BIN_RATIO, sorted_sizes[start + MIN_BIN_COUNT - 1])
        start = int(np.searchsorted(sorted_sizes, max_size, side="right"))
        if start + MIN_BIN_COUNT <= len(sizes):
            boundaries.append(start)
    return np.split(order, boundaries)


def _compute_tail_mean(values: Array) -> float:
    return float(np.sort(values)[-1 - int(TAIL_FRACTION * len(values)) :].mean())
