"""The assembly of interleaved log records into sessions, in bounded memory."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, filterfalse, repeat
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.progress import warn
from oddbits.core.space import Array

MAX_OPEN_SESSION_COUNT = 100_000
MAX_OPEN_EVENT_COUNT = 5_000_000
MAX_RARE_LINE_COUNT = 8
MAX_SESSION_LENGTH = 10_000
"""A session's later events are dropped, and it counts as cut off."""


class LogPosition(NamedTuple):
    """A position in a log, or the distance between two."""

    record_count: float
    seconds: float

    def subtract(self, other: LogPosition) -> LogPosition:
        return LogPosition(self.record_count - other.record_count, self.seconds - other.seconds)


ZERO_DISTANCE = LogPosition(0, 0)

type SessionState = list[Any]
"""The JSON values of an `OpenSession`. They are never mutated, so states can share them."""


@dataclass(slots=True)
class OpenSession:
    id: str
    start: LogPosition
    end: LogPosition
    start_margin: LogPosition
    """The distance from the start of the input, or from the last eviction, to `start`."""
    end_margin: LogPosition = ZERO_DISTANCE
    """The distance from `end` to the position at which the session was closed."""
    events: list[int] = field(default_factory=list)
    rare_lines: str = ""
    """Its first masked lines whose templates the model does not store as text, one a line."""

    def add_rare_line(self, line: str) -> None:
        lines = self.rare_lines.splitlines()
        if len(lines) < MAX_RARE_LINE_COUNT and line not in lines:
            self.rare_lines = "\n".join([*lines, line])

    @classmethod
    def from_state(cls, id_: str, state: SessionState) -> OpenSession:
        *clocks, events, rare_lines = state
        start, end, start_margin = map(_load_position, clocks)
        return cls(id_, start, end, start_margin, events=list(events), rare_lines=rare_lines)

    def to_state(self) -> SessionState:
        clocks = self.start, self.end, self.start_margin
        return [*map(_dump_position, clocks), list(self.events), self.rare_lines]


class SessionTracker:
    """Holds the open sessions. Past a memory limit, it closes the least recently active one."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        """Resume from the value of `to_state`, if `state` is not empty."""
        self.sessions: OrderedDict[str, OpenSession | SessionState] = OrderedDict()
        self.origin = self.now = LogPosition(0, math.nan)
        self.event_count, self.has_evicted = 0, False
        if state:
            self.origin, self.now = map(_load_position, state["clocks"])
            self.sessions.update(zip(state["ids"], state["sessions"], strict=True))
            self.event_count = state["event_count"]

    def to_state(self) -> dict[str, Any]:
        """Return the open sessions as JSON values. Only those that were accessed are converted."""
        sessions = self.sessions.values()
        return {
            "clocks": [_dump_position(self.origin), _dump_position(self.now)],
            "ids": list(self.sessions),
            "sessions": [s.to_state() if isinstance(s, OpenSession) else s for s in sessions],
            "event_count": self.event_count,
        }

    def add_records(
        self,
        ids: Iterable[Sequence[str]],
        events: Iterable[int],
        seconds: Array,
        rare_lines: Mapping[int, str],
        timeout: LogPosition | None = None,
    ) -> Iterator[OpenSession]:
        """Append each record's event to its sessions, and yield the sessions that expire.

        Args:
            ids: The session ids of each record.
            events: The event of each record.
            seconds: The time of each record. NaN stands for the latest time so far.
            rare_lines: By record index, the masked lines whose templates are not stored as text.
            timeout: As for `close_expired`.
        """
        sessions, (first_count, previous) = self.sessions, self.now
        latest = np.fmax.accumulate(np.append(previous, seconds))[1:]
        times = np.where(np.isnan(seconds), latest, seconds).tolist()
        if math.isnan(previous):
            first_time = next(filterfalse(math.isnan, times), math.nan)
            self.origin = self.origin._replace(seconds=first_time)
        positions = map(tuple.__new__, repeat(LogPosition), enumerate(times, int(first_count) + 1))
        check_index = 0.0
        for index, record_ids, event, position in zip(count(), ids, events, positions):
            for id_ in record_ids:
                if (session := sessions.get(id_)) is None:
                    margin = position.subtract(self.origin)
                    session = sessions[id_] = OpenSession(id_, position, position, margin)
                else:
                    sessions.move_to_end(id_)
                    if not isinstance(session, OpenSession):
                        session = self._load_session(id_)
                    session.end = position
                if len(session.events) < MAX_SESSION_LENGTH:
                    session.events.append(event)
                    self.event_count += 1
                if index in rare_lines:
                    session.add_rare_line(rare_lines[index])
            is_full = len(sessions) > MAX_OPEN_SESSION_COUNT
            if index >= check_index or is_full or self.event_count > MAX_OPEN_EVENT_COUNT:
                self.now = LogPosition(position.record_count, float(latest[index]))
                yield from self.close_expired(timeout)
                check_index = math.inf
                if timeout:  # No session expires before the oldest one.
                    oldest = self._load_session(next(iter(sessions))) if sessions else None
                    end_count = (oldest.end if oldest else position).record_count
                    check_index = end_count + timeout.record_count - first_count - 1
        if times:
            self.now = LogPosition(first_count + len(times), float(latest[-1]))

    def close_expired(self, timeout: LogPosition | None = None) -> Iterator[OpenSession]:
        """Close the sessions that exceed a memory limit, or `timeout` on both clocks."""
        while self.sessions:
            if timeout:
                idle = self.now.subtract(self._load_session(next(iter(self.sessions))).end)
                # NaN seconds, in a log without times, leave the decision to the record count.
                if idle.record_count > timeout.record_count and not idle.seconds <= timeout.seconds:
                    yield self._close_oldest()
                    continue
            is_full = len(self.sessions) > MAX_OPEN_SESSION_COUNT
            if not is_full and self.event_count <= MAX_OPEN_EVENT_COUNT:
                return
            yield self._close_oldest()

    def close_stalled(self, max_idle_seconds: float) -> list[OpenSession]:
        """Close, as not cut off, the sessions that are idle for longer by the log's timestamps."""
        closed = []
        while self.sessions:
            idle = self.now.subtract(self._load_session(next(iter(self.sessions))).end)
            if np.nan_to_num(idle.seconds) <= max_idle_seconds:
                break
            closed.append(self._close_oldest())
            closed[-1].end_margin = LogPosition(math.inf, math.inf)
        return closed

    def mark_eviction(self) -> None:
        """Note that an unfinished session was closed, so that its remainder counts as cut off."""
        self.origin = self.now
        if not self.has_evicted:
            self.has_evicted = True
            warn(
                f"More than {MAX_OPEN_SESSION_COUNT:,} sessions or {MAX_OPEN_EVENT_COUNT:,} events "
                "are open at once, so the least recently active sessions are scored as incomplete."
            )

    def close_all(self) -> list[OpenSession]:
        """Close every session at the end of the input, in order of their first records."""
        sessions = [self._close_oldest() for _ in range(len(self.sessions))]
        return sorted(sessions, key=lambda session: session.start.record_count)

    def _load_session(self, id_: str) -> OpenSession:
        if not isinstance(session := self.sessions[id_], OpenSession):
            session = self.sessions[id_] = OpenSession.from_state(id_, session)
        return session

    def _close_oldest(self) -> OpenSession:
        session = self._load_session(next(iter(self.sessions)))
        del self.sessions[session.id]
        session.end_margin = self.now.subtract(session.end)
        self.event_count -= len(session.events)
        return session


def _dump_position(clock: LogPosition) -> list[float | None]:
    return [None if math.isnan(value) else value for value in clock]


def _load_position(values: list[float | None]) -> LogPosition:
    return LogPosition(*(math.nan if value is None else value for value in values))
