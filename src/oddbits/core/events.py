"""Merging of flagged samples into events: the incidents of a result, a monitor or the service."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from oddbits.core.space import Array

if TYPE_CHECKING:
    from oddbits.core.result import Result

MAX_OPEN_EVENT_COUNT = 10_000
"""With more open events than this, the least recently extended one is closed."""
MAX_KEY_COUNT = 256
"""The number of distinct keys that an event holds."""
MAX_REASON_COUNT = 64
"""The number of distinct reasons that an event counts."""
TIMED_GAP_FACTOR = 100
"""The factor on `EventPolicy.gap` if the timeout applies, so that wrong times cannot disable it."""

type EventState = Literal["open", "resolved", "baseline"]


class EventPolicy(NamedTuple):
    """How the flags of a kind merge. By default, consecutive flags with one key do."""

    gap: int = 0
    """An event ends after more than this many samples without one of its keys."""
    burst_gap: int = 0
    """A new key joins an event that gained a key at most this many samples earlier."""
    timeout: float = math.inf
    """If the samples have timestamps, the seconds that replace `gap`."""
    group_size: int = 0
    """In a fleet, the fewest series whose events form one event if they start together."""
    group_window: float = 0.0
    """The longest interval between those starts, in seconds or in the unit of a numeric time."""


@dataclass(frozen=True)
class Event:
    """An incident: flagged samples that share a key, or whose keys first appeared together."""

    start: int | str
    """The id of the first sample."""
    end: int | str
    """The id of the last sample, which is part of the event."""
    start_time: datetime | float | None
    """The time of the first sample, or None if it has none."""
    end_time: datetime | float | None
    """The time of the last sample, or None if it has none."""
    count: int
    """The number of flagged samples."""
    p_value: float
    """The smallest p-value of a sample. It is not a p-value of the event."""
    key: str
    """The log template or session of the first sample. Empty for the other kinds."""
    reason: str
    """The most frequent reason, or that of the highest score if no reason repeats."""
    keys: tuple[str, ...]
    """All channels, templates or sessions of the event, or the series of a grouped event."""
    state: EventState
    """`open`, `resolved`, or `baseline` if the change lasted and is now the expected level."""
    number: int
    """The count of the earlier events of the stream, which identifies the event."""
    segment: str | None = None
    """The segment, if the detector has segments. In a monitor, that of most of the flags."""


EVENT_COLUMNS = tuple(item.name for item in fields(Event))


class Flag(NamedTuple):
    """A sample that is flagged, or that a monitor selects."""

    position: int
    id: int | str
    time: datetime | float | None
    score: float
    p_value: float
    reason: str
    key: str | tuple[str, ...]
    is_flagged: bool
    segment: str | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key or ("",) if isinstance(self.key, tuple) else (self.key,)


@dataclass
class OpenEvent:
    """The mutable counterpart of `Event`. `EventMerger` sets the positions at which it ends."""

    number: int
    first: Flag
    last: Flag
    keys: list[str] = field(default_factory=list)
    count: int = 0
    p_value: float = math.nan
    peak_score: float = -math.inf
    peak_reason: str = ""
    reason_counts: dict[str, int] = field(default_factory=dict)
    segment_counts: dict[str, int] = field(default_factory=dict)
    is_baseline: bool = False
    end_position: int = -1
    end_seconds: float = math.nan
    burst_end_position: int = -1
    hold_end_position: int = -1
    """Up to this position, a monitor keeps the event open although it has no flags."""

    def add_flag(self, flag: Flag) -> None:
        """Count a flagged sample."""
        if flag.score > self.peak_score or not self.count:
            self.peak_score = -math.inf if math.isnan(flag.score) else flag.score
            self.peak_reason = flag.reason
        if flag.p_value < self.p_value or math.isnan(self.p_value):
            self.p_value = flag.p_value
        if flag.reason in self.reason_counts or len(self.reason_counts) < MAX_REASON_COUNT:
            self.reason_counts[flag.reason] = self.reason_counts.get(flag.reason, 0) + 1
        counts, segment = self.segment_counts, flag.segment
        if segment is not None and (segment in counts or len(counts) < MAX_KEY_COUNT):
            counts[segment] = counts.get(segment, 0) + 1
        self.count, self.last = self.count + 1, flag

    def to_event(self, state: EventState = "open") -> Event:
        """Return an immutable copy."""
        first, last, counts = self.first, self.last, self.reason_counts
        reason = max(counts, key=counts.__getitem__, default="")
        return Event(
            *(first.id, last.id, first.time, last.time, self.count, self.p_value),
            first.key if isinstance(first.key, str) else "",
            reason if counts.get(reason, 0) > 1 else self.peak_reason,
            tuple(filter(None, self.keys)),
            "baseline" if self.is_baseline else state,
            self.number,
            max(self.segment_counts, key=self.segment_counts.__getitem__, default=last.segment),
        )


@dataclass
class EventMerger:
    """Merges the flags of a stream of results in bounded memory, independently of the chunking.

    A flag extends the open event that holds its key. A new key joins the event whose burst is in
    progress, and otherwise opens an event. The fields are the whole state, so it can be saved.
    """

    policy: EventPolicy = field(default_factory=EventPolicy)
    position: int = -1
    """The position of the latest sample. It includes the samples that a filter has removed."""
    last_id: int = -1
    seconds: float = math.nan
    """The latest timestamp so far, if `policy` has a timeout."""
    event_count: int = 0
    open_events: dict[int, OpenEvent] = field(default_factory=dict)
    """By number, from the least to the most recently extended."""
    numbers_by_key: dict[str, int] = field(default_factory=dict)
    burst_number: int = -1
    """The number of the event that most recently gained a key."""
    transitions: list[Event] = field(default_factory=list)
    """The events that opened or closed since `pop_transitions`."""

    def add_result(self, result: Result) -> list[Event]:
        """Add the next samples of the stream. Return the events that they close."""
        return [event for event in self.track_result(result) if event.state != "open"]

    def track_result(self, result: Result) -> list[Event]:
        """Like `add_result`, but also return each event as it was when it opened."""
        for flag in self.read_flags(result):
            if event := self.add_flag(flag):
                self.transitions.append(event.to_event())
        return self.pop_transitions()

    def close_events(self) -> list[Event]:
        """End the stream. Return the remaining events, which are not resolved, in order."""
        events = self.get_open_events()
        self.open_events, self.numbers_by_key = {}, {}
        return events

    def get_open_events(self) -> list[Event]:
        """Return the events that later samples can extend, in order of their start."""
        return [self.open_events[number].to_event() for number in sorted(self.open_events)]

    def pop_transitions(self) -> list[Event]:
        """Return and clear `transitions`."""
        transitions, self.transitions = self.transitions, []
        return transitions

    def read_flags(
        self, result: Result, mask: Array | bool = False, positions: Array | None = None
    ) -> Iterator[Flag]:
        """Advance through `result`, and yield each sample that is flagged or in `mask`.

        Before each sample, the events that ended earlier are closed. By default, the `positions`
        of the samples follow from their ids.
        """
        if not len(result):
            return
        self.policy = result.event_policy
        positions = self._compute_positions(result) if positions is None else positions
        seconds = self._compute_seconds(result)
        is_selected, is_baseline = result.flagged | mask, result.is_baseline
        if is_baseline is None:
            is_baseline = np.zeros(len(result), bool)
        rows = (is_selected | is_baseline).nonzero()[0]
        for flag, self.seconds, is_yielded, is_adopted in zip(
            create_flags(result, rows, positions[rows]),
            *(column[rows].tolist() for column in (seconds, is_selected, is_baseline)),
            strict=True,
        ):
            self.position = flag.position
            self._close_ended_events(flag.position)
            if is_yielded:
                yield flag
            if is_adopted:
                self._adopt_baseline(flag.keys if flag.key else list(self.numbers_by_key))
        self.position, self.seconds = int(positions[-1]), float(seconds[-1])
        self._close_ended_events(self.position + 1)

    def add_flag(self, flag: Flag, may_open: bool = True) -> OpenEvent | None:
        """Add a flagged sample to the events of its keys. Return the event that it opens."""
        numbers, new_keys, opened = set(), [], None
        for key in flag.keys:
            if key in self.numbers_by_key:
                numbers.add(self.numbers_by_key[key])
            else:
                new_keys.append(key)
        if new_keys:
            if not (event := self.get_burst_event()) and may_open:
                event = opened = self.open_event(flag)
            if event:
                self.add_keys(event, new_keys)
                numbers.add(event.number)
        for number in sorted(numbers):
            self.extend_event(self.open_events[number], flag)
        return opened

    def get_burst_event(self) -> OpenEvent | None:
        """Return the event that a new key joins, if there is one."""
        event = self.open_events.get(self.burst_number)
        return event if event and self.position <= event.burst_end_position else None

    def open_event(self, first: Flag) -> OpenEvent:
        """Create an event that starts at `first`, with no keys or flags."""
        if len(self.open_events) >= MAX_OPEN_EVENT_COUNT:
            self.close_event(next(iter(self.open_events.values())))
        event = self.open_events[self.event_count] = OpenEvent(self.event_count, first, first)
        self.event_count += 1
        return event

    def add_keys(self, event: OpenEvent, keys: Sequence[str]) -> None:
        """Assign `keys` to `event`, and extend its burst."""
        for key in keys[: MAX_KEY_COUNT - len(event.keys)]:
            self.numbers_by_key[key] = event.number
            if key not in event.keys:
                event.keys.append(key)
        end_position = self.position + self.policy.burst_gap
        event.burst_end_position = max(event.burst_end_position, end_position)
        self.burst_number = event.number

    def extend_event(self, event: OpenEvent, flag: Flag) -> None:
        """Count `flag` in `event`, and postpone its end."""
        event.add_flag(flag)
        gap = self.policy.gap * (1 if math.isnan(self.seconds) else TIMED_GAP_FACTOR)
        event.end_position = flag.position + gap + 1
        event.end_seconds = self.seconds + self.policy.timeout
        self.open_events[event.number] = self.open_events.pop(event.number)

    def close_event(self, event: OpenEvent) -> None:
        """Resolve `event`, and release its keys."""
        del self.open_events[event.number]
        for key in event.keys:
            if self.numbers_by_key.get(key) == event.number:
                del self.numbers_by_key[key]
        self.transitions.append(event.to_event("resolved"))

    def _adopt_baseline(self, keys: Sequence[str]) -> None:
        """Release `keys`, so that a return to the previous level is another event."""
        for key in keys:
            if key in self.numbers_by_key:
                event = self.open_events[self.numbers_by_key.pop(key)]
                event.is_baseline, event.burst_end_position = True, -1

    def _close_ended_events(self, position: int) -> None:
        ended = []
        for event in self.open_events.values():
            if position > event.end_position or self.seconds > event.end_seconds:
                if position > event.hold_end_position:
                    ended.append(event)
            elif event.hold_end_position < 0:
                break  # The events after this one end later.
        for event in ended:
            self.close_event(event)

    def _compute_positions(self, result: Result) -> Array:
        if result.id.dtype == object:
            self.last_id += len(result)
            return self.position + 1 + np.arange(len(result))
        steps = np.maximum(result.id - np.concatenate([[self.last_id], result.id[:-1]]), 1)
        self.last_id = int(result.id[-1])
        return self.position + steps.cumsum()

    def _compute_seconds(self, result: Result) -> Array:
        if math.isinf(self.policy.timeout):
            return np.full(len(result), np.nan)
        return np.fmax(np.fmax.accumulate(get_seconds(result)), self.seconds)


def create_flags(result: Result, rows: Array, positions: Array) -> Iterator[Flag]:
    """Return a `Flag` for each of `result[rows]`."""
    times = [None] * len(rows) if result.time is None else result.time[rows].tolist()
    return map(
        Flag,
        positions.tolist(),
        result.id[rows].tolist(),
        (time if time == time else None for time in times),  # NaN is a missing time.
        *(column[rows].tolist() for column in (result.score, result.p_value, result.reason)),
        [""] * len(rows) if result.event_key is None else result.event_key[rows].tolist(),
        result.flagged[rows].tolist(),
        [None] * len(rows) if result.segment is None else result.segment[rows].tolist(),
        strict=True,
    )


def get_seconds(result: Result) -> Array:
    """Return the timestamp of each sample in seconds since 1970, or NaN if it has none."""
    if result.time is None or result.time.dtype.kind != "M":
        return np.full(len(result), np.nan)
    return (result.time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
