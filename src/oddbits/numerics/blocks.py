"""Parallel row-wise computation in cache-sized blocks."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from threading import Lock

import numpy as np
from threadpoolctl import ThreadpoolController

from oddbits.core.space import Array


def _count_cpus() -> int:
    """Respect `OMP_NUM_THREADS`, which Dask sets for its workers."""
    available = os.process_cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return min(available, int(requested) or available) if requested.isdecimal() else available


CPU_COUNT = _count_cpus()
MIN_BLOCK_SIZE = 64
"""Fewer rows are not worth a thread of their own."""


class _SharedBlasLimit:
    """Limits BLAS to one thread while any caller is inside. The limit is process-wide.

    After one thread has set the limit of OpenBLAS, threadpoolctl ignores all other threads while
    that one is alive. So each change is made on a thread that then ends.
    """

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock, self._caller_count = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                limit = partial(_get_controller().limit, limits=1, user_api="blas")
                self._limiter = _call_on_new_thread(limit)
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                _call_on_new_thread(self._limiter.restore_original_limits)


def _call_on_new_thread[T](function: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


_blas_limit = _SharedBlasLimit()
_is_serial = ContextVar("is_serial", default=False)


def call_serially[T, R](function: Callable[[T], R], argument: T) -> R:
    """Call `function` with its blocks and BLAS on this thread, when each core has such a call."""
    token = _is_serial.set(True)
    try:
        with _blas_limit:
            return function(argument)
    finally:
        _is_serial.reset(token)


def map_blocks(function: Callable[[Array], Array], rows: Array, block_size: int) -> Array:
    """Compute `function(rows)` on every core. `function` must treat each row independently."""
    blocks = [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
    if len(blocks) <= 1:
        return function(rows)
    if CPU_COUNT == 1 or _is_serial.get():
        return np.concatenate(list(map(function, blocks)))
    with _blas_limit, ThreadPoolExecutor(CPU_COUNT) as pool:
        return np.concatenate(list(pool.map(function, blocks)))


def get_even_block_size(row_count: int, max_size: int) -> int:
    """Return a block size up to `max_size` that gives every core about the same number of rows."""
    block_count = CPU_COUNT * max(1, math.ceil(row_count / (CPU_COUNT * max_size)))
    return min(max(math.ceil(row_count / block_count), MIN_BLOCK_SIZE), max_size)


@cache
def raise_trim_threshold() -> None:
    """Free one large allocation, after which glibc keeps the memory of blocks for reuse.

    Otherwise it returns each to the system, and page faults take a fifth of a FASTQ file's time.
    """
    np.empty(31 << 20, np.uint8)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
