"""Standard output, standard error and the progress bar of one command."""

__lazy_modules__ = ["oddbits.analysis.formatting", "rich.console", "rich.progress"]

import errno
import json
import os
import re
import sys
import time
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from oddbits.analysis.formatting import Summary
from oddbits.core.progress import ProgressReporter

CONTROL_PATTERN = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
PROGRESS_DELAY_SECONDS = 0.5


class Terminal(ProgressReporter):
    """Prints each warning once, and a progress bar if standard error is a terminal.

    A failed write does not raise, so that a command can still write its files and test its
    `--fail-on` thresholds. The first failure on standard output is kept in `stdout_error`.
    """

    def __init__(self) -> None:
        self.stdout_error: OSError | None = None
        self.is_interactive = bool(sys.stdout and sys.stdout.isatty())
        self.shows_progress = bool(sys.stderr and sys.stderr.isatty())
        self._start_time = time.monotonic()
        self._warnings: set[str] = set()
        self._progress: Progress | None = None
        self._task = ""

    def write_stdout(self, content: bytes) -> None:
        """Write all of `content` and flush it, unless standard output has already failed."""
        self.stdout_error = self.stdout_error or _write_fully(sys.stdout, content)

    def print_summary(self, summary: Summary, as_json: bool) -> None:
        """Print a summary to standard output, as text or as JSON."""
        self.close()
        text = json.dumps(summary.to_dict(), indent=2) if as_json else str(summary)
        self.write_stdout(_encode_line(text, sys.stdout))

    def print_stderr(self, text: str) -> None:
        self.close()
        _write_fully(sys.stderr, _encode_line(text, sys.stderr))

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self.print_stderr(message)

    def report_progress(self, task: str, completed: int, total: int | None = None) -> None:
        if not self.shows_progress or time.monotonic() - self._start_time < PROGRESS_DELAY_SECONDS:
            return
        if task != self._task or not self._progress:
            self.close()
            self._task, self._progress = task, _start_progress_bar(task, total)
        self._progress.update(self._progress.task_ids[0], completed=completed)

    def close(self) -> None:
        """Erase the progress bar. The next progress update draws a new one."""
        if self._progress:
            self._progress.stop()
            self._progress = None


def _replace_control_characters(text: str) -> str:
    return re.sub(CONTROL_PATTERN, "\ufffd", text.encode(errors="replace").decode())


def _encode_line(text: str, stream: TextIO | None) -> bytes:
    encoding = stream.encoding if stream else "utf-8"
    return f"{_replace_control_characters(text)}\n".encode(encoding, "replace")


def _write_fully(stream: TextIO | None, content: bytes) -> OSError | None:
    """Write and flush `content`, and return the error if that fails."""
    if stream is None:
        return OSError(errno.EBADF, os.strerror(errno.EBADF))
    remaining = memoryview(content)
    try:
        stream.flush()
        while remaining:  # Under PYTHONUNBUFFERED, a write can be partial.
            remaining = remaining[stream.buffer.write(remaining) :]
        stream.buffer.flush()
    except OSError as error:
        # The interpreter flushes again at exit, where a failure would change the exit code.
        with suppress(OSError), open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), stream.fileno())
        return error
    return None


def _start_progress_bar(task: str, total: int | None) -> Progress:
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    progress.add_task(_replace_control_characters(task), total=total)
    progress.start()
    return progress
