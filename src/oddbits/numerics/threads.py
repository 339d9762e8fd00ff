"""The thread policy: parallel tasks divide the caller's threads, and BLAS adds none of its own."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from threading import Lock

from threadpoolctl import ThreadpoolController


def _count_cpus() -> int:
    """Respect `OMP_NUM_THREADS`, which Dask sets for its workers."""
    available = os.process_cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return min(available, int(requested) or available) if requested.isdecimal() else available


CPU_COUNT = _count_cpus()
_thread_count = ContextVar("thread_count", default=CPU_COUNT)


def get_thread_count() -> int:
    """Return the number of threads that the current task may use."""
    return _thread_count.get()


@contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """Set the value of `get_thread_count` inside the block."""
    with _thread_count.set(thread_count):
        yield


def iter_parallel[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int
) -> Iterator[R]:
    """Like `map`, on up to `worker_count` other threads, reading that many `items` ahead.

    Each call has a copy of the caller's context variables, and an equal share of its threads. If
    the caller has one thread, the calls run on it.
    """
    if (thread_count := get_thread_count()) == 1:
        yield from map(function, items)
        return
    context, worker_count = copy_context(), min(worker_count, thread_count)
    context.run(_thread_count.set, math.ceil(thread_count / worker_count))

    def run_task(item: T) -> R:
        with single_threaded_blas if worker_count > 1 else nullcontext():
            return context.copy().run(function, item)

    # A slow task does not stall the other workers if the items are in memory already.
    buffer_size = None if isinstance(items, Sequence) else worker_count
    with ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(run_task, items, buffersize=buffer_size)


def map_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], max_worker_count: int | None = None
) -> list[R]:
    """Return `function` of each of `items`, computed in parallel as by `iter_parallel`."""
    worker_count = min(len(items), get_thread_count(), max_worker_count or len(items))
    if worker_count <= 1:
        return list(map(function, items))
    with single_threaded_blas:
        return list(iter_parallel(function, items, worker_count))


class _SharedBlasLimit(ContextDecorator):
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
                self._limiter = call_on_new_thread(limit)
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                call_on_new_thread(self._limiter.restore_original_limits)


single_threaded_blas = _SharedBlasLimit()
"""A context manager and decorator. Inside, rounding does not depend on the number of cores."""


def call_on_new_thread[T](function: Callable[[], T]) -> T:
    """Return `function()`, computed on a thread that has ended."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
