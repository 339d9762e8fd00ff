"""Merging of flagged samples into events."""

import math
from collections import Counter, OrderedDict
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from oddbits.core.result import Result

MAX_OPEN_EVENT_COUNT = 10_000
"""With more distinct keys than this, the least recently extended event is closed."""
MAX_REASON_COUNT = 64
"""The number of distinct reasons that an event counts."""


@dataclass(frozen=True)
class Event:
    """Consecutive flagged samples, or the flagged samples that share a key."""

    start: int | str
    """The id of the first sample."""
    end: int | str
    """The id of the last sample, which is part of the event."""
    start_time: datetime | float | None
    """The time of the first sample, or None if it has none."""
    end_time: datetime | float | None
    """The time of the last sample, or None if it has none."""
    count: int
    """The number of samples."""
    p_value: float
    """The smallest p-value of a sample. It is not a p-value of the event."""
    key: str
    """The key that the samples share, such as a log template. Empty if they are consecutive."""
    reason: str
    """The most frequent reason, or that of the highest score if no reason repeats."""


EVENT_COLUMNS = tuple(item.name for item in fields(Event))


@dataclass
class _OpenEvent:
    key: str
    start_index: int
    start: tuple[Any, Any]
    """The id and the time of the first sample."""
    end: tuple[Any, Any] = (None, None)
    end_index: int = 0
    count: int = 0
    p_value: float = np.nan
    peak_score: float = -np.inf
    peak_reason: str = ""
    reason_counts: Counter[str] = field(default_factory=Counter)

    def add_sample(self, score: float, p_value: float, reason: str) -> None:
        if score > self.peak_score or not self.count:
            self.peak_score, self.peak_reason = -np.inf if math.isnan(score) else score, reason
        if p_value < self.p_value or math.isnan(self.p_value):
            self.p_value = p_value
        if reason in self.reason_counts or len(self.reason_counts) < MAX_REASON_COUNT:
            self.reason_counts[reason] += 1
        self.count += 1

    def is_adjacent(self, index: int, sample_id: Any) -> bool:
        """Return whether a sample directly follows, even in a result that was filtered."""
        return index == self.end_index + 1 and (
            not isinstance(sample_id, int) or sample_id == self.end[0] + 1
        )

    def to_event(self) -> Event:
        ((reason, reason_count),) = self.reason_counts.most_common(1)
        (start, start_time), (end, end_time) = self.start, self.end
        reason = reason if reason_count > 1 else self.peak_reason
        return Event(start, end, start_time, end_time, self.count, self.p_value, self.key, reason)


class EventMerger:
    """Merges the flags of a stream of results in bounded memory, independently of the chunking."""

    def __init__(self) -> None:
        self._sample_count = 0
        self._consecutive: _OpenEvent | None = None
        self._by_key: OrderedDict[str, _OpenEvent] = OrderedDict()

    def add_result(self, result: Result) -> list[Event]:
        """Add the next samples of the stream. Return the events that they close."""
        rows, closed = np.flatnonzero(result.flagged), []
        keys = [""] * len(rows) if result.event_key is None else result.event_key[rows]
        times = [None] * len(rows) if result.time is None else result.time[rows].tolist()
        columns = (result.id, result.score, result.p_value, result.reason)
        for index, key, time, sample_id, score, p_value, reason in zip(
            (rows + self._sample_count).tolist(),
            keys,
            times,
            *(column[rows].tolist() for column in columns),
            strict=True,
        ):
            position = sample_id, time if time == time else None  # NaN is a missing time.
            if self._consecutive and (key or not self._consecutive.is_adjacent(index, sample_id)):
                closed += self._close_consecutive()
            if key:
                event = self._by_key.pop(key, None) or _OpenEvent(key, index, position)
                self._by_key[key] = event
                if len(self._by_key) > MAX_OPEN_EVENT_COUNT:
                    closed.append(self._by_key.popitem(last=False)[1].to_event())
            else:
                event = self._consecutive = self._consecutive or _OpenEvent("", index, position)
            event.end, event.end_index = position, index
            event.add_sample(score, p_value, reason)
        self._sample_count += len(result.flagged)
        if self._consecutive and self._consecutive.end_index + 1 < self._sample_count:
            closed += self._close_consecutive()
        return closed

    def close_events(self) -> list[Event]:
        """End the stream. Return the open events: those with keys last, in order of their start."""
        by_key, self._by_key = self._by_key, OrderedDict()
        keyed = sorted(by_key.values(), key=lambda event: event.start_index)
        return self._close_consecutive() + [event.to_event() for event in keyed]

    def _close_consecutive(self) -> list[Event]:
        event, self._consecutive = self._consecutive, None
        return [event.to_event()] if event else []
