import os
import runpy
import subprocess
import sys
from types import ModuleType

import pytest

from oddbits.numerics import compiled

KERNEL_SOURCE = """
from oddbits.numerics.compiled import compiled

@compiled
def get_limit():
    return LIMIT
"""
JIT_DISABLED_SOURCE = """
import numba, numpy as np
from oddbits.numerics.compiled import compiled, subroutine
from oddbits.numerics.lanes import broadcast, sum_lanes

@subroutine
def multiply(value):
    return 4 * value

@compiled
def compute_total(values):
    return sum_lanes(broadcast(1.0)) + multiply(values.max())

assert compute_total(np.array([200], np.uint8)) == 816
assert numba.njit(user_function := lambda: 0) is user_function
"""
DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:200] + bytes(64) + content[264:],
}


def test_a_change_of_an_imported_module_invalidates_the_cache(tmp_path, monkeypatch):
    package_directory = tmp_path / "oddbits"
    (package_directory / "numerics").mkdir(parents=True)
    (path := package_directory / "kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(compiled, "PACKAGE_DIRECTORY", package_directory)
    monkeypatch.setitem(sys.modules, "oddbits.kernel", ModuleType("oddbits.kernel"))

    def run_kernel(limit, imported_source):
        (package_directory / "numerics" / "compiled.py").write_text(imported_source)
        compiled._hash_sources.cache_clear()
        return runpy.run_path(path, {"LIMIT": limit}, "oddbits.kernel")["get_limit"]()

    try:
        assert [run_kernel(1, "a"), run_kernel(2, "a"), run_kernel(3, "b")] == [1, 1, 3]
    finally:
        compiled._hash_sources.cache_clear()


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_damaged_cache_file_is_rebuilt(suffix, damage, tmp_path, monkeypatch):
    (path := tmp_path / "kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setitem(sys.modules, "kernel", ModuleType("kernel"))

    def count_cache_hits():
        kernel = runpy.run_path(path, {"LIMIT": 7}, "kernel")["get_limit"]
        assert kernel() == 7
        return kernel.stats.cache_hits.total()

    assert count_cache_hits() == 0
    [cache_path] = tmp_path.rglob(f"*{suffix}")
    cache_path.write_bytes(DAMAGES[damage](cache_path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_kernels_are_compiled_although_the_jit_is_disabled():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", JIT_DISABLED_SOURCE], env=environment, check=True)
