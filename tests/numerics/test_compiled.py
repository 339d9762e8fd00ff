import runpy
import sys
from types import ModuleType

from oddbits.numerics import compiled

KERNEL_SOURCE = """
from oddbits.numerics.compiled import compiled

@compiled
def get_limit():
    return LIMIT
"""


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
