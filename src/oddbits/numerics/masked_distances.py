"""Nearest-neighbour distances of points that have missing coordinates. It imports Numba."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled, unchecked


@compiled
def compute_nearest_distances(queries: Array, points: Array) -> Array:
    """Return the squared distance from each of N×D `queries` to the nearest column of D×M `points`.

    Both are `float32`. The coordinates that are NaN in a query are skipped.
    """
    distances, buffer = np.empty(len(queries), np.float32), np.empty(points.shape[1], np.float32)
    for row in range(len(queries)):
        distances[row] = _find_min_distance(queries[row], points, buffer)
    return distances


@compiled
def compute_past_distances(
    queries: Array, first_index: int, stride: int, points: Array, pending: Array
) -> Array:
    """Return the squared distance from each query to the nearest of some earlier queries.

    Every `stride`-th query of the stream enters the ring buffer `pending`, and moves on to the ring
    buffer `points` when it is K × `stride` rows old. Both are updated in place. A query with
    a missing coordinate is at an infinite distance from the queries that have it.

    Args:
        queries: N×D consecutive queries.
        first_index: The index of the first of them in the stream.
        stride: The interval between stored queries.
        points: D×M earlier queries, initially infinite.
        pending: D×K more recent queries, initially infinite.
    """
    distances, buffer = np.empty(len(queries), np.float32), np.empty(points.shape[1], np.float32)
    for row in range(len(queries)):
        slot, remainder = divmod(first_index + row, stride)
        if not remainder:
            target, source = slot % points.shape[1], slot % pending.shape[1]
            for dimension, coordinate in enumerate(queries[row]):
                points[dimension, target] = pending[dimension, source]
                pending[dimension, source] = np.inf if np.isnan(coordinate) else coordinate
        distances[row] = _find_min_distance(queries[row], points, buffer)
    return distances


@unchecked
def _find_min_distance(query: Array, points: Array, buffer: Array) -> np.float32:
    buffer[:] = 0
    dimension, dimension_count = 0, min(len(query), len(points))
    while dimension < dimension_count:
        # Four coordinates at once load and store the buffer less often.
        if dimension + 4 <= dimension_count and not np.isnan(
            query[dimension] + query[dimension + 1] + query[dimension + 2] + query[dimension + 3]
        ):
            a, b = query[dimension], query[dimension + 1]
            c, d = query[dimension + 2], query[dimension + 3]
            for index in range(len(buffer)):
                e, f = points[dimension, index] - a, points[dimension + 1, index] - b
                g, h = points[dimension + 2, index] - c, points[dimension + 3, index] - d
                buffer[index] += (e * e + f * f) + (g * g + h * h)
            dimension += 4
            continue
        coordinate = query[dimension]
        if not np.isnan(coordinate):
            for index in range(len(buffer)):
                difference = points[dimension, index] - coordinate
                buffer[index] += difference * difference
        dimension += 1
    # Non-negative floats are ordered like their bit patterns, whose minimum vectorises.
    bits, minimum = buffer.view(np.int32), np.int32(0x7F800000)
    for index in range(len(bits)):
        minimum = min(minimum, bits[index])
    return np.int32(minimum).view(np.float32)
