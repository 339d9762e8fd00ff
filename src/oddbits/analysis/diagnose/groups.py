"""Grouping of dependent samples, which would make the entropy bound too low if they were split.

A false link only loosens the bound, since it excludes more samples from a fit.
"""

__lazy_modules__ = ["scipy.stats"]

from itertools import pairwise

import numpy as np
from scipy.stats import rankdata

from oddbits.core.space import Array, Batch, Space
from oddbits.numerics.sampling import compute_content_keys, find_first_indices
from oddbits.pipeline.dependence import detect_dependence

MAX_RELATIVE_DISTANCE = 0.25
"""The maximum distance between near duplicates, relative to the median over random pairs."""
MAX_RUN_FRACTION = 0.2
"""A longer run of close samples is not grouped, since it results from sorting few dimensions."""
MAX_DIMENSION_COUNT = 256
SHINGLE_LENGTH = 5


def group_dependent_samples(batch: Batch, space: Space) -> Array:
    """Return N group indices, which duplicates and near duplicates share."""
    return detect_dependence(batch, _group_runs(batch), space)[0]


def _group_runs(batch: Batch) -> Array:
    """Group exact duplicates, and runs of consecutive near duplicates of any form."""
    first_indices = find_first_indices(compute_content_keys(batch))
    if (count := len(batch)) < 2:
        return first_indices
    rng = np.random.default_rng(0)
    compute_distances = _compute_sequence_distances
    if batch.dtype != object:
        values = batch.reshape(count, -1)
        columns = rng.permutation(values.shape[1])[:MAX_DIMENSION_COUNT]
        batch = rankdata(np.nan_to_num(values[:, columns]), axis=0)
        compute_distances = _compute_vector_distances
    threshold = MAX_RELATIVE_DISTANCE * np.median(compute_distances(rng.permutation(batch)))
    run_indices = np.cumsum([0, *(compute_distances(batch) >= threshold)])
    is_grouped = np.bincount(run_indices)[run_indices] <= MAX_RUN_FRACTION * count
    run_starts = np.where(is_grouped, run_indices.searchsorted(run_indices), np.arange(count))
    return run_starts[first_indices]


def _compute_vector_distances(batch: Batch) -> Array:
    """Return the L1 distance between each sample and the next."""
    return np.abs(np.diff(batch, axis=0)).sum(1)


def _compute_sequence_distances(batch: Batch) -> Array:
    """Return the Dice distance between the shingles of each sample's prefix and of the next."""
    shingle_sets = (
        {sample[start : start + SHINGLE_LENGTH] for start in range(len(sample) + 1)}
        for sample in (bytes(sample)[:MAX_DIMENSION_COUNT] for sample in batch)
    )
    return np.array([len(a ^ b) / (len(a) + len(b)) for a, b in pairwise(shingle_sets)])
