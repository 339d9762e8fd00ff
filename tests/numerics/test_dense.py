import numpy as np
import pytest
from numba import njit

from oddbits.numerics import dense, lanes


def map_vectors(function, values):
    @njit
    def apply_function(inputs, outputs):
        for index in range(len(inputs) // dense.LANE_COUNT):
            lanes.store(outputs, index, function(dense.load(inputs, index)))

    outputs = np.empty_like(values)
    apply_function(values, outputs)
    return outputs


def test_exp2_is_accurate():
    values = np.linspace(-60, 60, 2**14, dtype=np.float32)
    expected = np.exp2(values, dtype=np.float64)
    np.testing.assert_allclose(map_vectors(lanes.exp2, values), expected, rtol=4e-7)


def test_log2_is_accurate():
    values = np.geomspace(1e-12, 1e12, 2**14, dtype=np.float32)
    expected = np.log2(values, dtype=np.float64)
    np.testing.assert_allclose(map_vectors(lanes.log2, values), expected, rtol=4e-7, atol=2e-7)


@njit
def apply_layer(weights, bias, inputs, outputs, floor):
    dense.apply_layer(weights, bias, inputs, outputs, floor)


@pytest.mark.parametrize("floor", [0.0, -np.inf])
@pytest.mark.parametrize("shape", [(1, 1), (4, 7), (9, 32)])
def test_layer_equals_the_matrix_product(shape, floor):
    rng = np.random.default_rng(0)
    matrix, bias = rng.normal(size=shape), rng.normal(size=shape[0])
    rows = rng.normal(size=(dense.LANE_COUNT, shape[1]))
    outputs = dense.pack_bias(bias)
    inputs = dense.split_tiles(rows)[0]
    apply_layer(dense.pack_weights(matrix), dense.pack_bias(bias), inputs, outputs, floor)
    actual = dense.join_tiles(outputs[None])[:, : shape[0]]
    np.testing.assert_allclose(actual, np.maximum(rows @ matrix.T + bias, floor), atol=1e-5)
