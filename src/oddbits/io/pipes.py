"""Reading from a pipe without waiting for more than has arrived."""

import io
import os
import select
import time
from contextlib import suppress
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
        if not _is_ready(stream) or not (more := stream.read1(PIPE_READ_SIZE)):
            break
        data += more
    return bytes(data)


def has_ended(stream: Any, wait: bool = True) -> bool:
    """Return whether the buffered `stream` is at its end. Without `wait`, a silent one is not."""
    return (wait or _is_ready(stream)) and not stream.peek(1)


def _is_ready(stream: Any) -> bool:
    with suppress(io.UnsupportedOperation):
        return os.name == "posix" and bool(select.select([stream], [], [], POLL_TIMEOUT_SECONDS)[0])
    return False
