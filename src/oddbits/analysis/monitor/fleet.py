"""Monitoring of a fleet, with a sequential test and incidents for each of its series."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.analysis.monitor import DEFAULT_RUN_LENGTH, InputConverter, Monitor, Update
from oddbits.analysis.monitor.missing import SILENCE_KEY
from oddbits.analysis.monitor.state import StreamState
from oddbits.core.event_groups import convert_time
from oddbits.core.events import Event, get_seconds
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.segments import split_segments
from oddbits.core.space import Array
from oddbits.io.files import is_pipe
from oddbits.pipeline import FittedDetector
from oddbits.pipeline.stream import ChunkResult, Executor, run_locally

MAX_RECENT_COUNT = 24
"""The number of rows of each series that are kept to describe an alarm."""
JOINED_STEP_COUNT, MAX_JOINED_COUNT = 256, 2**18

type SeriesUpdate = tuple[str, Array | list[int], Update]
"""The name of a series, the position in the stream of each of its alarms, and its update."""


def create_monitor(
    fitted: FittedDetector,
    run_length: int = DEFAULT_RUN_LENGTH,
    adaptive: bool = False,
    convert_input: InputConverter | None = None,
) -> Monitor:
    """Return a `FleetMonitor` if each segment is a stream of its own, and otherwise a `Monitor`."""
    monitor_type = FleetMonitor if fitted.kind.segment_timeouts else Monitor
    return monitor_type(fitted, run_length, adaptive, convert_input)


class FleetMonitor(Monitor):
    """Passes the rows of each series to a monitor of its own.

    With S series in the training data, each is tested at S × `run_length`. The whole fleet then has
    one false alarm in `run_length` rows of every series.
    """

    def __init__(
        self,
        fitted: FittedDetector,
        run_length: int,
        adaptive: bool,
        convert_input: InputConverter | None,
    ) -> None:
        super().__init__(fitted, run_length, adaptive, convert_input)
        self._timeouts: Mapping[str, float | None] = fitted.kind.segment_timeouts or {}
        self._prototype = Monitor(fitted, run_length, adaptive)
        self._prototype.fingerprint = self.fingerprint
        self._prototype.recent_count = min(self.recent_count, MAX_RECENT_COUNT)

    @property
    def statistic(self) -> float:
        """The largest statistic of a series, on the scale of `run_length`."""
        statistics = (self._get_monitor(name).statistic for name in self.state.series)
        return max(statistics, default=0) / len(self._timeouts)

    @property
    def is_alarming(self) -> bool:
        return any(self.state.fleet_incidents.numbers.values())

    def events(self) -> list[Event]:
        return self.state.fleet_incidents.get_events(
            replace(event, segment=name)
            for name, state in self.state.series.items()
            for event in state.incidents.merger.get_open_events()
        )

    def score(
        self, data: Any, options: ReadOptions, executor: Executor = run_locally
    ) -> Iterator[ChunkResult]:
        """Join consecutive chunks, since `add_result` has a fixed cost for each of their series."""
        min_count = min(JOINED_STEP_COUNT * len(self._timeouts), MAX_JOINED_COUNT)
        chunks = super().score(data, options, executor)
        return chunks if is_pipe(data) else _join_chunks(chunks, min_count)

    def add_result(self, result: Result, features: Array, is_overdue: bool = False) -> Update:
        if not len(result) or result.segment is None or not self.fitted.segmentation:
            return Update(result, [], [])
        # An unreadable row must not create a series, so all with unknown names share one.
        names, errors = result.segment.copy(), np.flatnonzero(result.status == "error")
        names[errors[self.fitted.segmentation.encode(names[errors]) < 0]] = ""
        indices, named = split_segments(names), result
        if result.id.dtype != object:  # The monitor of a series would count only its own rows.
            named = replace(result, id=(self.sample_count + np.arange(len(result))).astype(object))
        expected = {*self._timeouts, *self.state.series, *indices} - ({""} - self._timeouts.keys())
        timeouts = {name: timeout for name in expected if (timeout := self._get_timeout(name))}
        silences: dict[str, list[tuple[int, float]]] = {}
        for name, row, seconds in self.state.clock.advance(get_seconds(result), indices, timeouts):
            silences.setdefault(name, []).append((row, seconds))
        updates: list[SeriesUpdate] = []
        for name in sorted({*indices, *silences}):
            rows = indices.get(name, np.zeros(0, np.int64))
            updates += self._add_series(name, named, features, rows, silences.get(name, []))
        if self.adaptive:
            parts = Result.concatenate([update.result for *_, update in updates if update.result])
            order = np.concatenate(list(indices.values())).argsort()
            result = replace(parts[order], id=result.id, index=result.index)
        self.state.test.sample_count += len(result)
        return self._merge_updates(result, updates)._replace(
            new_segments=self._find_new_segments(result)
        )

    def add_silence(self, seconds: float) -> Iterator[Update]:
        last_seconds = self.state.clock.last_seconds
        yield from self._report_silences(dict.fromkeys(last_seconds, seconds))

    def flush_samples(self, seconds: float) -> Iterator[Update]:
        """At the end of the input, report the series that stopped before the others."""
        starts = self.state.clock.silence_starts
        if math.isinf(seconds):
            end = max(filter(math.isfinite, starts.values()), default=-math.inf)
            yield from self._report_silences({name: end - start for name, start in starts.items()})

    def end_stream(self) -> Iterator[Update]:
        updates: list[SeriesUpdate] = [
            (name, [], update)
            for name in self.state.series
            for update in self._get_monitor(name).end_stream()
        ]
        yield self._merge_updates(self._score_nothing(), updates)

    def _set_state(self, state: StreamState | None) -> None:
        super()._set_state(state)
        self._monitors: dict[str, Monitor] = {}

    def _get_timeout(self, name: str) -> float | None:
        if self.silence_timeout != self.fitted.kind.silence_timeout:  # An option has replaced it.
            return self.silence_timeout
        return self._timeouts.get(name, self.silence_timeout)

    def _get_monitor(self, name: str) -> Monitor:
        if name not in self._monitors:
            monitor = self._prototype.create_stream(
                f"{self.name}/{name}", self.state.series.get(name)
            )
            monitor.silence_timeout, monitor.segment = self._get_timeout(name), name
            self._monitors[name], self.state.series[name] = monitor, monitor.state
        return self._monitors[name]

    def _add_series(
        self,
        name: str,
        result: Result,
        features: Array,
        rows: Array,
        silences: list[tuple[int, float]],
    ) -> Iterator[SeriesUpdate]:
        """Add the `rows` of one series, and each of its `silences` at the row where it is due."""
        monitor = self._get_monitor(name)
        for stop, seconds in [*silences, (len(result), 0)]:
            part, rows = rows[rows < stop], rows[rows >= stop]
            if len(part):
                first_index = monitor.sample_count
                update = monitor.add_result(result[part], features[part])
                yield name, part[[alarm.index - first_index for alarm in update.alarms]], update
            if seconds:
                yield from ((name, [stop], update) for update in monitor.add_silence(seconds))

    def _report_silences(self, seconds_by_name: Mapping[str, float]) -> Iterator[Update]:
        starts = self.state.clock.silence_starts
        updates: list[SeriesUpdate] = []
        for name, seconds in sorted(seconds_by_name.items()):
            timeout = self._get_timeout(name)
            if timeout and seconds > timeout and math.isfinite(starts.get(name, math.inf)):
                starts[name] = math.inf
                updates += [(name, [0], x) for x in self._get_monitor(name).add_silence(seconds)]
        if updates:
            yield self._merge_updates(self._score_nothing(), updates)

    def _merge_updates(self, result: Result, updates: list[SeriesUpdate]) -> Update:
        incidents, step_seconds = self.state.fleet_incidents, self.fitted.kind.step_seconds
        pairs = [pair for _, rows, x in updates for pair in zip(rows, x.alarms, strict=True)]
        alarms = []
        for _, alarm in sorted(pairs, key=lambda pair: pair[0]):
            has_time = step_seconds and alarm.time is not None
            step = convert_time(alarm.time) / (step_seconds or 1) if has_time else alarm.index
            is_silence = SILENCE_KEY in alarm.keys
            if merged := incidents.add_alarm(alarm, float(step), is_silence, self.run_length):
                alarms.append(merged)
        self.state.alarm_count += len(alarms)
        events = [replace(event, segment=name) for name, _, x in updates for event in x.events]
        return Update(result, alarms, incidents.add_transitions(events))


def _join_chunks(chunks: Iterator[ChunkResult], min_count: int) -> Iterator[ChunkResult]:
    for first in chunks:
        parts, count = [first], len(first.result)
        while count < min_count and (chunk := next(chunks, None)):
            parts.append(chunk)
            count += len(chunk.result)
        results, features = zip(*parts, strict=True)
        yield ChunkResult(Result.concatenate(results), np.concatenate(features))
