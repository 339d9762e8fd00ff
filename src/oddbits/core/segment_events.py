"""Merging of flags into events within each segment, as if each were a stream of its own."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from oddbits.core.events import MAX_OPEN_EVENT_COUNT, Event, EventMerger
from oddbits.core.segments import factorize_segments
from oddbits.core.space import Array

if TYPE_CHECKING:
    from oddbits.core.result import Result


@dataclass
class SegmentStream:
    """The state of a segment that has open events."""

    merger: EventMerger = field(default_factory=EventMerger)
    removed_count: int = 0
    """The number of samples of any segment that a filter removed before its latest sample."""
    numbers: dict[int, int] = field(default_factory=dict)
    """The number of each open event in the whole stream, by its number in `merger`."""

    def renumber_event(self, event: Event) -> Event:
        """Return `event` with its number in the whole stream."""
        return replace(event, number=self.numbers[event.number])


@dataclass
class SegmentEventMerger(EventMerger):
    """Keeps the flags of different segments apart. A gap counts only the segment's own samples."""

    streams: dict[str, SegmentStream] = field(default_factory=dict)
    """By segment name, from the least to the most recently read."""
    sample_count: int = 0

    def track_result(self, result: Result) -> list[Event]:
        if result.segment is None or not len(result):
            return super().track_result(result)
        positions = self._compute_positions(result)
        removed_counts = positions - self.sample_count - np.arange(len(result))
        self.position, self.sample_count = int(positions[-1]), self.sample_count + len(result)
        names, codes = factorize_segments(result.segment)
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        flag_counts = np.bincount(codes, result.flagged)
        read: dict[str, SegmentStream] = {}
        starts: list[tuple[int, SegmentStream, int]] = []
        for name, rows, flag_count in zip(names, groups, flag_counts.tolist(), strict=True):
            if flag_count or name in self.streams:
                stream = read[name] = self.streams.pop(name, SegmentStream())
                opened = _add_samples(stream, result[rows], removed_counts[rows])
                starts += [(int(rows[index]), stream, number) for index, number in opened]
        for _, stream, number in sorted(starts, key=lambda start: start[0]):
            stream.numbers[number], self.event_count = self.event_count, self.event_count + 1
        self.streams |= {name: item for name, item in read.items() if item.merger.open_events}
        for name in list(self.streams)[:-MAX_OPEN_EVENT_COUNT]:
            stream = read[name] = self.streams.pop(name)
            for event in list(stream.merger.open_events.values()):
                stream.merger.close_event(event)
        transitions: list[Event] = []
        for stream in read.values():
            transitions += map(stream.renumber_event, stream.merger.pop_transitions())
            stream.numbers = {key: stream.numbers[key] for key in stream.merger.open_events}
        return sorted(transitions, key=lambda event: event.number)

    def close_events(self) -> list[Event]:
        events, self.streams = super().close_events(), {}
        return events

    def get_open_events(self) -> list[Event]:
        events = super().get_open_events()
        for stream in self.streams.values():
            events += map(stream.renumber_event, stream.merger.get_open_events())
        return sorted(events, key=lambda event: event.number)


def _add_samples(
    stream: SegmentStream, result: Result, removed_counts: Array
) -> list[tuple[int, int]]:
    """Add one segment's samples. Return the row and the number of each event that they open."""
    merger, opened = stream.merger, []
    positions = merger.position + 1 + np.arange(len(result)) + removed_counts - stream.removed_count
    stream.removed_count = int(removed_counts[-1])
    for flag in merger.read_flags(result, positions=positions):
        if event := merger.add_flag(flag):
            merger.transitions.append(event.to_event())
            opened.append((int(positions.searchsorted(flag.position)), event.number))
    return opened
