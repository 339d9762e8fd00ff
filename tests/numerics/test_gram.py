import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddbits.numerics.gram import compute_row_sums, of_layers


@given(st.integers(0, 2**32 - 1), st.integers(1, 10))
def test_row_sums_follow_the_definition(seed, order):
    activations = np.random.default_rng(seed).normal(size=(2, 3, 5))
    power = activations**order
    sums = (power @ power.transpose(0, 2, 1)).sum(2)
    expected = np.sign(sums) * np.abs(sums) ** (1 / order)
    np.testing.assert_allclose(compute_row_sums(activations, [order]), expected)


def test_tenth_powers_of_huge_activations_do_not_overflow():
    activations = np.random.default_rng(0).random((2, 3, 5), np.float32)
    huge = compute_row_sums(activations * np.float32(1e37))
    np.testing.assert_allclose(huge, 1e74 * compute_row_sums(activations), rtol=1e-5)


def test_a_zero_layer_gives_zeros():
    assert not compute_row_sums(np.zeros((1, 3, 4))).any()


def test_narrow_layers_are_padded_with_zeros():
    image = np.array([[[[1.0, 2.0]], [[3.0, 4.0]]]])
    gram = of_layers([image, np.array([[1.0, 2.0, 3.0]])], [1])
    np.testing.assert_allclose(gram, [[[16, 36, 0], [6, 12, 18]]])
