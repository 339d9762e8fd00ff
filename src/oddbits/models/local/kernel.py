"""CPU inference of the local network, without torch. A test holds it equal to `network.py`.

A tile is `LANE_COUNT` consecutive pixels of one image, in row-major order. It passes through all
layers and the mixture while it is in the L1 cache.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.models.local.layout import COMPONENT_COUNT, MEAN_FLOOR, Layout
from oddbits.nn.logistic import EDGE_BIN_WIDTH, LOG_SCALE_RANGE, UNIFORM_WEIGHT
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.compiled import subroutine, unchecked
from oddbits.numerics.dense import (
    LANE_COUNT,
    ZERO,
    accumulate,
    allocate_vectors,
    apply_layer,
    broadcast,
    load,
    load_unaligned,
    pack_bias,
    pack_weights,
    pad_rows,
    split_tiles,
)
from oddbits.numerics.lanes import (
    Lanes,
    absolute,
    exp2,
    log2,
    maximum,
    minimum,
    rsqrt,
    store,
    sum_lanes,
)

BLOCK_VALUE_COUNT = 2**17
MOMENT_COUNT = 3
MAX_EXPONENT = 40
"""Larger powers of two are clipped, so that no product of them is subnormal."""
LOG_2 = math.log(2)


class Parameters(NamedTuple):
    """The weights in the layout of `apply_layer`, and the geometry of the window."""

    distances: Array
    """For each offset of the window: how many pixels earlier it is, in row-major order."""
    mask_indices: Array
    """For each offset: its column in the window."""
    masks: Array
    """Tiles × window columns × lanes: 1 where that column is inside the image, and otherwise 0."""
    skip_weights: Array
    input_weights: Array
    position_bias: Array
    """Tiles × hidden units × lanes."""
    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array


class LocalKernel:
    """Evaluates images with `weights`, which must have the shapes that `layout` gives."""

    def __init__(self, layout: Layout, weights: Mapping[str, Array]) -> None:
        self.layout = layout
        rows, columns = np.divmod(np.arange(layout.height * layout.width), layout.width)
        window_columns = columns[:, None] + np.arange(-layout.radius, layout.radius + 1)
        down, right = np.array(layout.offsets).T.copy()
        position_bias = weights["row_bias"][rows] + weights["column_bias"][columns]
        self.parameters = Parameters(
            (layout.radius - down) * layout.width + layout.radius - right,
            right,
            split_tiles((window_columns >= 0) & (window_columns < layout.width)),
            pack_weights(weights["skip_weight"]),
            pack_weights(weights["input_layer.weight"] / 6),
            split_tiles(pad_rows(position_bias.T).T),
            pack_weights(weights["hidden_layer.weight"]),
            pack_bias(weights["hidden_layer.bias"]),
            pack_weights(weights["output_layer.weight"]),
            pack_bias(weights["output_layer.bias"]),
        )

    def evaluate(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        """Compute `log_prob` and `features`, and `terms` and `summary` if either is in `names`."""
        height, width, channel_count, _, hidden_size = self.layout
        moment_count = MOMENT_COUNT * COMPONENT_COUNT * channel_count
        sum_count = channel_count + 2 * hidden_size + moment_count
        has_terms = "terms" in names or "summary" in names
        term_count = height * width * channel_count

        def evaluate_block(images: Batch) -> Array:
            results = np.empty((len(images), sum_count + has_terms * term_count), np.float32)
            pixels = images.reshape(len(images), -1, channel_count).copy()
            _evaluate_images(pixels, self.parameters, hidden_size, results)
            return results

        results = map_blocks(evaluate_block, batch, max(1, BLOCK_VALUE_COUNT // term_count))
        log_prob = results[:, :channel_count].sum(1, np.float64)
        features = results[:, :sum_count] / np.float32(height * width)
        # The mean activations and responsibilities are followed by the two weighted moments.
        means = features[:, channel_count : -2 * moment_count // MOMENT_COUNT]
        means += np.float32(MEAN_FLOOR)
        responsibilities = means[:, 2 * hidden_size :]
        features[:, channel_count + means.shape[1] :] /= np.tile(responsibilities, 2)
        np.log(means, out=means)
        statistics = {"log_prob": log_prob, "features": features}
        if has_terms:
            terms = results[:, sum_count:]
            statistics["terms"] = terms.reshape(batch.shape)
            statistics["summary"] = np.column_stack([log_prob, terms.std(1)])
        return statistics


@unchecked
def _evaluate_images(
    images: Array, parameters: Parameters, hidden_size: int, results: Array
) -> None:
    """Write each image's sums over pixels to `results`, then its terms if they have columns.

    `images` is N × pixels × C. The sums are of each channel's terms, of each hidden unit, and of
    each moment, component and channel.
    """
    _, pixel_count, channel_count = images.shape
    distances, masks = parameters.distances, parameters.masks
    tile_count, side, _ = masks.shape
    radius, offset_count, unit_count = side // 2, len(distances), len(parameters.hidden_bias)
    margin = radius * distances[-1 - side] + radius  # The zeros above the first row.
    plane_size = margin + tile_count * LANE_COUNT + radius
    moment_start = channel_count + 2 * hidden_size
    sum_count = moment_start + MOMENT_COUNT * COMPONENT_COUNT * channel_count
    planes = np.zeros((channel_count, plane_size), np.float32)
    baselines, predictions = (
        allocate_vectors(channel_count + 3),
        allocate_vectors(channel_count + 3),
    )
    differences = allocate_vectors(offset_count * channel_count)
    inputs = allocate_vectors(offset_count * channel_count)
    first, second = allocate_vectors(unit_count), allocate_vectors(unit_count)
    outputs, sums = allocate_vectors(len(parameters.output_bias)), allocate_vectors(sum_count)
    terms = allocate_vectors(channel_count * tile_count)
    for image in range(len(images)):
        for channel in range(channel_count):
            for pixel in range(pixel_count):
                planes[channel, np.uintp(margin + pixel)] = images[image, pixel, channel]
        for tile in range(tile_count):
            for channel in range(channel_count):
                start = channel * plane_size + margin + tile * LANE_COUNT
                left = load_unaligned(planes, start - 1) * load(masks, tile * side + radius - 1)
                baseline = (left + load_unaligned(planes, start - distances[-1 - side])) * 0.5
                store(baselines, channel, baseline)
                for offset in range(offset_count - 1):
                    mask = load(masks, tile * side + parameters.mask_indices[offset])
                    difference = load_unaligned(planes, start - distances[offset]) * mask - baseline
                    index = offset * channel_count + channel
                    store(differences, index, difference)
                    store(inputs, index, difference * rsqrt(absolute(difference) + 1))
                store(inputs, (offset_count - 1) * channel_count + channel, baseline / 21 - 6)
            apply_layer(parameters.skip_weights, baselines, differences, predictions, -np.inf)
            apply_layer(
                parameters.input_weights, parameters.position_bias[tile], inputs, first, 0.0
            )
            apply_layer(parameters.hidden_weights, parameters.hidden_bias, first, second, 0.0)
            apply_layer(parameters.output_weights, parameters.output_bias, second, outputs, -np.inf)
            is_pixel = load(masks, tile * side + radius)
            for unit in range(hidden_size):
                accumulate(sums, channel_count + unit, load(first, unit) * is_pixel)
                accumulate(sums, channel_count + hidden_size + unit, load(second, unit) * is_pixel)
            residual = broadcast(ZERO)
            for channel in range(channel_count):
                values = load_unaligned(planes, channel * plane_size + margin + tile * LANE_COUNT)
                prediction = load(predictions, channel)
                term = _evaluate_mixture(
                    values,
                    prediction,
                    residual,
                    outputs,
                    channel,
                    channel_count,
                    is_pixel,
                    sums,
                    moment_start,
                )
                accumulate(sums, channel, term * is_pixel)
                store(terms, tile * channel_count + channel, term)
                residual = values - prediction
        for index in range(sum_count):
            results[image, index] = sum_lanes(load(sums, index))
            store(sums, index, broadcast(ZERO))
        for index in range(results.shape[1] - sum_count):
            pixel, channel = index // channel_count, index % channel_count
            row = pixel // LANE_COUNT * channel_count + channel
            results[image, sum_count + index] = terms[row, pixel % LANE_COUNT]


@subroutine
def _evaluate_mixture(
    values: Lanes,
    prediction: Lanes,
    residual: Lanes,
    outputs: Array,
    channel: int,
    channel_count: int,
    is_pixel: Lanes,
    sums: Array,
    moment_start: int,
) -> Lanes:
    """Return the log-probability of one channel's `values`, and add to its moments in `sums`.

    `residual` is that of the previous channel. The channel's `outputs` are overwritten.
    """
    stride = COMPONENT_COUNT * channel_count
    lower = values - 0.5 + minimum(values - 1, 0) * EDGE_BIN_WIDTH
    upper = values + 0.5 + maximum(values - 254, 0) * EDGE_BIN_WIDTH
    max_logit = load(outputs, channel)
    for component in range(1, COMPONENT_COUNT):
        max_logit = maximum(max_logit, load(outputs, component * channel_count + channel))
    total_weight = total_mass = broadcast(ZERO)
    for component in range(COMPONENT_COUNT):
        index = component * channel_count + channel
        mean = prediction + 16 * load(outputs, stride + index)
        if channel:
            mean += residual + 0.5 * load(outputs, 3 * stride + index) * residual
        log_scale = load(outputs, 2 * stride + index)
        log_scale = minimum(maximum(log_scale, LOG_SCALE_RANGE[0]), LOG_SCALE_RANGE[1])
        slope = exp2(log_scale * (-1 / LOG_2)) * (1 / LOG_2)
        lower_cdf = 1 / (1 + _exp2_clipped((mean - lower) * slope))
        upper_cdf = 1 / (1 + _exp2_clipped((mean - upper) * slope))
        weight = _exp2_clipped((load(outputs, index) - max_logit) * (1 / LOG_2))
        mass = (upper_cdf - lower_cdf) * weight
        total_weight += weight
        total_mass += mass
        store(outputs, index, mass)
        store(outputs, stride + index, lower_cdf + upper_cdf - 1)
    probability = total_mass / total_weight * (1 - UNIFORM_WEIGHT) + UNIFORM_WEIGHT / 256
    normalizer = is_pixel / (total_weight * probability)
    for component in range(COMPONENT_COUNT):
        index = component * channel_count + channel
        moment = load(outputs, index) * normalizer
        for order in range(MOMENT_COUNT):
            accumulate(sums, moment_start + order * stride + index, moment)
            moment = moment * load(outputs, stride + index)
    return log2(probability) * LOG_2


@subroutine
def _exp2_clipped(exponents: Lanes) -> Lanes:
    return exp2(minimum(maximum(exponents, -MAX_EXPONENT), MAX_EXPONENT))
