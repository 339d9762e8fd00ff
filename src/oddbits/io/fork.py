"""Use of Polars after `fork`, which copies its thread pool without the threads.

In a forked child of a process that imported Polars, any parallel operation blocks forever. The
readers raise an error there instead, and `Detector` repeats the call in a new interpreter.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from typing import Any, cast

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import WarningCollector, use_reporter, warn

_is_polars_blocked = False


class PolarsAfterForkError(OddbitsError):
    """Reading needs Polars, which would deadlock in this process."""


def require_polars_threads() -> None:
    """Raise `PolarsAfterForkError` if this process was forked after Polars was imported."""
    if _is_polars_blocked:
        raise PolarsAfterForkError(
            "Polars cannot run in a process that was forked after it was imported; start workers "
            "with the spawn or forkserver method, or pass a path, a pandas frame or a list"
        )


def retry_after_fork[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method to run in a subprocess if it raises `PolarsAfterForkError`."""

    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except PolarsAfterForkError:
            # Pickling a Polars object would also block.
            values = (*arguments, *keywords.values())
            if any(type(value).__module__.startswith("polars") for value in values):
                raise
        result = _get_worker().call(self, method.__name__, arguments, keywords)
        if type(result) is not type(self):
            return result
        self.__dict__ = result.__dict__
        return self

    return cast(F, call_method)


class _Worker:
    """A new interpreter that runs method calls. It exits when its standard input closes.

    Executors that are based on `multiprocessing`, such as loky, cannot start in a `Pool` worker,
    and their processes outlive a parent that calls `os._exit`.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve_calls; serve_calls()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def call(self, instance: Any, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Return the method's result. Its changes to `stream_state` are copied back."""
        requests, responses = cast(Any, (self._process.stdin, self._process.stdout))
        message = pickle.dumps((Path.cwd(), instance, name, arguments, keywords))
        with self._lock:
            try:
                requests.write(message)
                requests.flush()
                result, warnings, stream_state = pickle.load(responses)
            except BaseException:  # A later call must not read the response to this one.
                self._process.kill()
                _get_worker.cache_clear()
                raise
        if stream_state is not None:
            keywords["stream_state"].clear()
            keywords["stream_state"].update(stream_state)
        for warning in warnings:
            warn(warning)
        if isinstance(result, Exception):
            raise result
        return result


_get_worker = cache(_Worker)


def serve_calls() -> None:
    """Run the calls that `_Worker` sends, until standard input closes."""
    requests, responses, sys.stdout = cast(Any, sys.stdin.buffer), sys.stdout.buffer, sys.stderr
    while requests.peek(1):
        directory, instance, name, arguments, keywords = pickle.load(requests)
        with use_reporter(WarningCollector()) as collector:
            try:
                os.chdir(directory)
                result = getattr(instance, name)(*arguments, **keywords)
            except Exception as error:
                result = error
        pickle.dump((result, collector.warnings, keywords.get("stream_state")), responses)
        responses.flush()


def _record_fork() -> None:
    global _is_polars_blocked
    _is_polars_blocked = "polars" in sys.modules
    _get_worker.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
