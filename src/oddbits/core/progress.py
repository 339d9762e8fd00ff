"""Warnings and progress updates from long-running work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class ProgressReporter:
    """The default reporter: logs warnings to the `oddbits` logger and shows no progress."""

    def warn(self, message: str) -> None:
        logging.getLogger("oddbits").warning(message)

    def report_progress(self, task: str, completed: int, total: int | None = None) -> None:
        """Record that `completed` of `total` steps of `task` are finished."""


class WarningCollector(ProgressReporter):
    """Keeps warnings in a list, so that another process can report them."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)


_DEFAULT_REPORTER = ProgressReporter()
_reporter = ContextVar("reporter", default=_DEFAULT_REPORTER)


@contextmanager
def use_reporter[T: ProgressReporter](reporter: T) -> Iterator[T]:
    """Send this thread's warnings and progress updates to `reporter` inside the block."""
    token = _reporter.set(reporter)
    try:
        yield reporter
    finally:
        _reporter.reset(token)


def get_reporter() -> ProgressReporter:
    """Return the current reporter."""
    return _reporter.get()


def warn(message: str) -> None:
    """Send a one-line warning to the current reporter."""
    _reporter.get().warn(message)


def report_progress(task: str, completed: int, total: int | None = None) -> None:
    """Send a progress update to the current reporter. `total` is None if it is unknown."""
    _reporter.get().report_progress(task, completed, total)
