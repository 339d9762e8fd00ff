"""Summaries of a stream of results over time, in constant memory."""

import heapq
from collections import Counter, defaultdict
from copy import deepcopy

import numpy as np

from oddbits.core.event_groups import group_events
from oddbits.core.events import Event, EventPolicy
from oddbits.core.result import Result
from oddbits.core.segment_events import SegmentEventMerger
from oddbits.core.space import Array

MAX_EVENT_COUNT = 100
MAX_BUCKET_COUNT = 2_000
MAXIMIZED_COLUMNS = ("maximum", "high")


class EventSummary:
    """Counts the events of a stream, and keeps those with the most samples."""

    def __init__(self) -> None:
        self._merger, self._closed_count = SegmentEventMerger(), 0
        self._largest: list[tuple[int, Event]] = []
        self._policy = EventPolicy()

    def add_result(self, result: Result) -> None:
        """Include the next chunk of results."""
        closed, self._policy = self._merger.add_result(result), result.event_policy
        self._largest = self._select_largest(closed)
        self._closed_count += len(closed)

    def get_events(self) -> tuple[list[Event], int]:
        """Return up to `MAX_EVENT_COUNT` events in stream order, and the number of all events."""
        open_events = deepcopy(self._merger).close_events()
        events = [event for _, event in sorted(self._select_largest(open_events))]
        if self._policy.group_size:
            events = group_events(events, self._policy)
            largest = heapq.nlargest(MAX_EVENT_COUNT, events, key=lambda event: event.count)
            return sorted(largest, key=lambda event: event.number), len(events)
        return events, self._closed_count + len(open_events)

    def _select_largest(self, events: list[Event]) -> list[tuple[int, Event]]:
        entries = [*self._largest, *enumerate(events, self._closed_count)]
        if self._policy.group_size:  # A later series may join any event, so all are kept.
            return entries
        return heapq.nlargest(MAX_EVENT_COUNT, entries, key=lambda entry: entry[1].count)


class Trace:
    """A series reduced to at most `MAX_BUCKET_COUNT` buckets of consecutive rows.

    Attributes:
        bucket_length: The number of rows in each bucket but the last. It doubles as rows arrive.
        columns: For each bucket, its first row index `start`, and the `minimum` and `maximum` of
            each channel. If the rows have them, also the earliest `time`, and the `low` and `high`
            end of each channel's band.
        flag_counts: The number of flagged rows whose findings name each channel.
        flagged_buckets: For each of those channels, the indices of the buckets of those rows.
    """

    def __init__(self) -> None:
        self.bucket_length, self.row_count = 1, 0
        self.columns: dict[str, Array] = {}
        self.flag_counts: Counter[str | None] = Counter()
        self.flagged_buckets: defaultdict[str | None, set[int]] = defaultdict(set)

    def add_result(self, result: Result) -> None:
        """Include the next chunk of results, which must have `values`."""
        start = self.row_count + np.arange(len(result))
        self.row_count += len(result)
        while self.row_count > MAX_BUCKET_COUNT * self.bucket_length:
            self.bucket_length *= 2
            for name, buckets in self.flagged_buckets.items():
                self.flagged_buckets[name] = {bucket // 2 for bucket in buckets}
        added = {
            "start": start,
            "minimum": result.values,
            "maximum": result.values,
            "time": result.time,
        }
        if result.bands is not None:
            added["low"], added["high"] = result.bands.swapaxes(0, 1)
        indices = (start[result.flagged] // self.bucket_length).tolist()
        for index, findings in zip(indices, result.findings[result.flagged], strict=True):
            for finding in findings:
                self.flag_counts[finding.column] += 1
                self.flagged_buckets[finding.column].add(index)
        columns = {
            name: np.concatenate([self.columns.get(name, values[:0]), values])
            for name, values in added.items()
            if values is not None
        }
        offsets = np.flatnonzero(np.diff(columns["start"] // self.bucket_length, prepend=-1))
        self.columns = {
            name: (np.fmax if name in MAXIMIZED_COLUMNS else np.fmin).reduceat(values, offsets)
            for name, values in columns.items()
        }
