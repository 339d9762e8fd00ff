"""Validation, dequantisation and scaling of samples for neighbour estimators."""

__lazy_modules__ = ["scipy.spatial"]

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.information.intervals import convert_to_floats

MAX_DIMENSION_COUNT = 20
BOUND_SUGGESTION = "bound it with a fitted model instead (bound_terms)"


@dataclass(frozen=True)
class Points:
    """Rows of a sample, divided by a scale for each column."""

    values: Array
    rows: Array
    """The row index of each point in the sample."""
    log_volume: float
    """The sum of the log scales, to be added to an entropy of `values`."""


def prepare_points(*samples: ArrayLike) -> list[Points]:
    """Apply the same preprocessing to samples from one space.

    A tie would give a neighbour distance of zero, so rounded values get uniform noise over their
    step. Rows that repeat in an otherwise empty region of the grid are duplicates, and count once.
    """
    arrays = [_validate_sample(sample) for sample in samples]
    if len({array.shape[1] for array in arrays}) > 1:
        raise OddbitsError("the two samples must have the same number of columns")
    pooled = np.concatenate(arrays)
    distinct, identity, counts = np.unique(pooled, axis=0, return_inverse=True, return_counts=True)
    steps = _estimate_resolution(distinct)
    if _is_dense_grid(distinct / steps, counts > 1):
        identity = np.arange(len(pooled))
    else:
        pooled = distinct
    spread = pooled + steps * np.random.default_rng(0).uniform(-0.5, 0.5, pooled.shape)
    scales = np.subtract(*np.percentile(spread, [75, 25], axis=0))
    scaled = (spread - np.median(spread, axis=0)) / scales
    prepared = []
    for identities in np.split(identity.ravel(), np.cumsum([len(array) for array in arrays]))[:-1]:
        rows = np.sort(np.unique(identities, return_index=True)[1])
        _validate_point_count(len(rows), len(steps), "distinct points")
        prepared.append(Points(scaled[identities[rows]], rows, float(np.log(scales).sum())))
    _validate_full_rank(distinct / scales)
    return prepared


def _validate_sample(sample: ArrayLike) -> Array:
    array = convert_to_floats(sample, "a sample")
    if array.ndim == 0 or not array.size:
        raise OddbitsError(f"a sample has one row for each point, not the shape {array.shape}")
    array = array.reshape(len(array), -1)
    if array.shape[1] > MAX_DIMENSION_COUNT:
        raise OddbitsError(
            f"a neighbour estimate is unreliable in {array.shape[1]:,} dimensions "
            f"(the limit is {MAX_DIMENSION_COUNT}); {BOUND_SUGGESTION}"
        )
    _validate_point_count(*array.shape, "points")
    if not np.isfinite(array).all():
        raise OddbitsError("the sample contains NaN or infinite values")
    return array


def _validate_point_count(count: int, dimensions: int, description: str) -> None:
    required_count = math.ceil(10 * 2 ** (dimensions / 2))
    if count < required_count:
        raise OddbitsError(
            f"a neighbour estimate of {dimensions}-dimensional data needs at least "
            f"{required_count:,} {description}, not {count:,}; add more, or {BOUND_SUGGESTION}"
        )


def _estimate_resolution(points: Array) -> Array:
    """Return the smallest gap between the values of each column."""
    ordered = np.sort(points, axis=0)
    gaps = np.diff(ordered, axis=0)
    is_distinct = gaps > 8 * np.spacing(np.abs(ordered[1:]))  # 0.1 + 0.2 and 0.3 are one value
    steps = gaps.min(0, where=is_distinct, initial=np.inf)
    if np.isinf(steps).any():
        raise OddbitsError(
            f"column {np.isinf(steps).argmax()} is constant, so the data has no density; drop it"
        )
    # Beyond this, squared distances overflow or vanish.
    if (is_too_wide := np.abs(points).max(0) / 1e150 > steps).any():
        raise OddbitsError(
            f"column {is_too_wide.argmax()} spans over 150 orders of magnitude; "
            "take logs or drop outliers"
        )
    return steps


def _is_dense_grid(cells: Array, repeated: Array) -> bool:
    """Return whether most repeated rows have another row within two grid steps."""
    if not repeated.any():
        return False
    distances = KDTree(cells).query(cells[repeated], [2], p=np.inf, distance_upper_bound=2.5)[0]
    return bool(np.isfinite(distances).mean() > 0.5)


def _validate_full_rank(points: Array) -> None:
    # Offsets from a central point are capped in length, or one outlier would hide all the rest.
    offsets = points - points[np.abs(points - np.median(points, axis=0)).max(1).argmin()]
    directions = offsets / np.abs(offsets).max(1, keepdims=True).clip(min=1)
    if np.linalg.matrix_rank(directions, rtol=1e-10) < points.shape[1]:
        raise OddbitsError(
            "a column is a linear function of the others, so the data has no density; drop it"
        )
