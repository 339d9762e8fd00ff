"""The state of monitored streams, and the file that holds it."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from oddbits.analysis.alarm import Sample
from oddbits.analysis.monitor.alertmanager import Alert
from oddbits.analysis.monitor.fleet_clock import FleetClock
from oddbits.analysis.monitor.fleet_incidents import FleetIncidents
from oddbits.analysis.monitor.incidents import IncidentTracker
from oddbits.calibration.sequential import SequentialState
from oddbits.core.errors import OddbitsError
from oddbits.core.events import Flag
from oddbits.io.files import write_atomically
from oddbits.io.urls import reject_url


@dataclass
class StreamState:
    """All that a monitor retains of one stream."""

    test: SequentialState
    alarm_count: int = 0
    incidents: IncidentTracker = field(default_factory=IncidentTracker)
    recent: list[Sample] = field(default_factory=list)
    start_flags: dict[int, Flag] = field(default_factory=dict)
    """By index, the earlier samples at which a change that is not yet detected may start."""
    missing_lengths: dict[int, int] = field(default_factory=dict)
    """By drift feature, the number of latest samples that lack it."""
    last_seconds: float = math.nan
    """The timestamp of the latest sample, or NaN if its successor is already reported as late."""
    is_adapted: bool = False
    """Whether the kind has adopted a baseline at which the scores are not typical."""
    window: list[list[float]] = field(default_factory=list)
    """The latest scores of each stratum, against which an adaptive monitor ranks new ones."""
    pending: list[tuple[float, float]] = field(default_factory=list)
    """The score and size of each sample that has not yet entered `window`."""
    stream_state: dict[str, Any] = field(default_factory=dict)
    """`ReadOptions.stream_state`."""
    new_segments: list[str] = field(default_factory=list)
    """The segments that have been reported as absent from the training data."""
    series: dict[str, StreamState] = field(default_factory=dict)
    """In a fleet, the state of each series. The fields below are also for a fleet only."""
    clock: FleetClock = field(default_factory=FleetClock)
    fleet_incidents: FleetIncidents = field(default_factory=FleetIncidents)


@dataclass
class Position:
    """How much of one input file, or of a pipe, a stream has consumed."""

    path: str
    size: int = 0
    """The number of decompressed bytes that were last read."""
    digest: str = ""
    """The SHA-256 digest of those bytes."""
    sample_count: int = 0
    file_version: tuple[int, int] | None = None
    """The size and modification time of the file, once all of it is consumed."""
    stream_state: dict[str, Any] | None = None
    """The state before the first sample, from which a stateful kind reads the input again."""
    next_time: int = 0
    """For Prometheus, the first time that has not been read, in milliseconds since 1970."""


@dataclass
class SavedState:
    """The content of a state file."""

    fingerprint: str
    """A digest of the model and the settings, for which alone `streams` is valid."""
    streams: dict[str, StreamState]
    """By stream name. The default stream has the empty name."""
    positions: list[Position] = field(default_factory=list)
    """From the least to the most recently read input."""
    alerts: list[Alert] = field(default_factory=list)
    """The alerts that are firing, or that Alertmanager has not yet received."""


class StateFile:
    """A state file that refuses a second writer.

    Attributes:
        content: What this object last read or wrote, or None if there was no file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        reject_url(path, "the state file")
        self.path = Path(path).resolve()
        self.content: SavedState | None = None
        self._digest = b""
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), thread_local=False)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers inside the block. The lock ends with the process."""
        if not self.path.parent.is_dir():
            raise OddbitsError(f"cannot write {self.path}: its directory does not exist")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            message = f"{self.path} is in use by another monitor; give each its own state file"
            raise OddbitsError(message) from None
        try:
            yield
        finally:
            self._lock.release()

    def read(self) -> SavedState | None:
        """Return the content, or None without a file. Raise `OddbitsError` if it is invalid."""
        if self.path.exists():
            encoded = self.path.read_bytes()
            try:
                self.content = msgspec.convert(
                    json.loads(encoded),
                    SavedState,
                    str_keys=True,
                    dec_hook=lambda _, value: np.array(value[1], value[0]),
                )
            except TypeError, ValueError, msgspec.ValidationError:
                message = f"{self.path} is damaged, or is not a state file of this oddbits version"
                raise OddbitsError(message) from None
            self._digest = hashlib.sha256(encoded).digest()
        return self.content

    def write(self, content: SavedState) -> None:
        """Replace the file atomically. A new file is readable only by its owner.

        Raises:
            OddbitsError: If another writer holds the file, or changed it since the last access.
        """
        values = msgspec.to_builtins(content, enc_hook=lambda x: (x.dtype.str, x.tolist()))
        encoded, is_exclusive = json.dumps(values).encode(), self._lock.is_locked
        with self.lock(), write_atomically(self.path) as stream:
            if not self.path.exists():
                os.fchmod(stream.fileno(), 0o600)
            elif not is_exclusive and self._digest not in (
                b"",
                hashlib.sha256(self.path.read_bytes()).digest(),
            ):
                raise OddbitsError(f"another monitor has changed {self.path}; give each its own")
            stream.write(encoded)
        self.content, self._digest = content, hashlib.sha256(encoded).digest()
