"""Lowering of the scores of accepted samples and of their close variants."""

__lazy_modules__ = ["oddbits.numerics.neighbours"]

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.neighbours import NeighbourIndex

ISOLATION_FRACTION = 0.5
"""A variant lies within this fraction of the accepted sample's distance to the training data."""
MAX_PROBE_COUNT = 200
MIN_RADIUS = 0.05
SCORE_MARGIN = 2.0
"""The multiple of an accepted sample's excess score that is subtracted from its variants."""
BLOCK_VALUE_COUNT = 1 << 20


@dataclass(eq=False)
class Acceptance(Stored, tag="feedback.acceptance"):
    """A ball around each of A accepted samples, in which that sample's excess score is normal.

    A variant that scores far higher than the accepted sample has a further fault, and stays
    flagged. No score rises, so the false-alarm rate can only fall.
    """

    points: Array
    radii: Array
    excesses: Array
    """How far each accepted sample's score lies above `median_score`."""
    digests: Array
    """A variant has the same unseen values, which the points cannot tell apart."""
    median_score: float
    """The median calibration score."""

    @classmethod
    def fit(
        cls,
        points: Array,
        scores: Array,
        unseen_values: Sequence[str],
        training_points: Array,
        outlier_points: Array | None,
        median_score: float,
    ) -> Self:
        """A ball is as wide as the spacing of the training samples, but holds no known outlier."""
        index, points = NeighbourIndex(training_points), points.astype(np.float32)
        spacing = np.median(index.compute_distances(training_points[:MAX_PROBE_COUNT], 2)[:, -1])
        radii = ISOLATION_FRACTION * index.compute_distances(points.astype(float), 1)[:, 0]
        radii = radii.clip(min=max(spacing, MIN_RADIUS))
        if outlier_points is not None:
            limits = NeighbourIndex(outlier_points).compute_distances(points.astype(float), 1)[:, 0]
            radii = np.minimum(radii, limits / 2).clip(min=MIN_RADIUS / 50)
        excesses = (scores - median_score).clip(0)
        return cls(points, radii, excesses, _compute_digests(unseen_values), median_score)

    def lower_scores(self, scores: Array, points: Array, unseen_values: Sequence[str]) -> Array:
        """Return the new `scores`, which are above `median_score` and stay at or above it."""
        centers, digests = self.points.astype(np.float64), _compute_digests(unseen_values)
        limits = self.radii**2 - np.vecdot(centers, centers)
        excesses, step = np.zeros(len(scores)), BLOCK_VALUE_COUNT // len(centers) + 1
        for rows in (slice(start, start + step) for start in range(0, len(scores), step)):
            block = points[rows]
            is_variant = np.vecdot(block, block)[:, None] - 2 * block @ centers.T <= limits
            is_variant &= digests[rows, None] == self.digests
            excesses[rows] = (is_variant * self.excesses).max(1)
        return np.maximum(scores - SCORE_MARGIN * excesses, self.median_score)


def _compute_digests(texts: Sequence[str]) -> Array:
    digests = (zlib.crc32(text.encode(errors="backslashreplace")) for text in texts)
    return np.fromiter(digests, np.int64, len(texts))
