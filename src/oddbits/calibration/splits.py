"""Data splits that keep each group of samples on one side."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array


class Split(NamedTuple):
    """Two masks over the samples."""

    training: Array
    held_out: Array


def select_holdout(
    groups: Array, count: int, rng: np.random.Generator, times: Array | None = None
) -> Array:
    """Return a mask of about `count` samples: the latest if `times` is given, else random ones.

    Each side of the split gets at least one group.
    """
    offsets = _compute_group_offsets(groups, rng, times)
    return offsets < min(count, offsets.max())


def split_folds(groups: Array, fold_count: int, rng: np.random.Generator) -> list[Array]:
    """Return up to `fold_count` disjoint masks of about equal size that cover every sample."""
    offsets = _compute_group_offsets(groups, rng)
    fold_indices = offsets * fold_count // (offsets.max() + 1)
    return [fold_indices == index for index in np.unique(fold_indices)]


def split_forward(groups: Array, times: Array, count: int, fold_count: int) -> list[Split]:
    """Cut the latest `count` samples into consecutive folds, each trained on earlier samples.

    >>> splits = split_forward(np.arange(6), np.arange(6), count=4, fold_count=2)
    >>> [(split.training.nonzero()[0], split.held_out.nonzero()[0]) for split in splits]
    [(array([0, 1]), array([2, 3])), (array([0, 1, 2, 3]), array([4, 5]))]
    """
    offsets = _compute_group_offsets(groups, None, times)
    bounds = np.linspace(min(count, offsets.max()), 0, fold_count + 1)
    splits = [
        Split(offsets >= upper, (lower <= offsets) & (offsets < upper))
        for upper, lower in pairwise(bounds)
    ]
    return [split for split in splits if split.held_out.any()]


def _compute_group_offsets(
    groups: Array, rng: np.random.Generator | None, times: Array | None = None
) -> Array:
    """Order the groups at random, or latest first. Return the start of each sample's group."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if times is None:
        order = np.random.default_rng(rng).permutation(len(sizes))
    else:
        order = np.argsort(-np.bincount(group_indices, times) / sizes, kind="stable")
    starts = np.empty_like(sizes)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    return starts[group_indices]
