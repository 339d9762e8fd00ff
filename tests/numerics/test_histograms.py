import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from oddbits.numerics.table_kernels import search_columns
from oddbits.numerics.transforms import PrincipalAxes, QuantileTransform


@given(sizes=st.lists(st.integers(1, 70), min_size=1, max_size=5), rows=st.sampled_from([1, 4000]))
def test_search_agrees_with_searching_each_column(sizes, rows):
    rng = np.random.default_rng(sum(sizes))
    columns = [np.sort(rng.choice(100, size, replace=False)) for size in sizes]
    first, values = np.cumsum([0, *sizes]), rng.integers(-5, 105, (rows, len(sizes)))
    actual = search_columns(np.concatenate(columns), first[:-1], first[1:] - 1, values) - first[:-1]
    for edges, cells, indices in zip(columns, values.T, actual.T, strict=True):
        np.testing.assert_array_equal(indices, (edges.searchsorted(cells, "right") - 1).clip(min=0))


def test_ranks_undo_a_monotone_map_of_a_normal():
    normal = norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    skewed = np.hstack([np.exp(normal), normal**3])
    assert np.abs(QuantileTransform.fit(skewed)(skewed) - normal).mean() < 0.03


@given(width=st.sampled_from([2, 20, 300]))
def test_whitening_gives_the_mahalanobis_distance(width):
    rng = np.random.default_rng(width)
    vectors, new = rng.normal(size=(50, width)) * rng.uniform(1, 5, width), rng.normal(size=width)
    moments = vectors.T @ vectors
    expected = new @ np.linalg.solve(moments / moments.diagonal().mean() + np.eye(width) / 10, new)
    axes = PrincipalAxes.fit(vectors)
    whitened = axes.build_map(np.sqrt(axes.compute_precisions(0.1)))(new)
    np.testing.assert_allclose(whitened @ whitened, expected, rtol=1e-5)
