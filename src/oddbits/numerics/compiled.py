"""Numba compilation of inner loops. Import this module lazily, since Numba is slow to import."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

from numba import config, njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.types import unliteral

PACKAGE_DIRECTORY = Path(__file__).parents[1]
IMPORT_PATTERN = re.compile(rb"^from (oddbits[\w.]*) import", re.MULTILINE)
_config: Any = config
"""Numba creates the attributes of this module at run time."""
IS_JIT_DISABLED = bool(_config.DISABLE_JIT)


class _VerifiedCacheFiles(IndexDataCacheFile):
    """Treats a damaged file as a cache miss. Unpickling one can raise any exception.

    The checksum also rejects the code of another signature or version, which the index names after
    an interrupted or concurrent write.
    """

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, payload = super().load(key)
            if checksum == self._compute_checksum(payload):
                stored_key, data = pickle.loads(payload)
                return data if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (self._compute_checksum(payload), payload))

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _compute_checksum(self, payload: bytes) -> bytes:
        return sha256(repr((self._version, self._source_stamp)).encode() + payload).digest()


class _BestEffortCache(FunctionCache):
    """Numba's own cache fails the call when a write fails, as on a full disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Numba hashes only the function's file, although imported code is compiled in too."""
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _hash_sources(function.__module__)
        self._cache_file = _VerifiedCacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without importing the compiler's libraries, which takes 0.3 s."""
        rtsys.initialize(target_context)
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


@contextmanager
def _enable_jit() -> Iterator[None]:
    with global_compiler_lock:
        previous, _config.DISABLE_JIT = _config.DISABLE_JIT, False
        try:
            yield
        finally:
            _config.DISABLE_JIT = previous


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Compile even with `NUMBA_DISABLE_JIT=1`, which then applies only to the user's functions.

    Kernels cannot be interpreted: they rely on vector types and on Numba's integer promotion.
    """
    with _enable_jit() if IS_JIT_DISABLED else nullcontext():
        dispatcher: Any = njit(function, error_model="numpy", **options)
    if IS_JIT_DISABLED:
        dispatcher.compile = _enable_jit()(dispatcher.compile)
    return dispatcher


def compiled[F: Callable[..., Any]](function: F, check_bounds: bool = True) -> F:
    """Compile `function` to release the GIL, and cache the machine code on disk if possible.

    Bounds are checked by default, because indices come from model files.
    """
    dispatcher = _create_dispatcher(function, nogil=True, boundscheck=check_bounds)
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
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher = _create_dispatcher(function, **options)
    get_template = dispatcher.get_call_template
    # Otherwise each constant argument has a type of its own, and causes another compilation.
    dispatcher.get_call_template = lambda args, kws: get_template(tuple(map(unliteral, args)), kws)
    return cast(F, dispatcher)
