"""Inference of the outline model, without torch. A test holds it equal to a torch graph.

Each lane of a vector belongs to one image, so a tile is `LANE_COUNT` images.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.kinds.image.outline.layout import (
    CELL_COUNT,
    COMPONENT_COUNT,
    DIRECTION_COUNT,
    DIRECTION_FILTERS,
    GRID_SIZE,
    HIDDEN_WIDTH,
    MIN_SQUARED_NORM,
    ROTATION_CHROMA_GAIN,
    ROTATION_COUNT,
    STRENGTH_FLOOR,
    compute_pooling_weights,
    compute_rotation_indices,
    count_features,
    count_groups,
    scale_chroma,
)
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.compiled import subroutine, unchecked
from oddbits.numerics.dense import (
    LANE_COUNT,
    ROW_GROUP_SIZE,
    ZERO,
    accumulate,
    allocate_vectors,
    apply_layer,
    broadcast,
    join_tiles,
    load,
    pack_bias,
    pack_weights,
)
from oddbits.numerics.gaussians import log_sum_exp
from oddbits.numerics.lanes import maximum, minimum, sqrt, store

BLOCK_SIZE = 128
EDGE_FEATURE_COUNT = DIRECTION_COUNT * CELL_COUNT
SEARCH_RESULT_COUNT = 3


class Parameters(NamedTuple):
    """The weights in the layout of `apply_layer`. Its inputs are the centred features."""

    projection: Array
    training_points: Array
    """Groups × the packed members of the group."""
    squared_norms: Array
    """Groups × members."""
    inverse_norms: Array
    """Groups × the members that count for the angle, which are the same number in each group."""
    hidden_weights: Array
    """The first layer of the classifier, composed with the standardisation and each rotation."""
    hidden_bias: Array
    output_weights: Array
    output_bias: Array


class OutlineKernel:
    """Evaluates images with `weights`, which must have the shapes of `compute_weight_shapes`."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.mean_grid = weights["mean_grid"].astype(np.float32)
        points = weights["training_points"].T
        group_count = count_groups(len(points))
        size = -(-len(points) // (group_count * ROW_GROUP_SIZE)) * ROW_GROUP_SIZE
        members = np.arange(group_count * size).clip(max=len(points) - 1).reshape(size, -1).T
        squared_norms = np.square(points).sum(1).astype(np.float32)[members].copy()
        hidden_weights, hidden_bias = _compose_rotations(weights)
        self.parameters = Parameters(
            pack_weights(weights["projection"].T),
            pack_weights(points[members.ravel()]).reshape(
                group_count, -1, COMPONENT_COUNT, ROW_GROUP_SIZE
            ),
            squared_norms,
            squared_norms[:, : len(points) // group_count].clip(min=MIN_SQUARED_NORM) ** -0.5,
            np.array([pack_weights(matrix) for matrix in hidden_weights]),
            np.array([pack_bias(bias) for bias in hidden_bias]),
            pack_weights(weights["rotation_classifier.2.weight"]),
            pack_bias(weights["rotation_classifier.2.bias"]),
        )

    def evaluate(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        """Compute every statistic of the outline model."""
        results = map_blocks(self._evaluate_block, batch, BLOCK_SIZE).astype(np.float64)
        edges, squared_norms, nearest, max_projections = results.T[: 1 + SEARCH_RESULT_COUNT]
        logits = results.T[1 + SEARCH_RESULT_COUNT :].reshape(ROTATION_COUNT, ROTATION_COUNT, -1)
        losses = [log_sum_exp(values.copy()) - values[index] for index, values in enumerate(logits)]
        return {
            "distance": np.log((nearest + squared_norms).clip(min=MIN_SQUARED_NORM)) / 2,
            "angle": 1 - max_projections / np.sqrt(squared_norms.clip(min=MIN_SQUARED_NORM)),
            "turned": np.sum(losses, 0) / ROTATION_COUNT,
            "edges": edges.copy(),
        }

    def _evaluate_block(self, images: Batch) -> Array:
        grids = _compute_tile_grids(images)
        results = np.empty(
            (len(grids), 1 + SEARCH_RESULT_COUNT + ROTATION_COUNT**2, LANE_COUNT), np.float32
        )
        results[:, 0] = np.square(grids[:, :EDGE_FEATURE_COUNT]).mean(1)
        _evaluate_grids(grids - self.mean_grid[:, None], self.parameters, results)
        return join_tiles(results)[: len(images)]


def compute_grids(batch: Batch) -> Array:
    """Return the N×F features of N×H×W×C images."""
    return map_blocks(
        lambda images: join_tiles(_compute_tile_grids(images))[: len(images)], batch, BLOCK_SIZE
    )


def _compute_tile_grids(images: Batch) -> Array:
    count, height, width, channel_count = images.shape
    shape = -(-count // LANE_COUNT), count_features(channel_count), LANE_COUNT
    grids = np.zeros(shape, np.float32)
    row_weights = compute_pooling_weights(height)
    column_weights = pack_weights(compute_pooling_weights(width))
    _fill_grids(images.reshape(count, -1).copy(), row_weights, column_weights, grids)
    return grids


def _compose_rotations(weights: Mapping[str, Array]) -> tuple[Array, Array]:
    """Return, for each rotation, the classifier's first layer as a map of the centred features."""
    mean, std = (weights[name].repeat(CELL_COUNT) for name in ("channel_mean", "channel_std"))
    inverses = compute_rotation_indices(len(weights["channel_mean"]) - DIRECTION_COUNT).argsort()
    layer = weights["rotation_classifier.0.weight"].astype(np.float64)
    matrices = np.array(
        [scale_chroma(layer.take(inverse, 1), ROTATION_CHROMA_GAIN) / std for inverse in inverses]
    )
    bias = matrices @ (weights["mean_grid"] - mean) + weights["rotation_classifier.0.bias"]
    return matrices, bias


@unchecked
def _fill_grids(images: Array, row_weights: Array, column_weights: Array, grids: Array) -> None:
    """Compute tiles × F × lanes `grids`, which must be zero, from N × values `images`."""
    height, width = row_weights.shape[1], column_weights.shape[1]
    plane_count = grids.shape[1] // CELL_COUNT
    channel_count = plane_count - DIRECTION_COUNT
    pixels, grey = allocate_vectors(images.shape[1]), allocate_vectors(height * width)
    responses, strengths = allocate_vectors(plane_count * width), allocate_vectors(CELL_COUNT)
    pooled, zeros = allocate_vectors(2 * ROW_GROUP_SIZE), allocate_vectors(2 * ROW_GROUP_SIZE)
    for tile in range(len(grids)):
        grid = grids[tile]
        lane_count = min(LANE_COUNT, len(images) - tile * LANE_COUNT)
        for index in range(images.shape[1]):
            for lane in range(lane_count):
                pixels[index, lane] = images[tile * LANE_COUNT + lane, index]
        for pixel in range(height * width):
            total = broadcast(ZERO)
            for channel in range(channel_count):
                total += load(pixels, pixel * channel_count + channel)
            store(grey, pixel, total / (255 * channel_count))
        for row in range(height):
            above, below = max(row - 1, 0) * width, min(row + 1, height - 1) * width
            for column in range(width):
                left, right = max(column - 1, 0), min(column + 1, width - 1)
                x = load(grey, row * width + right) - load(grey, row * width + left)
                y = load(grey, below + column) - load(grey, above + column)
                length = sqrt(x * x + y * y)
                for plane in range(DIRECTION_COUNT):
                    weights = DIRECTION_FILTERS[plane]
                    response = weights[0] * x + weights[1] * y + weights[2] * length
                    store(responses, plane * width + column, maximum(response, 0))
                for channel in range(channel_count):
                    values = load(pixels, (row * width + column) * channel_count + channel)
                    store(responses, (DIRECTION_COUNT + channel) * width + column, values / 255)
            for plane in range(plane_count):
                apply_layer(column_weights, zeros, responses[plane * width :], pooled, 0.0)
                for cell in range(CELL_COUNT):
                    values = row_weights[cell // GRID_SIZE, row] * load(pooled, cell % GRID_SIZE)
                    accumulate(grid, plane * CELL_COUNT + cell, values)
        _normalize_edges(grid, strengths)


@subroutine
def _normalize_edges(grid: Array, strengths: Array) -> None:
    """Divide each cell's edges by the mean strength of the 3×3 cells around it; take the root."""
    for cell in range(CELL_COUNT):
        store(strengths, cell, broadcast(ZERO))
        for plane in range(DIRECTION_COUNT):
            accumulate(strengths, cell, load(grid, plane * CELL_COUNT + cell))
    for cell in range(CELL_COUNT):
        total, count = broadcast(ZERO), 0
        for other in range(CELL_COUNT):
            rows = abs(other // GRID_SIZE - cell // GRID_SIZE)
            if rows <= 1 and abs(other % GRID_SIZE - cell % GRID_SIZE) <= 1:
                total, count = total + load(strengths, other), count + 1
        for plane in range(DIRECTION_COUNT):
            index = plane * CELL_COUNT + cell
            store(grid, index, sqrt(load(grid, index) / (total / count + STRENGTH_FLOOR)))


@unchecked
def _evaluate_grids(grids: Array, parameters: Parameters, results: Array) -> None:
    """Fill tiles × columns × lanes `results` from the second column on.

    For a projected point x, the columns are |x|², the minimum of |x − r|² − |x|² over the training
    points r, the groups' mean of the maximum x·r / |r|, and the logits of each rotation.
    """
    squared_norms, inverse_norms = parameters.squared_norms, parameters.inverse_norms
    group_count, size = squared_norms.shape
    point, products = allocate_vectors(COMPONENT_COUNT), allocate_vectors(size)
    zeros, hidden = allocate_vectors(COMPONENT_COUNT + size), allocate_vectors(HIDDEN_WIDTH)
    for tile in range(len(grids)):
        grid, result = grids[tile], results[tile]
        apply_layer(parameters.projection, zeros, grid, point, -np.inf)
        squared_norm = total = broadcast(ZERO)
        for component in range(COMPONENT_COUNT):
            squared_norm += load(point, component) * load(point, component)
        nearest = broadcast(np.float32(np.inf))
        for group in range(group_count):
            apply_layer(parameters.training_points[group], zeros, point, products, -np.inf)
            for member in range(size):
                nearest = minimum(
                    nearest, squared_norms[group, member] - 2 * load(products, member)
                )
            projection = broadcast(np.float32(-np.inf))
            for member in range(inverse_norms.shape[1]):
                projection = maximum(
                    projection, inverse_norms[group, member] * load(products, member)
                )
            total += projection
        store(result, 1, squared_norm)
        store(result, 2, nearest)
        store(result, 3, total / group_count)
        for rotation in range(ROTATION_COUNT):
            weights, bias = parameters.hidden_weights[rotation], parameters.hidden_bias[rotation]
            apply_layer(weights, bias, grid, hidden, 0.0)
            logits = result[1 + SEARCH_RESULT_COUNT + rotation * ROTATION_COUNT :]
            apply_layer(parameters.output_weights, parameters.output_bias, hidden, logits, -np.inf)
