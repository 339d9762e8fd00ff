import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from oddbits import Detector
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.marginal import Marginal
from oddbits.models.mixture import Mixture
from oddbits.models.neighbours import NearestNeighbours
from oddbits.numerics import dispatch, neighbours
from oddbits.numerics.histograms import search_sorted_columns
from oddbits.numerics.lanes import LANE_COUNT, exp2, load, log2, store

EXTREME_CELLS = [np.nan, np.inf, 1e300, -1e300, -1e6, 0.0]


def generate_rows(rng, count, levels):
    """Generate correlated counts, heavy-tailed numbers, constants and categories."""
    values = rng.normal(size=(count, 1)) + rng.normal(size=(count, len(levels)))
    values[:, 1::4] = np.rint(values[:, 1::4]).clip(0, 3)
    values[:, 2::4] = np.exp(2 * values[:, 2::4])
    values[:, 7::8] = 5
    return np.where(levels > 0, np.floor(abs(values) * 3) % levels.clip(1), values.round(2))


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (Marginal, ["log_prob", "extremity"]),
        (Mixture, ["log_prob", "conflict"]),
        (NearestNeighbours, ["distance", "residual"]),
    ],
)
@settings(max_examples=15)
@given(
    levels=st.lists(st.sampled_from([0, 0, 0, 2, 30]), min_size=1, max_size=12).map(np.array),
    count=st.sampled_from([5, 40, 400]),
    missing_rate=st.sampled_from([0, 0.05]),
)
def test_kernels_agree_with_numpy(use_kernels, model, names, levels, count, missing_rate):
    rng = np.random.default_rng(count)
    levels[0] = 0
    rows = generate_rows(rng, count + 70, levels)
    rows[:, 1:][rng.random(rows[:, 1:].shape) < missing_rate] = np.nan
    space = Space("table", levels.shape, levels, np.full(len(levels), 0.01))
    queries = rows[count - 5 :].copy()
    for row, cell in enumerate(EXTREME_CELLS * 2, 5):
        column = rng.integers(len(levels))
        queries[row, column] = np.inf if levels[column] and np.isfinite(cell) else cell
    with use_kernels(False):
        fitted = model().fit(rows[:count], space, Training())
        expected = fitted.statistics(queries, names)
    with use_kernels(True):
        actual = fitted.statistics(queries, names)
    for name in names:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-9, atol=1e-10)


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
def test_the_compiled_search_rejects_offsets_outside_the_edges(use_kernels, first, last):
    with use_kernels(True), pytest.raises(IndexError, match="indices into edges"):
        search_sorted_columns(np.arange(3.0), np.array([first]), np.array([last]), np.ones((1, 1)))


def test_kernels_are_used_once_large_batches_have_paid_for_loading_them(monkeypatch):
    monkeypatch.setattr(dispatch, "_saved_nanoseconds", 0.0)
    cost = dispatch.LOAD_NANOSECONDS / 250
    assert not any(dispatch.should_use_kernel(1, cost) for _ in range(1000))
    assert [dispatch.should_use_kernel(100, cost) for _ in range(3)] == [False, False, True]
    assert dispatch.should_use_kernel(100)
    assert not dispatch.should_use_kernel(1)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_tied_neighbours_give_the_same_statistics_by_either_method(use_kernels, width):
    rows = np.random.default_rng(0).poisson(40 / width**2, (1500, width)).astype(np.float64)
    space = Space("table", (width,), np.zeros(width, np.int64), np.ones(width))
    with use_kernels(False):
        model = NearestNeighbours().fit(rows[:500], space, Training())
        expected = model.statistics(rows, ["remoteness"])["remoteness"]
    with use_kernels(True):
        actual = model.statistics(rows, ["remoteness"])["remoteness"]
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("decimals", [3, 0], ids=["distinct", "tied"])
def test_scores_do_not_depend_on_earlier_batches(monkeypatch, decimals):
    rows = np.random.default_rng(0).normal(0, 3, (2000, 4)).round(decimals)
    detector = Detector().fit(rows[:1000])
    monkeypatch.setattr(neighbours, "MIN_TREE_QUERY_COUNT", 0)
    scores = []
    for saved_nanoseconds in (-np.inf, np.inf):
        monkeypatch.setattr(dispatch, "_saved_nanoseconds", saved_nanoseconds)
        scores.append(detector.assess(rows[1000:]).score)
    np.testing.assert_array_equal(*scores)
