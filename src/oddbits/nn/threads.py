"""Parallel evaluation of networks whose operations are too short to split between threads.

torch's threads synchronise after every operation. For short operations on a loaded machine, that
is up to 100 times slower than giving each thread its own block of samples.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from oddbits.numerics.threads import iter_parallel

MAX_THREAD_COUNT = 8
"""Further threads would only wait for the global interpreter lock."""


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit OpenMP to one thread inside the block. Other calling threads are not affected."""
    torch.get_num_threads()  # A thread's first call resets the limit.
    with _get_openmp_controller().limit(limits=1):
        yield


def map_single_threaded[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> Iterator[Result]:
    """Like `map`, on as many threads as torch may use. Each call has one OpenMP thread."""
    function = use_single_thread()(function)
    worker_count = min(torch.get_num_threads(), MAX_THREAD_COUNT, len(blocks))
    if worker_count <= 1:
        return map(function, blocks)
    return iter_parallel(function, blocks, worker_count)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
