import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.mixture import Mixture
from oddbits.numerics.lanes import LANE_COUNT, exp2, load, log2, store
from oddbits.numerics.reconstruction import DECAY, MIN_DISTANCE, RIDGE, TIE_MARGIN, reconstruct_rows
from oddbits.numerics.table_kernels import search_columns

EXTREME_CELLS = [np.nan, np.inf, 1e300, -1e300, -1e6, 0.0]


def generate_rows(rng, count, levels):
    """Generate correlated counts, heavy-tailed numbers, constants and categories."""
    values = rng.normal(size=(count, 1)) + rng.normal(size=(count, len(levels)))
    values[:, 1::4] = np.rint(values[:, 1::4]).clip(0, 3)
    values[:, 2::4] = np.exp(2 * values[:, 2::4])
    values[:, 7::8] = 5
    return np.where(levels > 0, np.floor(abs(values) * 3) % levels.clip(1), values.round(2))


@settings(max_examples=15)
@given(
    levels=st.lists(st.sampled_from([0, 0, 0, 2, 30]), min_size=1, max_size=12).map(np.array),
    count=st.sampled_from([5, 40, 400]),
    missing_rate=st.sampled_from([0, 0.05]),
)
def test_the_terms_of_a_mixture_sum_to_its_log_probability(levels, count, missing_rate):
    rng = np.random.default_rng(count)
    levels[0] = 0
    rows = generate_rows(rng, count + 70, levels)
    rows[:, 1:][rng.random(rows[:, 1:].shape) < missing_rate] = np.nan
    space = Space("table", levels.shape, levels, np.full(len(levels), 0.01))
    queries = rows[count - 5 :].copy()
    for row, cell in enumerate(EXTREME_CELLS * 2, 5):
        column = rng.integers(len(levels))
        queries[row, column] = np.inf if levels[column] and np.isfinite(cell) else cell
    model = Mixture().fit(rows[:count], space, Training())
    statistics = model.statistics(queries, ["log_prob", "conflict", "terms"])
    assert all(np.isfinite(values).all() for values in statistics.values())
    np.testing.assert_allclose(statistics["terms"].sum(1), statistics["log_prob"], rtol=1e-9)


@given(width=st.integers(1, 20), count=st.integers(2, 10))
def test_reconstruction_solves_the_ridge_regression(width, count):
    rng = np.random.default_rng(width)
    points, queries = rng.normal(size=(50, width)), rng.normal(size=(20, width))
    indices = np.argsort(rng.random((20, 50)))[:, :count]
    residuals, squared_distances = reconstruct_rows(points, queries, indices)
    for row, offsets in enumerate(points[indices] - queries[:, None]):
        squares = (offsets**2).sum(1) + MIN_DISTANCE**2
        radius = np.sort(squares)[-2]
        margins = np.maximum(1 + TIE_MARGIN - squares / radius, 1e-18)
        penalties = RIDGE * radius * (1 + DECAY / margins)
        weights = np.linalg.solve(offsets @ offsets.T + np.diag(penalties), np.ones(count))
        np.testing.assert_allclose(residuals[row], weights @ offsets / weights.sum(), atol=1e-7)
        assert squared_distances[row] == pytest.approx(squares.min() - MIN_DISTANCE**2)


def test_vector_exponentials_and_logarithms_are_accurate():
    @njit
    def apply_functions(values):
        powers, logarithms = np.empty_like(values), np.empty_like(values)
        for row in range(len(values)):
            store(powers, row, exp2(load(values, row)))
            store(logarithms, row, log2(load(powers, row)))
        return powers, logarithms

    values = np.linspace([-999, -2], [999, 2], 500 * LANE_COUNT).reshape(-1, LANE_COUNT)
    powers, logarithms = apply_functions(values)
    np.testing.assert_allclose(powers, np.exp2(values), rtol=1e-14)
    np.testing.assert_allclose(logarithms, np.log2(powers), rtol=2e-16, atol=1e-13)


@pytest.mark.parametrize(("first", "last"), [(-1, 1), (0, 3), (2, 1)])
def test_the_compiled_search_rejects_offsets_outside_the_edges(first, last):
    with pytest.raises(IndexError, match="indices into edges"):
        search_columns(np.arange(3.0), np.array([first]), np.array([last]), np.ones((1, 1)))
