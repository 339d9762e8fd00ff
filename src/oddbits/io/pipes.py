"""Reading from a pipe without waiting for more than has arrived."""

import os
import select
import time
from typing import Any

MAX_BURST_SIZE = 1 << 21
PIPE_READ_SIZE = 1 << 16
POLL_TIMEOUT_SECONDS = 0.002
MAX_BATCHING_SECONDS = 0.05


def read_available(stream: Any) -> bytes:
    """Block until data arrives, then wait briefly for more, as larger chunks score faster."""
    data = bytearray(stream.read1(PIPE_READ_SIZE))
    deadline = time.monotonic() + MAX_BATCHING_SECONDS
    while 0 < len(data) < MAX_BURST_SIZE and time.monotonic() < deadline:
        if not is_ready(stream) or not (more := stream.read1(PIPE_READ_SIZE)):
            break
        data += more
    return bytes(data)


def has_ended(stream: Any, wait: bool = True) -> bool:
    """Return whether the buffered `stream` is at its end. Without `wait`, a silent one is not."""
    return (wait or is_ready(stream)) and not stream.peek(1)


def is_ready(stream: Any, timeout: float = POLL_TIMEOUT_SECONDS) -> bool:
    """Return whether a read of the buffered `stream` would return within `timeout` seconds."""
    try:
        if os.name == "posix":
            return bool(select.select([stream], [], [], timeout)[0])
        return stream.seekable() or _poll_pipe(stream, time.monotonic() + timeout)
    except OSError:  # An in-memory stream, or a Windows console.
        return False


def _poll_pipe(stream: Any, deadline: float) -> bool:
    """On Windows, `select` takes only sockets, but a pipe can be read without blocking."""
    os.set_blocking(stream.fileno(), False)
    try:
        while not (data := stream.peek(1)) and time.monotonic() < deadline:
            time.sleep(POLL_TIMEOUT_SECONDS)
        return bool(data)
    finally:
        os.set_blocking(stream.fileno(), True)
