"""The metric in which table rows are compared, learned without labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.column_encoder import ColumnEncoder
from oddbits.numerics.neighbours import NeighbourIndex
from oddbits.numerics.transforms import (
    MAX_AXIS_COUNT,
    LowRankLinearMap,
    PrincipalAxes,
    QuantileTransform,
)

PROBE_COUNT = 2_000
MAX_MAGNITUDE = 1e9
IMPUTATION_ITERATION_COUNT = 12


@dataclass(eq=False)
class Standardizer(Stored, tag="standardizer"):
    """Maps rows to points with unit variance for each column, and imputes missing cells."""

    encoder: ColumnEncoder
    weight: Array
    """The square root of each feature's fraction of its column's variance."""
    smoothing: LowRankLinearMap | None
    """Shrinks a point towards the principal axes. None if no training cell was missing."""

    @classmethod
    def fit(cls, rows: Array, levels: Array) -> Self:
        encoder = ColumnEncoder.fit(rows, levels)
        variance = np.where(encoder.level < 0, 1, encoder.scale**2)
        weight = np.sqrt(variance / np.bincount(encoder.column, variance)[encoder.column])
        standardizer = cls(encoder, weight, None)
        for _ in range(2 * bool(np.isnan(rows).any())):
            axes = PrincipalAxes.fit(standardizer.transform_clipped(rows))
            shrinkage = 0.1 + len(weight) / len(rows)
            standardizer.smoothing = axes.build_map(
                1 - shrinkage * axes.compute_precisions(shrinkage)
            )
        return standardizer

    def __call__(self, rows: Array) -> Array:
        points = self.encoder(rows)
        points.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=points)
        points *= self.weight
        if self.smoothing and len(incomplete := np.flatnonzero(np.isnan(rows).any(1))):
            # Repeated smoothing converges on the mean of the missing cells given the others.
            missing, imputed = (
                np.isnan(rows[incomplete])[:, self.encoder.column],
                points[incomplete],
            )
            for _ in range(IMPUTATION_ITERATION_COUNT):
                np.copyto(imputed, self.smoothing(imputed), where=missing)
            points[incomplete] = imputed
        return points

    def transform_clipped(self, rows: Array) -> Array:
        bound = self.encoder.bound * self.weight
        return self(rows).clip(-bound, bound)


@dataclass(eq=False)
class LearnedMetric(Stored, tag="learned-metric"):
    """Maps standardized points so that squared distance is a sum of three terms.

    The terms are the distance between the points; that after whitening by the covariance of the
    offsets between neighbors; and that between the quantiles of heavy-tailed columns, whose bulk
    the other two compress. The first two are linear, so they share one map.
    """

    linear: LowRankLinearMap
    heavy_tailed: Array
    """The indices of the features with more than two values and a kurtosis above 3."""
    quantile_transform: QuantileTransform
    weights: Array
    """The weight of each of those features: the log of its kurtosis divided by 3."""

    @classmethod
    def fit(cls, points: Array, whitened_weight: float, rank_weight: float) -> Self:
        probes = select_probes(points)
        offsets = points[NeighbourIndex(points).find_nearest(probes, 6)] - probes[:, None]
        axes = PrincipalAxes.fit(offsets[:, :0:-1].swapaxes(0, 1).reshape(-1, points.shape[1]))
        precisions = axes.compute_precisions(0.02 + points.shape[1] / len(points) / 4)
        whitened = axes.build_map(np.sqrt(precisions))(probes)
        precisions *= (points.var(0).sum() + 1e-9) / (whitened.var(0).sum() + 1e-9)
        linear = axes.build_map(np.sqrt(1 + whitened_weight**2 * precisions))
        squares = (points - points.mean(0)) ** 2 + 1e-30
        kurtosis = (squares**2).mean(0) / squares.mean(0) ** 2
        weights = rank_weight * np.log(kurtosis / 3).clip(0, 2)
        is_interior = (points > points.min(0)) & (points < points.max(0))
        heavy_tailed = np.flatnonzero(is_interior.any(0) & (weights > 0.2))
        return cls(
            linear,
            heavy_tailed,
            QuantileTransform.fit(points[:, heavy_tailed]),
            weights[heavy_tailed],
        )

    def __call__(self, points: Array) -> Array:
        if not len(self.heavy_tailed):
            return self.linear(points)
        return np.hstack(
            [
                self.linear(points),
                self.weights * self.quantile_transform(points[:, self.heavy_tailed]),
            ]
        )


def select_probes(points: Array) -> Array:
    """Return the query points from which the offsets between neighbors are estimated."""
    return points[: PROBE_COUNT if points.shape[1] <= MAX_AXIS_COUNT else MAX_AXIS_COUNT]
