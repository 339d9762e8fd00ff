"""Linear and quantile transforms that rescale features before distances are computed."""

__lazy_modules__ = ["oddbits.numerics.table_kernels"]

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.table_kernels import search_columns

MAX_AXIS_COUNT = 256
KNOT_COUNT = 48


@dataclass(eq=False)
class PrincipalAxes:
    """The principal axes of some vectors, with their second moments scaled to average 1."""

    directions: Array
    variances: Array

    @classmethod
    def fit(cls, vectors: Array) -> Self:
        """Fit to N×E vectors. Wide ones are subsampled, so that the cost is linear in E."""
        if (width := vectors.shape[1]) <= MAX_AXIS_COUNT:
            variances, directions = np.linalg.eigh(vectors.T @ vectors)
        else:
            vectors = vectors[:MAX_AXIS_COUNT]
            variances, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
            is_nonzero = variances > 1e-9 * variances[-1]
            variances = variances[is_nonzero]
            directions = vectors.T @ (eigenvectors[:, is_nonzero] / np.sqrt(variances))
        return cls(directions, variances.clip(min=0) * width / max(variances.sum(), 1e-20))

    def build_map(self, gains: Array) -> LowRankLinearMap:
        """Build the map with a gain for each axis, and a last gain for the other directions."""
        return LowRankLinearMap(
            self.directions.astype(np.float32), gains[:-1] - gains[-1], float(gains[-1])
        )

    def compute_precisions(self, shrinkage: float) -> Array:
        """Return 1 / (variance + shrinkage), in the layout of the gains of `build_map`."""
        return 1 / (np.append(self.variances, 0) + shrinkage)


@dataclass(eq=False)
class LowRankLinearMap(Stored, tag="low-rank-linear-map"):
    """x ↦ base · x + Σᵢ extraᵢ (x · vᵢ) vᵢ.

    >>> LowRankLinearMap(np.array([[1.0], [0.0]]), np.array([2.0]), 1.0)(np.ones((1, 2)))
    array([[3., 1.]])
    """

    directions: Array
    extra: Array
    base: float

    def __call__(self, points: Array) -> Array:
        width, rank = self.directions.shape
        if 2 * rank > width:
            return points @ self._matrix
        return self.base * points + (points @ self.directions * self.extra) @ self.directions.T

    @cached_property
    def _matrix(self) -> Array:
        directions = self.directions.astype(np.float64)
        return self.base * np.eye(len(directions)) + directions * self.extra @ directions.T


@dataclass(eq=False)
class QuantileTransform(Stored, tag="quantile-transform"):
    """Maps each column through its mid-ranks to about a standard normal, clipped at its range."""

    column_offsets: Array
    """The index of the first knot of each column, followed by the knot count."""
    knots: Array
    quantiles: Array

    @classmethod
    def fit(cls, points: Array) -> Self:
        count = len(points)
        odds = np.geomspace(1 / count, count, KNOT_COUNT) ** np.abs(np.linspace(-1, 1, KNOT_COUNT))
        indices = (count * odds / (1 + odds)).astype(np.intp)
        knots, ranks = [np.zeros(0)], [np.zeros(0)]
        for values in np.sort(points.T.copy()):
            # The next larger value is a knot too, so that a tied value ends in a sharp step.
            after = values.searchsorted(values[indices], "right")
            knots.append(np.unique(values.take([[0] * KNOT_COUNT, indices, after], mode="clip")))
            ranks.append(values.searchsorted(knots[-1]) + values.searchsorted(knots[-1], "right"))
        fractions = np.concatenate(ranks) / (2 * count)
        quantiles = 4.91 * (
            fractions**0.14 - (1 - fractions) ** 0.14
        )  # Tukey's near-normal quantiles
        return cls(np.cumsum([len(part) for part in knots]), np.concatenate(knots), quantiles)

    def __call__(self, points: Array) -> Array:
        """Transform N×D points. Each column must have had at least two distinct values."""
        first, last = self.column_offsets[:-1], self.column_offsets[1:] - 2
        left = search_columns(self.knots, first, last, np.ascontiguousarray(points))
        start, quantile = self.knots.take(left), self.quantiles.take(left)
        fraction = ((points - start) / (self.knots.take(left + 1) - start + 1e-12)).clip(0, 1)
        return quantile + fraction * (self.quantiles.take(left + 1) - quantile)
