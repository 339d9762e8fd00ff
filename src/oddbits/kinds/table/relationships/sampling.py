"""The subsamples and ranks on which candidate relationships are screened."""

import numpy as np

from oddbits.core.space import Array


def draw_indices(row_count: int, max_count: int) -> Array:
    """Return at most `max_count` distinct row indices in a fixed random order."""
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)


def subsample_rows(rows: Array, max_count: int) -> Array:
    """Return at most `max_count` of `rows`, in input order."""
    return rows if len(rows) <= max_count else rows[np.sort(draw_indices(len(rows), max_count))]


def compute_column_ranks(values: Array) -> Array:
    """Return the mid-rank of each of N×D `values` as a fraction of its column. NaN stays NaN.

    >>> compute_column_ranks(np.array([[5], [np.nan], [1], [5], [9]])).ravel()
    array([0.5  ,   nan, 0.125, 0.5  , 0.875])
    """
    ranks = np.full(values.shape[::-1], np.nan)
    for column_ranks, column in zip(ranks, values.T, strict=True):
        is_present = ~np.isnan(column)
        _, inverse, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
        column_ranks[is_present] = (counts.cumsum() - counts / 2)[inverse] / len(inverse)
    return ranks.T.copy()
