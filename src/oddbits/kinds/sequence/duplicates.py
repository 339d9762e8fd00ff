"""Grouping of duplicate training sequences, so that they stay on one side of every split."""

__lazy_modules__ = ["oddbits.kinds.sequence.minhash"]

from collections.abc import Hashable, Iterable

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.kinds.sequence.minhash import cluster_sequences
from oddbits.numerics.ragged import get_lengths
from oddbits.numerics.sampling import find_first_indices

MIN_DUPLICATE_LENGTH = 12
MAX_DUPLICATE_COUNT = 10
MAX_DUPLICATE_FRACTION = 0.005
MIN_REPLICATED_FRACTION = 0.3
MIN_OVERSAMPLED_COUNT = 15
"""The number of groups of similar size from which they can count as oversampled."""


def group_duplicates(
    batch: Batch, contents: Batch, shingle_length: int, min_similarity: float
) -> Array:
    """Return a group index for each sample, which duplicates and near duplicates share.

    Args:
        batch: The N training samples.
        contents: For each sample, the symbols that `cluster_sequences` compares.
        shingle_length: The length of the substrings that are compared.
        min_similarity: The Jaccard similarity from which two samples are near duplicates.
    """
    count, groups = len(batch), group_equal_keys(batch, batch)
    rows = np.flatnonzero(groups < count)
    distinct_rows, indices = np.unique(groups[rows], return_inverse=True)
    clusters = cluster_sequences(contents[distinct_rows], shingle_length, min_similarity)
    is_grouped = ~_find_recurring(clusters[indices], count)
    if _is_replicated(clusters[np.unique(indices[is_grouped])], len(clusters)):
        groups[rows[is_grouped]] = distinct_rows[clusters[indices[is_grouped]]]
    return groups


def group_equal_keys(batch: Batch, keys: Iterable[Hashable]) -> Array:
    """Return the index of the first sample with the same key.

    A sample so short or so frequent that it also recurs in new data gets N plus its own index.
    """
    count, groups = len(batch), find_first_indices(keys)
    is_recurring = _find_recurring(groups, count) | (get_lengths(batch) < MIN_DUPLICATE_LENGTH)
    return np.where(is_recurring, count + np.arange(count), groups)


def _is_replicated(clusters: Array, distinct_count: int) -> bool:
    """Return whether many distinct samples are in clusters of k to 2k members, for some k ≥ 2.

    Natural paraphrases, which new data has too, spread over clusters of every size.
    """
    sizes = np.sort(np.bincount(clusters)[clusters])
    sizes = sizes[sizes > 1]
    counts = np.searchsorted(sizes, 2 * sizes, side="right") - np.searchsorted(sizes, sizes)
    return bool(counts.max(initial=0) > MIN_REPLICATED_FRACTION * distinct_count)


def _find_recurring(groups: Array, sample_count: int) -> Array:
    """Return the mask of the samples whose group is large, but not because of oversampling.

    Natural frequencies are heavy-tailed, so small groups outnumber larger ones. Oversampling
    instead gives many groups of about the same size.
    """
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    lowest, lower, upper = np.searchsorted(np.sort(sizes), np.outer([1 / 8, 1 / 2, 2], sizes))
    is_oversampled = upper - lower >= np.maximum(lower - lowest, MIN_OVERSAMPLED_COUNT)
    is_large = sizes > max(MAX_DUPLICATE_COUNT, MAX_DUPLICATE_FRACTION * sample_count)
    return (is_large & ~is_oversampled)[indices]
