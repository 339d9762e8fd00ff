"""The assembly of interleaved log records into sessions, in bounded memory."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oddbits.core.progress import warn

MAX_OPEN_SESSION_COUNT = 100_000
MAX_OPEN_EVENT_COUNT = 5_000_000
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
    unknown_line: str = ""
    """The first masked line that matches no template."""

    @classmethod
    def from_state(cls, id_: str, state: SessionState) -> OpenSession:
        *clocks, events, unknown_line = state
        start, end, start_margin = map(_load_position, clocks)
        return cls(id_, start, end, start_margin, events=list(events), unknown_line=unknown_line)

    def to_state(self) -> SessionState:
        clocks = self.start, self.end, self.start_margin
        return [*map(_dump_position, clocks), list(self.events), self.unknown_line]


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

    def advance_clock(self, time: float) -> LogPosition:
        """Count the next record. Return its position, with the latest time if it has none."""
        latest = self.now.seconds
        if math.isnan(latest):
            self.origin = self.origin._replace(seconds=time)
        self.now = LogPosition(self.now.record_count + 1, latest if latest >= time else time)
        if math.isnan(time):
            self.now = self.now._replace(seconds=latest)
            return self.now
        return LogPosition(self.now.record_count, time)

    def add_event(self, id_: str, event: int, position: LogPosition) -> OpenSession:
        """Append an event to its session, which is opened if necessary."""
        if id_ in self.sessions:
            session = self._load_session(id_)
            self.sessions.move_to_end(id_)
        else:
            session = OpenSession(id_, position, position, position.subtract(self.origin))
            self.sessions[id_] = session
        session.end = position
        if len(session.events) < MAX_SESSION_LENGTH:
            session.events.append(event)
            self.event_count += 1
        return session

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
