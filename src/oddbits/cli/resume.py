"""Resumption of `oddbits monitor` from a state file, with no lost or repeated alarm."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zlib
from copy import deepcopy
from pathlib import Path
from typing import Any

from oddbits.analysis.monitor import Monitor
from oddbits.core.errors import OddbitsError
from oddbits.io.files import is_pipe, list_matching_files

HEAD_LINE_COUNT = 64
MIN_DISTINCT_LINE_COUNT = 8
READ_SIZE = 1 << 20
COMMIT_PROGRAM = """
import os, stat, sys
sys.stdout.buffer.write(sys.stdin.buffer.read())
sys.stdout.flush()
if stat.S_ISREG(os.fstat(1).st_mode):
    os.fsync(1)
os.replace(*sys.argv[1:])
"""


def start_input(monitor: Monitor, data: str) -> int:
    """Record `data` as the current input. Return how many of its samples were already consumed.

    An input that starts with the content of the previous one is a replay or a longer version of it.
    Any other input continues the stream.
    """
    state, previous = monitor.state, monitor.state.input_position
    if is_pipe(data):
        identity, is_replay = _identify_pipe(data, previous)
    else:
        identity, is_replay = _identify_files(list_matching_files(data), previous)
    if is_replay:
        # A stateful kind encodes the consumed samples again, from the state that preceded them.
        state.stream_state = deepcopy(previous["stream_state"])
        state.input_position |= identity
    else:
        start = {"first_index": monitor.sample_count, "stream_state": deepcopy(state.stream_state)}
        state.input_position = identity | start
    return int(monitor.sample_count - state.input_position["first_index"])


def commit_alarms(monitor: Monitor, lines: bytes, state_path: Path) -> None:
    """Write `lines` to standard output and save the state, so that both happen or neither does.

    No system call does both. A child process in its own session does them in order, and it
    completes even if this process is killed. If the machine fails in between, the alarms repeat.
    """
    target = state_path.resolve()
    draft = target.with_name(f".{target.name}.next")
    monitor.save(draft)
    with tempfile.TemporaryFile() as stream:
        stream.write(lines)
        stream.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", COMMIT_PROGRAM, draft, target],
            stdin=stream,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    if process.wait():
        draft.unlink(missing_ok=True)
        raise OddbitsError(
            f"cannot write an alarm to standard output, or replace {state_path}; the next run "
            "resumes before that alarm"
        )


def _identify_files(files: list[Path], previous: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Hash the concatenated files, and compare a prefix of them with the previous input."""
    digest, size, is_replay = hashlib.sha256(), 0, False
    previous_size = previous.get("size", 0)
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(min(max(previous_size - size, 0), READ_SIZE) or READ_SIZE):
                digest.update(block)
                size += len(block)
                is_replay |= size == previous_size and digest.hexdigest() == previous["digest"]
    return {"size": size, "digest": digest.hexdigest()}, is_replay


def _identify_pipe(data: str, previous: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Compare the lines that have already arrived on standard input with the previous first lines.

    Equal lines are evidence of a replay only if they vary, unlike a header or a repeated message.
    """
    has_buffer = os.fspath(data) == "-" and hasattr(sys.stdin.buffer, "peek")
    head = sys.stdin.buffer.peek() if has_buffer else b""  # type: ignore[union-attr]
    checksums = list(map(zlib.crc32, head.split(b"\n")[:-1][:HEAD_LINE_COUNT]))
    common = previous.get("line_checksums", [])[: len(checksums)]
    is_replay = len(set(common)) >= MIN_DISTINCT_LINE_COUNT and common == checksums[: len(common)]
    return {"line_checksums": checksums}, is_replay
