import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from oddbits.numerics.neighbours import NeighbourIndex


@pytest.mark.parametrize("is_compiled", [False, True])
@given(
    count=st.integers(1, 700),
    width=st.integers(1, 30),
    k=st.integers(1, 12),
    distribution=st.sampled_from(["standard_normal", "standard_cauchy", "poisson"]),
)
def test_search_agrees_with_brute_force(use_kernels, is_compiled, count, width, k, distribution):
    draw = getattr(np.random.default_rng(count), distribution)
    reference, rows = draw(size=(count, width)), draw(size=(20, width))
    expected = np.sort(cdist(rows, reference))[:, :k]
    with use_kernels(is_compiled):
        index = NeighbourIndex(reference)
        np.testing.assert_allclose(index.compute_distances(rows, k), expected, rtol=1e-9)
    assert bool(index._trees) == is_compiled


@pytest.mark.parametrize("width", [1, 3, 25])
def test_pruning_keeps_the_neighbours_of_inliers_and_distant_rows(use_kernels, width):
    rng = np.random.default_rng(width)
    points = rng.normal(size=(4500, width)) * 0.7 ** np.arange(width)
    points[:500:5] *= np.geomspace(1, 1e4, 100)[:, None]
    with use_kernels(True):
        actual = NeighbourIndex(points[500:]).compute_distances(points[:500], 10)
    expected = np.sort(cdist(points[:500], points[500:]))[:, :10]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_tight_clusters_far_apart_are_resolved(use_kernels, is_compiled):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2100, 3)) * 1e-4 + 10 * rng.integers(2, size=(2100, 1))
    with use_kernels(is_compiled):
        actual = NeighbourIndex(points[100:]).compute_distances(points[:100], 5)
    np.testing.assert_allclose(actual, np.sort(cdist(points[:100], points[100:]))[:, :5], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_a_row_has_the_same_result_in_any_batch(dtype):
    points = np.random.default_rng(0).uniform(0, 255, (3000, 40)).astype(dtype)
    search = NeighbourIndex(points[:2500])
    batched = search.compute_distances(points[2000:], 3)
    single = np.concatenate([search.compute_distances(row[None], 3) for row in points[2480:2520]])
    np.testing.assert_allclose(single, batched[480:520], rtol=1e-14)
    assert not batched[:500, 0].any()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_huge_rows_have_large_finite_distances(use_kernels, is_compiled):
    with use_kernels(is_compiled):
        actual = NeighbourIndex(np.eye(3)).compute_distances(np.array([[1e300, 0, -np.inf]]), 2)
    assert np.isfinite(actual).all()
    assert actual.min() > 1e12
