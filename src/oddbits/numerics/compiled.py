"""Numba compilation of inner loops. Import this module lazily, since Numba is slow to import."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.types import unliteral

PACKAGE_DIRECTORY = Path(__file__).parents[1]
IMPORT_PATTERN = re.compile(rb"^from (oddbits[\w.]*) import", re.MULTILINE)


class _BestEffortCache(FunctionCache):
    """Numba's own cache fails the call when a write fails, as on a full disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Numba hashes only the function's file, although imported code is compiled in too."""
        super().__init__(function)
        self._cache_file._version = self._cache_file._version, _hash_sources(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without importing the compiler's libraries, which takes 0.3 s."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache
def _hash_sources(module_name: str) -> bytes:
    """Hash a module of the package and, recursively, those that it imports names from."""
    path = PACKAGE_DIRECTORY.parent.joinpath(*module_name.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    imports = IMPORT_PATTERN.findall(source)
    return sha256(source + b"".join(_hash_sources(name.decode()) for name in imports)).digest()


def compiled[F: Callable[..., Any]](function: F, check_bounds: bool = True) -> F:
    """Compile `function` to release the GIL, and cache the machine code on disk if possible.

    Bounds are checked by default, because indices come from model files.
    """
    dispatcher: Any = njit(function, nogil=True, boundscheck=check_bounds, error_model="numpy")
    with suppress(RuntimeError):  # There is no writable cache directory.
        dispatcher._cache = _BestEffortCache(function)
    return cast(F, dispatcher)


def unchecked[F: Callable[..., Any]](function: F) -> F:
    """Compile without bounds checks, which prevent SIMD. The indices must be valid."""
    return compiled(function, check_bounds=False)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile like `unchecked` but faster, for a function that only compiled code calls.

    It has no Python entry point and no reference counts, so it must not allocate an array.
    """
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher: Any = njit(function, error_model="numpy", **options)
    get_template = dispatcher.get_call_template
    # Otherwise each constant argument has a type of its own, and causes another compilation.
    dispatcher.get_call_template = lambda args, kws: get_template(tuple(map(unliteral, args)), kws)
    return cast(F, dispatcher)
