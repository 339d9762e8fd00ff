"""The streams of the service, and which of their data a response may hold."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from oddbits.analysis.alarm import Alarm
from oddbits.analysis.monitor import Monitor, Update
from oddbits.analysis.monitor.streams import StreamSet
from oddbits.analysis.segments import SegmentCounter, describe_new_segments
from oddbits.core.events import Event
from oddbits.core.result import Result
from oddbits.server.scorer import Scorer, logger
from oddbits.server.settings import Settings

MAX_ALARM_COUNT = 100
MAX_HELD_ROW_COUNT = 100_000
ADDRESS_PREFIX = "@"
"""Starts the name of a stream that a client address selects. No client can request such a name."""
LOCAL_ADDRESSES = ("127.0.0.1", "::1", "")

type Rows = list[dict[str, Any]]


class ClientStreams:
    """Scores requests, and passes the results to their stream's monitor. One thread calls it.

    A stream that a client has named belongs to that client. Any other may have several clients, so
    a response holds nothing that an earlier request to it contained.

    Attributes:
        counts: The numbers of `accepted`, `flagged` and `error` samples, `batches` and `alarms`.
        segments: The counts by segment since the model was loaded, if it has segments.
    """

    def __init__(
        self,
        prototype: Monitor,
        settings: Settings,
        write_events: Callable[[Sequence[Event], str], Any],
    ) -> None:
        self.streams = StreamSet(
            prototype, settings.monitor, settings.model_path.name, self._report, logger.warning
        )
        self.counts = Counter(accepted=0, flagged=0, error=0, batches=0, alarms=0)
        self.segments = _create_segment_counter(prototype)
        self._write_events = write_events
        self._alarms: dict[str, deque[Alarm]] = defaultdict(lambda: deque(maxlen=MAX_ALARM_COUNT))
        self._held_rows: dict[str, deque[dict[str, Any]]] = {}
        """The rows that a timeout or a reload ended, until the next request to their stream."""

    def get_default_name(self, address: str) -> str:
        """Return the stream of a request that names none.

        A sample that depends on earlier ones must not see those of another client. A sample that
        merges records may have them from several clients.
        """
        kind = self.streams.prototype.fitted.kind
        is_separate = kind.is_stateful and not kind.merges_records
        return ADDRESS_PREFIX + address if is_separate and address not in LOCAL_ADDRESSES else ""

    def score_items(self, items: Sequence[Any], name: str | None) -> Rows:
        """Return the result rows of `items`, which continue the stream `name` unless it is None."""
        self.counts["batches"] += 1
        if name is None:
            results = [
                chunk.result for chunk in Scorer(self.streams.prototype).score_items(items, None)
            ]
            for result in results:
                self._count_samples(result)
            return [row for result in results for row in result.to_records()]
        monitor, rows = self.streams.get_monitor(name), list(self._held_rows.pop(name, ()))
        stream_state = monitor.state.stream_state
        foreign_ids = (
            set() if _is_private(name) else set(monitor.fitted.kind.get_held_ids(stream_state))
        )
        for chunk in Scorer(monitor).score_items(items, stream_state):
            self.streams.add_update(name, update := monitor.add_result(*chunk))
            records = update.result.to_records()
            _log_flags(name, [row for row in records if row["id"] in foreign_ids])
            rows += [row for row in records if row["id"] not in foreign_ids]
        return rows

    def describe_stream(self, name: str) -> dict[str, Any]:
        """Return the body of `GET /v1/monitor`."""
        monitor = self.streams.monitors.get(name, self.streams.prototype)
        alarms, events = list(self._alarms.get(name, ())), monitor.events()
        if not _is_private(name):
            names = {feature.name for feature in monitor.fitted.kind.drift_features}
            alarms = [replace(a, examples=[], keys=_select_keys(a.keys, names)) for a in alarms]
            events = [_redact_event(event, names) for event in events]
        return {
            "samples": monitor.sample_count,
            "alarming": monitor.is_alarming,
            "statistic": monitor.statistic,
            "run_length": monitor.run_length,
            "alarms": [alarm.to_dict() for alarm in alarms],
            "incidents": json.loads(msgspec.json.encode(events)),
        }

    def end_stream(self, name: str) -> Rows:
        """Remove a stream, and return the rows of the samples that it held back."""
        if name in self.streams.monitors:
            self._hold_rows({name: self.streams.end_stream(name)})
        self._alarms.pop(name, None)
        return list(self._held_rows.pop(name, ()))

    def check_timeouts(self) -> None:
        """Raise the alarms, and end the samples, that are due by the clock."""
        self._hold_rows(self.streams.check_timeouts())

    def replace_model(self, prototype: Monitor) -> None:
        """Switch to the model of `prototype`. The previous one scores the samples held back."""
        self._hold_rows(self.streams.replace_model(prototype))
        self.segments = _create_segment_counter(prototype)

    def _hold_rows(self, updates_by_name: Mapping[str, list[Update]]) -> None:
        for name, updates in updates_by_name.items():
            rows = [row for update in updates for row in update.result.to_records()]
            _log_flags(name, rows)
            if rows and _is_private(name):
                self._held_rows.setdefault(name, deque(maxlen=MAX_HELD_ROW_COUNT)).extend(rows)

    def _report(self, name: str, update: Update) -> None:
        self._count_samples(update.result)
        self.counts["alarms"] += len(update.alarms)
        for alarm in update.alarms:
            self._alarms[name].append(alarm)
            logger.warning("Alarm: %s", json.dumps(alarm.to_dict() | {"stream": name}))
        try:
            self._write_events(update.events, name)
        except OSError as error:
            logger.error("Cannot write the incidents %r: %s", update.events, error)

    def _count_samples(self, result: Result) -> None:
        error_count = int(np.count_nonzero(result.status == "error"))
        flagged_count = int(np.count_nonzero(result.flagged))
        self.counts["accepted"] += len(result) - flagged_count
        self.counts["flagged"] += flagged_count - error_count
        self.counts["error"] += error_count
        if self.segments:
            for message in describe_new_segments(self.segments.add_result(result)):
                logger.warning("%s", message)


def _create_segment_counter(prototype: Monitor) -> SegmentCounter | None:
    segmentation = prototype.fitted.segmentation
    return SegmentCounter(segmentation) if segmentation else None


def _is_private(name: str) -> bool:
    return bool(name) and not name.startswith(ADDRESS_PREFIX)


def _log_flags(name: str, rows: Rows) -> None:
    """Log the flagged rows that the current response does not hold."""
    for row in rows:
        if row["flagged"]:
            logger.warning("Flagged: %s", json.dumps(row | {"stream": name}))


def _select_keys(keys: Sequence[str], feature_names: set[str]) -> tuple[str, ...]:
    return tuple(key for key in keys if key in feature_names)


def _redact_event(event: Event, feature_names: set[str]) -> Event:
    start, end = (id_ if isinstance(id_, int) else "" for id_ in (event.start, event.end))
    keys = _select_keys(event.keys, feature_names)
    return replace(event, start=start, end=end, key="", reason="", keys=keys, segment=None)
