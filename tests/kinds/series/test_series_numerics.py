import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.numerics.masked_distances import compute_nearest_distances, compute_past_distances
from oddbits.numerics.student import compute_bin_probabilities


@given(st.floats(-50, 50), st.floats(1e-3, 100))
def test_bin_probabilities_match_the_t_distribution(center, width):
    upper, lower = stats.t(2).sf([abs(center) - width / 2, abs(center) + width / 2])
    actual = compute_bin_probabilities(np.array(center), np.array(width))
    np.testing.assert_allclose(actual, upper - lower, 1e-6)


def test_a_narrow_bin_in_the_far_tail_has_its_density():
    actual = compute_bin_probabilities(np.array(1e12), np.array(1e-12))
    np.testing.assert_allclose(actual, 1e-12 * stats.t(2).pdf(1e12), 1e-9)


def test_nearest_distances_skip_missing_coordinates():
    rng = np.random.default_rng(0)
    queries, points = rng.random((50, 7), np.float32), rng.random((7, 33), np.float32)
    queries[rng.random(queries.shape) < 0.3] = np.nan
    expected = np.nansum((queries[:, :, None] - points) ** 2, axis=1).min(axis=1)
    np.testing.assert_allclose(compute_nearest_distances(queries, points), expected, 1e-5)


def test_past_distances_use_only_old_stored_queries():
    queries = np.arange(40, dtype=np.float32)[:, None]
    points, pending = np.full((1, 4), np.inf, np.float32), np.full((1, 3), np.inf, np.float32)
    distances = compute_past_distances(queries, 0, 2, points, pending)
    np.testing.assert_array_equal(distances, [np.inf] * 6 + [36, 49] * 17)
