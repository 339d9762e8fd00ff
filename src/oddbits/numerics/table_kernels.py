"""The inner loops of the models of tables. It imports Numba."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked
from oddbits.numerics.lanes import LANE_COUNT, broadcast, load, maximum, minimum, store

SEARCH_BLOCK_SIZE = 32
"""The number of rows whose bisections are interleaved, which hides the latency of each step."""
AXIS_BLOCK_SIZE = 8
"""The number of coordinates of a tile's offsets that are kept in the L1 cache at once."""


@unchecked
def round_cells(
    rows: Array, origin: Array, resolution: Array, is_constant: Array, max_step: float
) -> Array:
    """Implement `Histograms.to_steps`."""
    if not rows.shape[1] == len(origin) == len(resolution) == len(is_constant):
        raise ValueError("rows, origin, resolution and is_constant differ in their column counts")
    steps = np.empty(rows.shape)
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            cell = rows[row, column]
            step = (cell - origin[column]) / resolution[column]
            step = max_step if step > max_step else -max_step if step < -max_step else step
            if is_constant[column] and 1e-4 < abs(step) < 1:
                step = 1.0 if step > 0 else -1.0
            steps[row, column] = np.inf if abs(cell) == np.inf else np.rint(step)
    return steps


@unchecked
def search_columns(edges: Array, first: Array, last: Array, values: Array) -> Array:
    """Return for each value the last index in its column's first…last with edge ≤ value."""
    if not values.shape[1] == len(first) == len(last):
        raise ValueError("values, first and last differ in their column counts")
    indices = np.empty(values.shape, np.intp)
    for column in range(values.shape[1]):
        if not 0 <= first[column] <= last[column] < len(edges):
            raise IndexError("first and last must be indices into edges")
    for start in range(0, len(values), SEARCH_BLOCK_SIZE):
        rows = range(np.uintp(start), np.uintp(min(start + SEARCH_BLOCK_SIZE, len(values))))
        for column in range(values.shape[1]):
            for row in rows:
                indices[row, column] = first[column]
            size = last[column] - first[column] + 1
            while size > 1:
                half = size // 2
                for row in rows:
                    middle = indices[row, column] + half
                    is_right = edges[np.uintp(middle)] <= values[row, column]
                    indices[row, column] += half * is_right
                size -= half
    return indices


@unchecked
def reconstruct_tiles(
    points: Array, queries: Array, indices: Array, constants: tuple[float, ...]
) -> Array:
    """Implement `reconstruction.reconstruct_rows`, for `LANE_COUNT` queries at a time."""
    min_squared_distance, ridge, decay, tie_margin, min_margin = constants
    (row_count, width), count = queries.shape, indices.shape[1]
    results = np.zeros((row_count, width + 1))
    offsets = np.empty((count * AXIS_BLOCK_SIZE, LANE_COUNT))
    gram, weights = np.empty((count * count, LANE_COUNT)), np.empty((count, LANE_COUNT))
    nearest = np.empty((1, LANE_COUNT))
    for start in range(0, row_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, row_count - start)
        for entry in range(count * count):
            store(gram, entry, 0)
        for first_axis in range(0, width, AXIS_BLOCK_SIZE):
            axis_count = min(AXIS_BLOCK_SIZE, width - first_axis)
            for lane in range(LANE_COUNT):
                row = np.uintp(start + min(lane, lane_count - 1))
                for i in range(count):
                    point = np.uintp(indices[row, i])
                    for offset in range(AXIS_BLOCK_SIZE):
                        axis = np.uintp(first_axis + min(offset, axis_count - 1))
                        difference = points[point, axis] - queries[row, axis]
                        offsets[np.uintp(i * AXIS_BLOCK_SIZE + offset), lane] = difference
            for i in range(count):
                for j in range(i + 1):
                    total = load(gram, i * count + j)
                    for offset in range(axis_count):
                        left = load(offsets, i * AXIS_BLOCK_SIZE + offset)
                        total += left * load(offsets, j * AXIS_BLOCK_SIZE + offset)
                    store(gram, i * count + j, total)

        smallest = largest = load(gram, 0)
        second_largest = broadcast(0.0) if count > 1 else largest
        for i in range(1, count):
            squared_distance = load(gram, i * count + i)
            smallest = minimum(smallest, squared_distance)
            second_largest = maximum(second_largest, minimum(largest, squared_distance))
            largest = maximum(largest, squared_distance)
        store(nearest, 0, smallest)
        squared_radius = second_largest + min_squared_distance
        for i in range(count):
            squared_distance = load(gram, i * count + i)
            ratio = (squared_distance + min_squared_distance) / squared_radius
            margin = maximum(1 + tie_margin - ratio, min_margin)
            penalty = ridge * squared_radius * (1 + decay / margin)
            store(gram, i * count + i, squared_distance + penalty)
            store(weights, i, 1)

        # Gaussian elimination on the lower triangle, which needs no pivoting as it is definite.
        for j in range(count):
            inverse = 1 / load(gram, j * count + j)
            store(gram, j * count + j, inverse)
            for i in range(j + 1, count):
                factor = load(gram, i * count + j) * inverse
                store(weights, i, load(weights, i) - factor * load(weights, j))
                for k in range(j + 1, i + 1):
                    entry = i * count + k
                    store(gram, entry, load(gram, entry) - factor * load(gram, k * count + j))
        total = broadcast(0.0)
        for j in range(count - 1, -1, -1):
            weight = load(weights, j)
            for i in range(j + 1, count):
                weight -= load(gram, i * count + j) * load(weights, i)
            store(weights, j, weight * load(gram, j * count + j))
            total += load(weights, j)
        for i in range(count):
            store(weights, i, load(weights, i) / total)

        for lane in range(lane_count):
            row = np.uintp(start + lane)
            results[row, width] = nearest[0, lane]
            for i in range(count):
                point, scale = np.uintp(indices[row, i]), weights[i, lane]
                for k in range(width):
                    results[row, k] += scale * (points[point, k] - queries[row, k])
    return results
