"""Dense `float32` layers for Numba kernels, on vectors of the CPU's preferred width.

BLAS spends much of a small product on packing its operands, and its rounding depends on the batch.
Here the weights are packed once, and each lane's result depends only on that lane's inputs. No
access is bounds-checked.
"""

import numpy as np
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from oddbits.core.space import Array
from oddbits.numerics.compiled import subroutine
from oddbits.numerics.lanes import Lanes, define_broadcast, define_load, maximum, store

LANE_COUNT = 32 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 16
"""On x86, a vector is two registers, so that `apply_layer` has eight independent accumulators."""
ROW_GROUP_SIZE = 4
"""The number of outputs that `apply_layer` accumulates at once."""
ZERO = np.float32(0)

load = define_load(LANE_COUNT, LANE_COUNT)
load_unaligned = define_load(LANE_COUNT, 1)
broadcast = define_broadcast(LANE_COUNT)


@subroutine
def accumulate(array: Array, index: int, vector: Lanes) -> None:
    """Add to the vector that `load(array, index)` reads."""
    store(array, index, load(array, index) + vector)


@subroutine
def apply_layer(weights: Array, bias: Array, inputs: Array, outputs: Array, floor: float) -> None:
    """Set the vectors `outputs` to max(`weights` · `inputs` + `bias`, `floor`).

    Args:
        weights: The result of `pack_weights`.
        bias: A vector for each row of the packed weights, including the rows of padding.
        inputs: A vector for each column.
        outputs: A vector for each row, including the rows of padding.
        floor: 0 for a ReLU, or −∞ for a linear layer.
    """
    for group in range(len(weights)):
        row = group * ROW_GROUP_SIZE
        first, second = load(bias, row), load(bias, row + 1)
        third, fourth = load(bias, row + 2), load(bias, row + 3)
        for column in range(weights.shape[1]):
            values = load(inputs, column)
            first += weights[group, column, 0] * values
            second += weights[group, column, 1] * values
            third += weights[group, column, 2] * values
            fourth += weights[group, column, 3] * values
        store(outputs, row, maximum(first, floor))
        store(outputs, row + 1, maximum(second, floor))
        store(outputs, row + 2, maximum(third, floor))
        store(outputs, row + 3, maximum(fourth, floor))


@register_jitable
def allocate_vectors(count: int) -> Array:
    """Return `count` vectors of zeros."""
    return np.zeros((count, LANE_COUNT), np.float32)


def split_tiles(values: Array) -> Array:
    """Convert N×K values to tiles × K × `LANE_COUNT`, with zeros in the lanes after the last."""
    return pad_rows(values, LANE_COUNT).reshape(-1, LANE_COUNT, values.shape[1]).mT.copy()


def join_tiles(tiles: Array) -> Array:
    """Invert `split_tiles`, but keep the rows of padding."""
    return tiles.mT.reshape(-1, tiles.shape[1])


def pad_rows(values: Array, multiple: int = ROW_GROUP_SIZE) -> Array:
    """Append zeros along the first axis, up to a multiple of `multiple`, as `float32`."""
    padded = np.zeros((len(values) + -len(values) % multiple, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    return padded


def pack_weights(matrix: Array) -> Array:
    """Lay out an outputs × inputs matrix as groups × inputs × `ROW_GROUP_SIZE`."""
    return pad_rows(matrix).reshape(-1, ROW_GROUP_SIZE, matrix.shape[1]).mT.copy()


def pack_bias(bias: Array) -> Array:
    """Return a vector for each value of `bias`, padded as in `pack_weights`."""
    return pad_rows(bias)[:, None].repeat(LANE_COUNT, 1)
