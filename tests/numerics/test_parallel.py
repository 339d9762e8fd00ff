from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile
from threadpoolctl import threadpool_info, threadpool_limits

from oddbits.numerics import blocks, threads
from oddbits.numerics.compiled import compiled
from oddbits.numerics.threads import (
    call_on_new_thread,
    get_thread_count,
    iter_parallel,
    map_parallel,
    use_threads,
)


def get_blas_thread_counts():
    return [item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"]


@use_threads(2)
def map_two_blocks(function):
    return blocks.map_blocks(function, np.arange(2), 1)


@pytest.mark.parametrize(
    ("thread_count", "task_count", "expected"), [(2, 5, 1), (8, 2, 4), (3, 1, 3)]
)
def test_tasks_divide_the_callers_threads(thread_count, task_count, expected):
    with use_threads(thread_count):
        assert set(map_parallel(lambda _: get_thread_count(), range(task_count))) == {expected}
        assert get_thread_count() == thread_count


def test_tasks_inherit_the_callers_context():
    with use_threads(2), np.errstate(divide="ignore"):
        assert map_parallel(np.log, [0.0, 1.0]) == [-np.inf, 0]


@pytest.mark.parametrize(("thread_count", "expected_index"), [(1, 1), (4, 3)])
def test_an_iterator_is_read_ahead_by_at_most_the_worker_count(thread_count, expected_index):
    indices = iter(range(100))
    with use_threads(thread_count), closing(iter_parallel(str, indices, 2)) as results:
        assert next(results) == "0"
    assert next(indices) == expected_index


def test_concurrent_callers_overlap_and_restore_the_blas_limit():
    barrier, expected = Barrier(4, timeout=30), get_blas_thread_counts()

    def double_after_barrier(rows):
        barrier.wait()
        return 2 * rows

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(map_two_blocks, double_after_barrier) for _ in range(2)]
    assert [call.result().tolist() for call in calls] == [[0, 2], [0, 2]]
    assert get_blas_thread_counts() == expected


def test_the_blas_limit_applies_whichever_thread_set_it_before(monkeypatch):
    monkeypatch.setattr(threads, "_get_controller", threads.ThreadpoolController)

    def count_blas_threads():
        return map_two_blocks(lambda _: np.array(get_blas_thread_counts()))

    original = call_on_new_thread(lambda: threadpool_limits(2, "blas"))
    try:
        assert set(count_blas_threads()) == {1}
        with ThreadPoolExecutor(1) as pool:
            assert set(pool.submit(count_blas_threads).result()) == {1}
        assert set(get_blas_thread_counts()) == {2}
    finally:
        call_on_new_thread(original.restore_original_limits)


def test_a_failed_cache_write_does_not_fail_the_call(monkeypatch):
    attempts = []

    def fail_to_save(*arguments):
        attempts.append(arguments)
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", fail_to_save)
    assert compiled(lambda value: value + 1)(2) == 3
    assert attempts
