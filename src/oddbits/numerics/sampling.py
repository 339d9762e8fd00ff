"""Uniform subsampling of streams, and detection of exact duplicates."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from oddbits.core.space import Array, Batch


def sample_reservoir[T: Any](
    chunks: Iterable[T], max_count: int, seed: int, concatenate: Callable[[Sequence[T]], T]
) -> tuple[T, int]:
    """Return a uniform subsample of at most `max_count` rows in input order, and the row count.

    Each row draws a random key and the smallest keys are kept, so the subsample does not depend on
    the chunk boundaries. A chunk is an array or a frame that accepts an array of indices.

    >>> chunks = [np.arange(5), np.arange(5, 9)]
    >>> subsample, total_count = sample_reservoir(chunks, 3, 0, np.concatenate)
    >>> len(subsample), total_count
    (3, 9)
    """
    rng = np.random.default_rng(seed)
    reservoir: list[T] = []
    keys, total_count, threshold = np.zeros(0), 0, 1.0

    def select_smallest_keys() -> tuple[T, Any]:
        indices = np.sort(np.argsort(keys)[:max_count])
        return concatenate(reservoir)[indices], keys[indices]

    for chunk in chunks:
        total_count += len(chunk)
        chunk_keys = rng.random(len(chunk))
        candidates = np.flatnonzero(chunk_keys < threshold)
        reservoir.append(chunk[candidates])
        keys = np.concatenate([keys, chunk_keys[candidates]])
        if len(keys) > 1.5 * max_count:
            subsample, keys = select_smallest_keys()
            reservoir, threshold = [subsample], keys.max()
    return select_smallest_keys()[0], total_count


def find_first_indices(keys: Iterable[Hashable]) -> Array:
    """Return the index of the first occurrence of each key. It is independent of the hash seed.

    >>> find_first_indices("abca")
    array([0, 1, 2, 0])
    """
    first_indices: dict[Hashable, int] = {}
    return np.fromiter(map(first_indices.setdefault, keys, itertools.count()), np.int64)


def compute_content_keys(batch: Batch) -> list[bytes]:
    """Return a key for each sample that is equal for exact duplicates."""
    return [bytes(sample) for sample in batch]
