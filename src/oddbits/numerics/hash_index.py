"""Lookup of uniformly distributed 64-bit keys in compiled loops."""

from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked


class HashIndex(NamedTuple):
    """Sorted keys, indexed by their leading bits."""

    keys: Array
    """The keys, followed by the largest `uint64`, at which every search stops."""
    bucket_offsets: Array
    """The first row of each bucket. The bucket of a key is `key >> bucket_shift`."""
    bucket_shift: np.uint64


def build_index(keys: Array) -> HashIndex:
    """Index sorted `uint64` keys. Even with unsorted ones, `find_rows` stays within bounds."""
    keys = np.append(keys.astype(np.uint64, copy=False), ~np.uint64(0))
    bit_count = len(keys).bit_length()
    shift = np.uint64(64 - bit_count)
    buckets = (keys[:-1] >> shift).view(np.int64)
    bucket_offsets = np.bincount(buckets + 1, minlength=2**bit_count).cumsum(dtype=np.uint32)
    return HashIndex(keys, bucket_offsets, shift)


@unchecked
def find_rows(index: HashIndex, queries: Array, rows: Array) -> None:
    """Set each of `rows` to the row of its query, or to the number of keys if that is absent.

    >>> index, rows = build_index(np.array([3, 2**63], np.uint64)), np.empty(3, np.uint32)
    >>> find_rows(index, np.array([2**63, 3, 4], np.uint64), rows)
    >>> rows.tolist()
    [1, 0, 2]
    """
    keys, bucket_offsets, bucket_shift = index
    # Short loops without branches let the processor overlap the cache misses of many queries.
    for query in range(len(rows)):
        rows[query] = bucket_offsets[queries[query] >> bucket_shift]
    for query in range(len(rows)):
        rows[query] += keys[rows[query]] < queries[query]
    for query in range(len(rows)):
        key, row = queries[query], np.uint64(rows[query])
        row += np.uint64(keys[row] < key)
        while keys[row] < key:
            row += np.uint64(1)
        rows[query] = max(row, np.uint64(len(keys) - 1) * np.uint64(keys[row] != key))
