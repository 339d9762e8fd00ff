from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
from numba.core.caching import IndexDataCacheFile
from threadpoolctl import threadpool_info, threadpool_limits

from oddbits.numerics import blocks
from oddbits.numerics.compiled import compiled


def get_blas_thread_counts():
    return [item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"]


def test_concurrent_callers_overlap_and_restore_the_blas_limit(monkeypatch):
    monkeypatch.setattr(blocks, "CPU_COUNT", 2)
    barrier, expected = Barrier(4, timeout=30), get_blas_thread_counts()

    def double_after_barrier(rows):
        barrier.wait()
        return 2 * rows

    with ThreadPoolExecutor(2) as pool:
        calls = [
            pool.submit(blocks.map_blocks, double_after_barrier, np.arange(2), 1) for _ in range(2)
        ]
    assert [call.result().tolist() for call in calls] == [[0, 2], [0, 2]]
    assert get_blas_thread_counts() == expected


def test_the_blas_limit_applies_whichever_thread_set_it_before(monkeypatch):
    monkeypatch.setattr(blocks, "CPU_COUNT", 2)
    monkeypatch.setattr(blocks, "_get_controller", blocks.ThreadpoolController)

    def count_blas_threads():
        return blocks.map_blocks(lambda _: np.array(get_blas_thread_counts()), np.arange(2), 1)

    original = blocks._call_on_new_thread(lambda: threadpool_limits(2, "blas"))
    try:
        assert set(count_blas_threads()) == {1}
        with ThreadPoolExecutor(1) as pool:
            assert set(pool.submit(count_blas_threads).result()) == {1}
        assert set(get_blas_thread_counts()) == {2}
    finally:
        blocks._call_on_new_thread(original.restore_original_limits)


def test_a_failed_cache_write_does_not_fail_the_call(monkeypatch):
    attempts = []

    def fail_to_save(*arguments):
        attempts.append(arguments)
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", fail_to_save)
    assert compiled(lambda value: value + 1)(2) == 3
    assert attempts
