"""Estimates of the ratio of the known outliers' density to that of the inliers."""

__lazy_modules__ = ["oddbits.numerics.neighbours", "scipy.special"]

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.neighbours import NeighbourIndex

NEIGHBOR_COUNT = 3
DISTANCE_POWER = 6
"""The distance to the outliers is a power mean with the exponent −this, close to the minimum."""
DISTANCE_FLOOR = 0.02
"""Added to each distance, in standard deviations of a feature."""
GRID = np.linspace(-3.5, 3.5, 29)
"""The normal scores at which each feature's density ratio is stored."""
BANDWIDTH = 0.6
PRIOR_COUNT = 3
"""The outliers' density of a feature is mixed with this many samples of the inliers' density."""
MIN_DENSITY = 1e-3
MIN_RELEVANCE = 0.05


@dataclass(eq=False)
class Resemblance(Stored, tag="feedback.resemblance"):
    """Three statistics that are larger for a point that is like the outliers.

    The first two are log ratios of the distances to the nearest inliers and outliers:
    with each feature weighted by its relevance, and between normal scores. The third is naive Bayes
    on kernel densities. A feature's relevance is the Jeffreys divergence between those densities.
    """

    inliers: Array
    outliers: Array
    log_ratios: Array
    """For each feature, the log density ratio at each point of `GRID`."""
    weights: Array

    @classmethod
    def fit(cls, inliers: Array, outliers: Array) -> Self:
        inliers, outliers = inliers.astype(np.float32), outliers.astype(np.float32)
        columns = np.sort(inliers.T)
        inlier_mass, outlier_mass = (
            _compute_histograms(_compute_normal_scores(columns, x)) for x in (inliers, outliers)
        )
        kernel = np.exp(-0.5 * ((GRID[:, None] - GRID) / BANDWIDTH) ** 2)
        ratios = (outlier_mass @ kernel) / (inlier_mass @ kernel + MIN_DENSITY)
        log_ratios = np.log((len(outliers) * ratios + PRIOR_COUNT) / (len(outliers) + PRIOR_COUNT))
        relevance = ((outlier_mass - inlier_mass) * log_ratios).sum(1).clip(1e-9)
        weights = np.sqrt(relevance / relevance.mean() + MIN_RELEVANCE)
        return cls(inliers, outliers, log_ratios, weights)

    def __call__(self, points: Array) -> Array:
        """Return N×3 statistics. They are −inf for a duplicate of an inlier and of no outlier."""
        points = points.astype(np.float32)
        scores = _compute_normal_scores(self._sorted_columns, points)
        weighted, is_duplicate = self._weighted_sets.compute_log_ratios(points * self.weights)
        ranked, _ = self._ranked_sets.compute_log_ratios(scores)
        marginal = self.log_ratios[np.arange(points.shape[1]), _find_bins(scores)].sum(1)
        statistics = np.column_stack([weighted, ranked, marginal])
        return np.where(is_duplicate[:, None], -np.inf, statistics)

    def find_nearest(self, points: Array) -> tuple[Array, Array]:
        """Return the nearest outlier's index, and its distance relative to the nearest inliers'."""
        sets, queries = self._weighted_sets, points.astype(np.float32) * self.weights
        indices, distances = sets.outliers.search(queries, 1)
        inlier_distances = sets.inliers.compute_distances(queries, NEIGHBOR_COUNT).mean(1)
        return indices[:, 0], (distances[:, 0] + sets.floor) / (inlier_distances + sets.floor)

    @cached_property
    def _sorted_columns(self) -> Array:
        return np.sort(self.inliers.T)

    @cached_property
    def _weighted_sets(self) -> _PointSets:
        return _PointSets(self.inliers * self.weights, self.outliers * self.weights)

    @cached_property
    def _ranked_sets(self) -> _PointSets:
        sets = self.inliers, self.outliers
        return _PointSets(*(_compute_normal_scores(self._sorted_columns, x) for x in sets))


class _PointSets:
    def __init__(self, inliers: Array, outliers: Array) -> None:
        self.inliers, self.outliers = NeighbourIndex(inliers), NeighbourIndex(outliers)
        self.floor = DISTANCE_FLOOR * np.sqrt(inliers.var(0).mean()) + 1e-6

    def compute_log_ratios(self, points: Array) -> tuple[Array, Array]:
        """Also return the mask of the points that equal an inlier and no outlier."""
        near, far = (x.search(points, NEIGHBOR_COUNT)[1] for x in (self.inliers, self.outliers))
        log_distances = np.log(((far + self.floor) ** -DISTANCE_POWER).sum(1)) / -DISTANCE_POWER
        is_duplicate = (near[:, 0] == 0) & (far[:, 0] > 0)
        return np.log(near.mean(1) + self.floor) - log_distances, is_duplicate


def _compute_normal_scores(sorted_columns: Array, points: Array) -> Array:
    """Map each value to the normal quantile of its mid-rank in the same row of `sorted_columns`."""
    count = sorted_columns.shape[1]
    ranks = [
        column.searchsorted(values) + column.searchsorted(values, "right")
        for column, values in zip(sorted_columns, points.T, strict=True)
    ]
    return ndtri(np.arange(1, 2 * count + 2) / (2 * count + 2))[np.column_stack(ranks)]


def _find_bins(scores: Array) -> Array:
    return np.rint((scores - GRID[0]) / (GRID[1] - GRID[0])).astype(int).clip(0, len(GRID) - 1)


def _compute_histograms(scores: Array) -> Array:
    """Return the fraction of the points at each point of `GRID`, for each feature."""
    cells = _find_bins(scores) + len(GRID) * np.arange(feature_count := scores.shape[1])
    counts = np.bincount(cells.ravel(), minlength=feature_count * len(GRID))
    return counts.reshape(feature_count, -1) / len(scores)
