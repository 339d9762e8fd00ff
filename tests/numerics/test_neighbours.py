import math
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from oddbits import Detector
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.neighbours import NearestNeighbours
from oddbits.numerics import neighbours
from oddbits.numerics.neighbours import NeighbourIndex


@contextmanager
def select_search(uses_tree):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MIN_TREE_QUERY_COUNT", "MIN_FLOAT64_TREE_QUERY_COUNT"):
            patch.setattr(neighbours, name, 1 if uses_tree else math.inf)
        yield


@pytest.mark.parametrize("uses_tree", [False, True])
@given(
    count=st.integers(1, 700),
    width=st.integers(1, 30),
    k=st.integers(1, 12),
    distribution=st.sampled_from(["standard_normal", "standard_cauchy", "poisson"]),
)
def test_search_agrees_with_brute_force(uses_tree, count, width, k, distribution):
    draw = getattr(np.random.default_rng(count), distribution)
    reference, rows = draw(size=(count, width)), draw(size=(20, width))
    expected = np.sort(cdist(rows, reference))[:, :k]
    with select_search(uses_tree):
        index = NeighbourIndex(reference)
        np.testing.assert_allclose(index.compute_distances(rows, k), expected, rtol=1e-9)
    assert ("_float32_tree" in vars(index)) == uses_tree


@pytest.mark.parametrize("width", [1, 3, 25])
def test_pruning_keeps_the_neighbours_of_inliers_and_distant_rows(width):
    rng = np.random.default_rng(width)
    points = rng.normal(size=(4500, width)) * 0.7 ** np.arange(width)
    points[:500:5] *= np.geomspace(1, 1e4, 100)[:, None]
    with select_search(True):
        actual = NeighbourIndex(points[500:]).compute_distances(points[:500], 10)
    expected = np.sort(cdist(points[:500], points[500:]))[:, :10]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("uses_tree", [False, True])
def test_tight_clusters_far_apart_are_resolved(uses_tree):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2100, 3)) * 1e-4 + 10 * rng.integers(2, size=(2100, 1))
    with select_search(uses_tree):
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


@pytest.mark.parametrize("uses_tree", [False, True])
def test_huge_rows_have_large_finite_distances(uses_tree):
    with select_search(uses_tree):
        actual = NeighbourIndex(np.eye(3)).compute_distances(np.array([[1e300, 0, -np.inf]]), 2)
    assert np.isfinite(actual).all()
    assert actual.min() > 1e12


@pytest.mark.parametrize("width", [1, 2, 4])
def test_tied_neighbours_give_the_same_statistics_by_either_method(width):
    rows = np.random.default_rng(0).poisson(40 / width**2, (1500, width)).astype(np.float64)
    space = Space("table", (width,), np.zeros(width, np.int64), np.ones(width))
    with select_search(False):
        model = NearestNeighbours().fit(rows[:500], space, Training())
        expected = model.statistics(rows, ["remoteness"])["remoteness"]
    with select_search(True):
        actual = model.statistics(rows, ["remoteness"])["remoteness"]
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("decimals", [3, 0], ids=["distinct", "tied"])
def test_scores_do_not_depend_on_earlier_batches(decimals):
    rows = np.random.default_rng(0).normal(0, 3, (10_000, 4)).round(decimals)
    detector = Detector().fit(rows[:1000])
    expected = detector.assess(rows[1000:2000]).score
    detector.assess(rows)
    np.testing.assert_array_equal(detector.assess(rows[1000:2000]).score, expected)
