"""Monitoring of a stream: scored samples go in, and alarms and incidents come out."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddbits.analysis.alarm import Alarm, Description, Sample, describe_change
from oddbits.analysis.monitor.incidents import Trigger
from oddbits.analysis.monitor.missing import MissingValueTest, create_silence_trigger, find_silences
from oddbits.analysis.monitor.scores import MIN_QUIET_LENGTH, ScoreTest
from oddbits.analysis.monitor.state import SavedState, StateFile, StreamState
from oddbits.analysis.segments import MAX_NEW_COUNT, describe_new_segments
from oddbits.core.device import get_device_name, use_device
from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.events import Event, Flag, create_flags, get_seconds
from oddbits.core.fingerprint import compute_fingerprint
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.remote import download_arguments
from oddbits.pipeline import FittedDetector, score_stream
from oddbits.pipeline.stream import ChunkResult, ChunkScorer, Executor, run_locally

DEFAULT_RUN_LENGTH = 1_000
MAX_RUN_LENGTH = 10**15
MAX_RECENT_COUNT = 128
MAX_RECENT_VALUE_COUNT = 2**15
STALL_KEY, STALL_REASON = "(stalled)", "A sample has stalled before its last record."

type InputConverter = Callable[[Any, dict[str, Any]], tuple[Any, ReadOptions]]


class Update(NamedTuple):
    """What some samples of a stream caused."""

    result: Result
    alarms: list[Alarm]
    events: list[Event]
    """The incidents that opened or closed."""
    new_segments: Sequence[str] = ()
    """The segments that the training data lacks, at their first appearance."""


class Monitor:
    """Raises an alarm when scores rise or data is missing. `Detector.monitor` creates it.

    Consecutive calls continue one stream, and the alarms do not depend on how the stream is divided
    between calls. Each incident raises one alarm, and a reminder every `run_length` samples. A
    monitor is not thread-safe.
    """

    def __init__(
        self,
        fitted: FittedDetector,
        run_length: int = DEFAULT_RUN_LENGTH,
        adaptive: bool = False,
        convert_input: InputConverter | None = None,
    ) -> None:
        self.fitted, self.adaptive, self.alpha = fitted, bool(adaptive), fitted.resolve_alpha()
        self.run_length = validate_integer("run_length", run_length, 2, MAX_RUN_LENGTH)
        self._convert_input, self.device = convert_input, get_device_name()
        self.name, self.silence_timeout = "", fitted.kind.silence_timeout
        feature_count = len(fitted.kind.drift_features)
        self.recent_count = min(MAX_RECENT_COUNT, 1 + MAX_RECENT_VALUE_COUNT // feature_count)
        self.segment: str | None = None
        series_count = max(len(fitted.kind.segment_timeouts or ()), 1)
        self._test = ScoreTest(fitted, series_count * self.run_length, self.adaptive)
        self._missing_test = MissingValueTest(fitted)
        self._state_file: StateFile | None = None
        self._set_state(None)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the model and the settings, to which a saved state belongs."""
        fitted = self.fitted
        return compute_fingerprint(
            fitted.kind, fitted.calibration, fitted.seed, self.run_length, self.adaptive
        )

    @property
    def sample_count(self) -> int:
        """The number of samples since the start of the stream."""
        return self.state.test.sample_count

    @property
    def statistic(self) -> float:
        """The evidence of a change. Reaching `run_length` raises an alarm and resets it."""
        return self._test.sequential.get_statistic(self.state.test)

    @property
    def block_length(self) -> float:
        """The number of consecutive samples that count as one independent observation."""
        return self._test.sequential.get_block_length(self.state.test)

    @property
    def is_alarming(self) -> bool:
        """Whether an incident is open."""
        return bool(self.state.incidents.merger.open_events)

    def update(self, data: Any, **read_options: Any) -> list[Alarm]:
        """Add the next samples of the stream, in constant memory, and return their alarms.

        Args:
            data: Any input that `Detector.assess` accepts.
            **read_options: How to read `data`.
        """
        return [alarm for part in self._add_data(data, read_options) for alarm in part.alarms]

    def assess(self, data: Any, **read_options: Any) -> tuple[Result, list[Alarm]]:
        """Like `update`, but also return the results. They have the adaptive flags, if enabled."""
        parts = list(self._add_data(data, read_options))
        # There is no result yet if the data is empty, or if the kind holds its samples back.
        result = Result.concatenate([part.result for part in parts] or [self._score_nothing()])
        return result, [alarm for part in parts for alarm in part.alarms]

    def report_silence(self, seconds: float) -> list[Alarm]:
        """Return the alarms for missing data or stalled sessions after `seconds` of no input."""
        return [alarm for part in self.add_silence(seconds) for alarm in part.alarms]

    def events(self) -> list[Event]:
        """Return the open incidents and the latest 100 closed ones, in order of their start."""
        incidents = self.state.incidents
        events = incidents.closed_events + incidents.merger.get_open_events()
        return sorted(events, key=lambda event: event.number)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state atomically. `Detector.monitor(state=path)` resumes from it.

        Raises:
            OddbitsError: If another monitor is using the file, or has changed it in the meantime.
        """
        if not self._state_file or self._state_file.path != Path(path).resolve():
            self._state_file = StateFile(path)
        content = self._state_file.content or SavedState(self.fingerprint, {})
        content.streams[self.name] = self.state
        self._state_file.write(content)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Resume from the state file at `path`, if it exists.

        Raises:
            OddbitsError: If the file is damaged, or belongs to another detector or other settings.
        """
        if content := (state_file := StateFile(path)).read():
            self.validate_state(content, path)
            self._set_state(content.streams.get(self.name))
        self._state_file = state_file

    def validate_state(self, content: SavedState, path: str | os.PathLike[str]) -> None:
        """Raise `OddbitsError` unless the `content` of `path` belongs to this monitor."""
        if content.fingerprint != self.fingerprint:
            raise OddbitsError(
                f"{path} belongs to another model, run length or adaptive setting; use those, or "
                "delete the file to start a new stream"
            )

    def create_stream(self, name: str, state: StreamState | None = None) -> Monitor:
        """Return a monitor of another stream, which shares the model and the settings."""
        monitor = copy(self)
        monitor.name = name
        monitor._set_state(state)
        return monitor

    def score(
        self, data: Any, options: ReadOptions, executor: Executor = run_locally
    ) -> Iterator[ChunkResult]:
        """Score `data`, and yield the arguments of `add_result` for each chunk."""
        with use_device(self.device):
            return score_stream(
                self.fitted,
                data,
                options,
                self.alpha,
                summarize=compute_features,
                executor=executor,
            )

    def add_result(self, result: Result, features: Array, is_overdue: bool = False) -> Update:
        """Add N scored samples with N×F drift features; overdue if a timeout ended them."""
        if not len(result):
            return Update(result, [], [])
        state, first_index = self.state, self.sample_count
        result, found = self._test.find_triggers(result)
        is_readable, seconds = result.status != "error", get_seconds(result)
        found += self._missing_test.find_triggers(
            features, is_readable, first_index, state.missing_lengths
        )
        if self.silence_timeout:
            found += find_silences(seconds, state.last_seconds, first_index, self.silence_timeout)
        if is_overdue:
            for row in np.flatnonzero(result.flagged & (result.status == "incomplete")).tolist():
                trigger = Trigger(first_index + row, MIN_QUIET_LENGTH, (STALL_KEY,), STALL_REASON)
                found.append((first_index + row, trigger))
        alarms = self._track_incidents(result, features, first_index, found)
        state.last_seconds = float(seconds[-1])
        state.recent = self._extend_recent(result, features, first_index, len(result))
        new_segments = self._find_new_segments(result) if self.segment is None else []
        return Update(result, alarms, state.incidents.pop_transitions(), new_segments)

    def add_silence(self, seconds: float) -> Iterator[Update]:
        """Yield the samples and the alarm that are due after `seconds` without input."""
        yield from self.flush_samples(seconds)
        if self.silence_timeout and seconds > self.silence_timeout:
            index, state = self.sample_count - 1, self.state
            flag = state.start_flags.get(index) or Flag(-1, -1, None, 0, 1, "", "", False)
            alarm = self._add_trigger(create_silence_trigger(index, seconds), flag, flag, list)
            state.last_seconds = math.nan
            if alarm:
                yield Update(self._score_nothing(), [alarm], state.incidents.pop_transitions())

    def end_stream(self) -> Iterator[Update]:
        """Yield the samples that the kind holds back, and then resolve the open incidents."""
        yield from self.flush_samples(math.inf)
        merger = self.state.incidents.merger
        for event in list(merger.open_events.values()):
            merger.close_event(event)
        yield Update(self._score_nothing(), [], self.state.incidents.pop_transitions())

    def flush_samples(self, seconds: float) -> Iterator[Update]:
        """Yield the samples that the kind holds back, if `seconds` without input ends them."""
        score = ChunkScorer(self.fitted, self.alpha, summarize=compute_features, device=self.device)
        for chunk in self.fitted.kind.flush_stream(self.state.stream_state, seconds):
            yield self.add_result(*score(chunk), is_overdue=math.isfinite(seconds))

    def _score_nothing(self) -> Result:
        return self.fitted.score_chunk(Chunk(np.zeros(0, np.int64), np.zeros(0)), self.alpha)

    def _add_data(self, data: Any, values: dict[str, Any]) -> Iterator[Update]:
        values = {"stream_state": self.state.stream_state, **values}
        with download_arguments([data], values, self.fitted.kind) as ([data], values):
            if self._convert_input:
                data, options = self._convert_input(data, values)
            else:
                options = ReadOptions(**values)
            for result, features in self.score(data, options):
                update = self.add_result(result, features)
                for message in describe_new_segments(update.new_segments):
                    warn(message)
                yield update

    def _find_new_segments(self, result: Result) -> list[str]:
        if not (segmentation := self.fitted.segmentation) or result.segment is None:
            return []
        names, reported = result.segment[result.status != "error"], self.state.new_segments
        if new := set(names.tolist()).difference(segmentation.codes_by_name):
            new.difference_update(reported)
        reported += (new_names := sorted(new)[: MAX_NEW_COUNT - len(reported)])
        return new_names

    def _set_state(self, state: StreamState | None) -> None:
        self._test = self._test.create_stream(state)
        self.state = self._test.state

    def _track_incidents(
        self, result: Result, features: Array, first_index: int, found: list[tuple[int, Trigger]]
    ) -> list[Alarm]:
        state, triggers, alarms = self.state, defaultdict(list), []
        for index, trigger in found:
            triggers[index].append(trigger)
        if result.id.dtype != object:  # Integer ids restart in each input.
            result = replace(result, id=first_index + np.arange(len(result)))
        later_starts = {*state.test.starts.tolist(), self.sample_count - 1}
        later_starts |= {self.sample_count - length for length in state.missing_lengths.values()}
        extreme_count = min(state.test.extreme_count, MAX_RECENT_COUNT)
        later_starts |= {*range(self.sample_count - extreme_count, self.sample_count)}
        indices = np.array([*later_starts, *(trigger.start for _, trigger in found)])
        indices = indices[(indices >= first_index) & (indices < self.sample_count)]
        flags = state.start_flags
        flags |= {f.position: f for f in create_flags(result, indices - first_index, indices)}
        has_trigger = np.zeros(len(result), bool)
        has_trigger[[index - first_index for index in triggers]] = True
        for flag in state.incidents.merger.read_flags(result, has_trigger):
            if flag.is_flagged:
                state.incidents.add_flag(flag)
            for trigger in triggers.get(flag.position, ()):
                stop = flag.position + 1 - first_index
                get_recent = partial(self._extend_recent, result, features, first_index, stop)
                first = flags.get(trigger.start, flag)
                if alarm := self._add_trigger(trigger, first, flag, get_recent):
                    alarms.append(alarm)
        state.start_flags = {index: flags[index] for index in later_starts if index in flags}
        return alarms

    def _add_trigger(
        self, trigger: Trigger, first: Flag, last: Flag, get_recent: Callable[[], list[Sample]]
    ) -> Alarm | None:
        """Return an alarm if `trigger` opens an incident, or if a reminder is due."""
        incidents, index = self.state.incidents, last.position
        event = incidents.add_trigger(trigger, first, last)
        alarm_index = incidents.alarm_indices.get(event.number)
        if alarm_index is not None and index - alarm_index < self.run_length:
            return None
        description = Description(trigger.reason, [], [])
        if trigger.reason in ("", STALL_REASON):
            description = describe_change(self.fitted, index, trigger.start, get_recent())
            description = description._replace(reason=trigger.reason or description.reason)
        event.peak_reason = event.peak_reason or description.reason
        if alarm_index is None:
            incidents.merger.transitions.append(event.to_event())
        incidents.alarm_indices[event.number] = index
        self.state.alarm_count += 1
        summary = event.to_event()
        identity = self.name, event.number, index, trigger.start, last.id, last.time, last.reason
        return Alarm(
            *(max(index, 0), max(trigger.start, 0), *description),
            compute_fingerprint(self.fingerprint, identity)[:16],
            *(last.time, first.time, summary.keys, event.number),
            summary.segment if self.segment is None else self.segment,
        )

    def _extend_recent(
        self, result: Result, features: Array, first_index: int, stop: int
    ) -> list[Sample]:
        """Return the recent samples, followed by the last ones of `result[:stop]`."""
        rows = slice(max(stop - self.recent_count, 0), stop)
        ids = result.id[rows]
        if ids.dtype != object:
            ids = first_index + np.arange(rows.start, stop)
        samples = map(
            Sample,
            ids.tolist(),
            *(column[rows].tolist() for column in (result.score, result.p_value, result.reason)),
            [[finding.to_dict() for finding in row] for row in result.findings[rows]],
            features[rows].tolist(),
            strict=True,
        )
        return [*self.state.recent, *samples][-self.recent_count :]


def compute_features(fitted: FittedDetector, chunk: Chunk, result: Result) -> Array:
    """Return the N×F drift features of a chunk, with NaN for an unreadable sample."""
    readable_features = fitted.kind.compute_drift_features(chunk.batch)
    features = np.full((len(result), readable_features.shape[1]), np.nan)
    features[chunk.readable] = readable_features
    return features
