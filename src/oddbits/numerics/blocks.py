"""Parallel row-wise computation in cache-sized blocks."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.threads import get_thread_count, map_parallel

MIN_BLOCK_SIZE = 64
"""Fewer rows are not worth a thread of their own."""


def map_blocks(function: Callable[[Array], Array], rows: Array, block_size: int) -> Array:
    """Compute `function(rows)` on every core. `function` must treat each row independently."""
    blocks = [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
    return np.concatenate(map_parallel(function, blocks)) if len(blocks) > 1 else function(rows)


def get_even_block_size(row_count: int, max_size: int) -> int:
    """Return a block size up to `max_size` that gives every core about the same number of rows."""
    thread_count = get_thread_count()
    block_count = thread_count * max(1, math.ceil(row_count / (thread_count * max_size)))
    return min(max(math.ceil(row_count / block_count), MIN_BLOCK_SIZE), max_size)


@cache
def raise_trim_threshold() -> None:
    """Free one large allocation, after which glibc keeps the memory of blocks for reuse.

    Otherwise it returns each to the system, and page faults take a fifth of a FASTQ file's time.
    """
    np.empty(31 << 20, np.uint8)
