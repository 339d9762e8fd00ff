"""Locally linear reconstruction of points from their neighbors (Roweis and Saul, 2000)."""

__lazy_modules__ = ["oddbits.numerics.table_kernels"]

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.table_kernels import reconstruct_tiles

MIN_DISTANCE = 1e-3
"""The distance, in standard deviations, below which two rows are duplicates."""
RIDGE = 0.35
DECAY = 0.05
"""A neighbor's penalty doubles when its squared distance is this fraction below the radius."""
TIE_MARGIN, MIN_MARGIN = 1e-9, 1e-18


def reconstruct_rows(points: Array, queries: Array, indices: Array) -> tuple[Array, Array]:
    """Return the N×D residuals, and each query's squared distance to its nearest neighbor.

    A residual is Σᵢ wᵢ oᵢ over the offsets oᵢ to the neighbors, for the weights that sum to one
    and minimize its ridge-penalized norm. The weights decay to zero at the distance of the second
    farthest neighbor, so the result does not depend on which of several equidistant points the
    search returned.

    Args:
        points: M×D `float64` points.
        queries: N×D `float64` points.
        indices: The N×k indices into `points` of each query's neighbors.
    """
    constants = MIN_DISTANCE**2, RIDGE, DECAY, TIE_MARGIN, MIN_MARGIN
    points, queries, indices = map(np.ascontiguousarray, (points, queries, indices))
    results = reconstruct_tiles(points, queries, indices, constants)
    return results[:, :-1], results[:, -1]
