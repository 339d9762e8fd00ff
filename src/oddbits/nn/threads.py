"""Parallel evaluation of networks whose operations are too short to split between threads.

torch's threads synchronise after every operation. For short operations on a loaded machine, that
is up to 100 times slower than giving each thread its own block of samples.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

MAX_THREAD_COUNT = 8
"""Further threads would only wait for the global interpreter lock."""


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit OpenMP to one thread inside the block. Other calling threads are not affected."""
    torch.get_num_threads()  # A thread's first call resets the limit.
    with _get_openmp_controller().limit(limits=1):
        yield


def map_parallel[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> Iterator[Result]:
    """Like `map`, in a thread pool in which each call has one OpenMP thread."""
    function = use_single_thread()(function)
    thread_count = min(torch.get_num_threads(), MAX_THREAD_COUNT)
    if min(thread_count, len(blocks)) == 1:
        return map(function, blocks)
    return _get_pool(thread_count, os.getpid()).map(function, blocks)


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Keep one pool per process, since each new thread can allocate its own malloc arena."""
    return ThreadPoolExecutor(thread_count)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
