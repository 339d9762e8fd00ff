"""Log sessions: the records that share an id, as one sequence of events."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk, Corruption, DriftFeature, Kind, Preview, TrainingSet
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.io.files import is_pipe
from oddbits.io.timestamps import to_datetimes
from oddbits.kinds.session.corruptions import CORRUPTIONS
from oddbits.kinds.session.encoding import (
    BOUNDARY,
    CUT,
    FIRST_EVENT,
    UNKNOWN_EVENT,
    PackedSessions,
    decode_session,
    encode_session,
)
from oddbits.kinds.session.explanations import describe_violation
from oddbits.kinds.session.records import SessionReader
from oddbits.kinds.session.templates import TemplateMatcher, format_template, has_hashed_word
from oddbits.kinds.session.timeouts import Timeouts
from oddbits.kinds.session.tracker import (
    MAX_SESSION_LENGTH,
    ZERO_DISTANCE,
    LogPosition,
    OpenSession,
    SessionTracker,
)
from oddbits.kinds.session.training import read_training_sessions
from oddbits.numerics.ragged import find_indices, to_object_array

CHUNK_SIZE = 4_096
LIVE_TIMEOUT_FACTOR = 5
MIN_LIVE_TIMEOUT_RECORD_COUNT = 1_000
MIN_STALL_SECONDS = 10
UNTIMED_STALL_SECONDS = 300
"""The silence after which the open sessions of a log without timestamps have stalled."""
MAX_DRIFT_EVENT_COUNT = 30
MAX_PREVIEW_EVENT_COUNT = 30


@dataclass(eq=False)
class Session(Kind, tag="kind.session"):
    """A session is encoded as the template of each of its records, in input order."""

    name = "session"
    form = "session"
    model = "invariants"
    reference = "event-counts"
    reads_sources = True
    base_kind = "log"
    option_names = (*TABLE_FILE_OPTION_NAMES, "column", "dates", "ignore", "session")
    explanation_statistics = ("invariants.violation",)
    is_stateful = True
    merges_records = True
    string_is_ambiguous = True

    reader: SessionReader
    templates: list[str]
    """The template of each symbol from `FIRST_EVENT`."""
    start_timeouts: Timeouts
    end_timeouts: Timeouts
    incomplete_count: int = 0
    """The number of training sessions that were left out because the input cut them off."""

    @classmethod
    def claims_input(cls, data: Any, options: ReadOptions) -> bool:
        return options.session is not None

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        reader, records = SessionReader.fit(data, options)
        training = read_training_sessions(records)
        if not training.sessions:
            raise OddbitsError(f"no record has a session id: nothing matches {reader.describe()}")
        kind = cls(reader, training.templates, training.start_timeouts, training.end_timeouts)
        chunk = kind._encode_sessions(training.sessions)
        assert chunk.is_incomplete is not None and chunk.times is not None
        rows = np.flatnonzero(~chunk.is_incomplete)
        kind.incomplete_count = len(chunk.ids) - len(rows)
        if len(rows) < min(8, len(chunk.ids)):
            raise OddbitsError(
                f"only {len(rows)} of {len(chunk.ids):,} sessions are complete; fit on a log that "
                "spans a longer time than its sessions"
            )
        rng = np.random.default_rng(options.seed)
        rows = np.sort(rng.permutation(rows)[: options.sample])
        times = None
        if len(np.unique(chunk.times[rows])) > 1 and np.isnat(chunk.times[rows]).mean() < 0.05:
            times = np.argsort(np.argsort(chunk.times[rows], kind="stable"))
        groups, total_count = np.arange(len(rows)), len(chunk.ids)
        return kind, TrainingSet(
            chunk.batch[rows],
            groups,
            total_count,
            times,
            chunk.ids[rows],
            time_source="The log has timestamps",
        )

    @property
    def space(self) -> Space:
        return Space("session", levels=np.array([FIRST_EVENT + len(self.templates)]))

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Yield each session when it is closed. With `options.stream_state`, the rest stay open."""
        state = options.stream_state
        tracker = SessionTracker(saved := state and state.get("open_sessions"))
        timeout = self._compute_live_timeout() if is_pipe(data) or state is not None else None
        for ids, lines, seconds in self.reader.read(data, options, tracker.now.seconds):
            if state and state.get("open_sessions") is not (saved or None):
                tracker = SessionTracker(state["open_sessions"])  # `flush_stream` ran meanwhile.
            events = list(map(self._matcher.find_symbol, lines))
            rare_rows = find_indices(map(self._rare_symbols.__contains__, events))
            rare_lines, closed = {row: lines[row] for row in rare_rows}, []
            for session in tracker.add_records(ids, events, seconds, rare_lines, timeout):
                closed.append(session)
                if self.end_timeouts.is_cut(session.events, -1, session.end_margin):
                    tracker.mark_eviction()
            if state is not None:  # A chunk follows each block, so that a monitor can save it.
                state["open_sessions"] = saved = tracker.to_state()
                if not closed:
                    yield self._encode_sessions([])
            yield from map(self._encode_sessions, batched(closed, CHUNK_SIZE, strict=False))
        if state is not None:
            yield self._encode_sessions([])
        elif not tracker.now.record_count:
            raise OddbitsError(
                f"no record has a session id: nothing matches {self.reader.describe()}"
            )
        else:
            chunks = batched(tracker.close_all(), CHUNK_SIZE, strict=False)
            yield from map(self._encode_sessions, chunks)

    def get_held_ids(self, stream_state: dict[str, Any]) -> list[str]:
        return list(stream_state.get("open_sessions", {}).get("ids", ()))

    def flush_stream(self, stream_state: dict[str, Any], idle_seconds: float) -> Iterator[Chunk]:
        """Close the sessions that have timed out. One that should continue is `incomplete`."""
        tracker = SessionTracker(saved := stream_state.get("open_sessions"))
        timeout = self._compute_live_timeout().seconds
        timeout = UNTIMED_STALL_SECONDS if math.isnan(timeout) else max(timeout, MIN_STALL_SECONDS)
        is_end = math.isinf(idle_seconds)
        closed = tracker.close_all() if is_end else tracker.close_stalled(timeout - idle_seconds)
        if closed and stream_state["open_sessions"] is saved:  # `read` may run in another thread.
            stream_state["open_sessions"] = tracker.to_state()
            for sessions in batched(closed, CHUNK_SIZE, strict=False):
                chunk = self._encode_sessions(sessions)
                if not is_end and chunk.is_incomplete is not None:
                    is_cut = partial(self.end_timeouts.is_cut, last_index=-1, margin=ZERO_DISTANCE)
                    chunk.is_incomplete[[is_cut(session.events) for session in sessions]] = True
                yield chunk

    def _compute_live_timeout(self) -> LogPosition:
        record_count, seconds = (
            LIVE_TIMEOUT_FACTOR * x for x in self.end_timeouts.compute_maximum()
        )
        return LogPosition(max(record_count, MIN_LIVE_TIMEOUT_RECORD_COUNT), seconds)

    def _encode_sessions(self, sessions: Sequence[OpenSession]) -> Chunk:
        samples, is_incomplete = [], []
        for session in sessions:
            events = session.events
            is_start_cut = self.start_timeouts.is_cut(events, 0, session.start_margin)
            is_end_cut = self.end_timeouts.is_cut(events, -1, session.end_margin)
            is_end_cut |= len(events) == MAX_SESSION_LENGTH
            start, end = (CUT if is_cut else BOUNDARY for is_cut in (is_start_cut, is_end_cut))
            samples.append(encode_session([start, *events, end]))
            is_incomplete.append(is_start_cut or is_end_cut)
        return Chunk(
            to_object_array(session.id for session in sessions),
            to_object_array(samples),
            raw_values=to_object_array(session.rare_lines for session in sessions),
            times=to_datetimes(session.start.seconds for session in sessions),
            is_incomplete=np.array(is_incomplete, bool),
        )

    @cached_property
    def _matcher(self) -> TemplateMatcher:
        return TemplateMatcher(self.templates)

    @cached_property
    def _rare_symbols(self) -> set[int]:
        """The events whose text the model does not hold."""
        indices = find_indices(map(has_hashed_word, self.templates))
        return {UNKNOWN_EVENT, *(FIRST_EVENT + index for index in indices)}

    def _get_event_name(self, rare_lines: str, symbol: int) -> str:
        """Return the template, or the session's own line if the model lacks its text."""
        lines = (x for x in rare_lines.splitlines() if self._matcher.find_symbol(x) == symbol)
        template = self.templates[symbol - FIRST_EVENT] if symbol >= FIRST_EVENT else "unknown"
        return format_template(next(lines, template))

    def describe(self) -> dict[str, str]:
        return {
            "sessions": f"by {self.reader.describe()}",
            "events": f"{len(self.templates):,} templates",
            "incomplete": f"{self.incomplete_count:,} sessions are cut off, and were left out",
        }

    def get_corruptions(self) -> Sequence[Corruption]:
        return CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        symbols, _, offsets = PackedSessions.from_batch(batch)
        is_replaced = (symbols >= UNKNOWN_EVENT) & (rng.random(len(symbols)) < rate)
        symbols[is_replaced] = rng.integers(UNKNOWN_EVENT, self.space.levels[0], is_replaced.sum())
        return to_object_array(map(encode_session, np.split(symbols, offsets[1:-1])))

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[Any]:
        violations = evidence["invariants.violation"].astype(int).tolist()
        return [
            describe_violation(decode_session(sample), partial(self._get_event_name, line), *values)
            for sample, line, values in zip(
                chunk.batch[rows], chunk.raw_values[rows], violations, strict=True
            )
        ]

    def compute_event_keys(self, chunk: Chunk, rows: Array) -> Sequence[str]:
        """Make each flagged session an event of its own."""
        return list(chunk.ids[rows])

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> Sequence[Preview]:
        previews = []
        for sample, line in zip(chunk.batch[rows], chunk.raw_values[rows], strict=True):
            symbols, counts = np.unique(decode_session(sample)[1:-1], return_counts=True)
            names = [self._get_event_name(line, x) for x in symbols[:MAX_PREVIEW_EVENT_COUNT]]
            parts = to_object_array(f"{count} ×" for count in counts[: len(names)])
            previews.append(Preview(parts, labels=names))
        return previews

    def decode(self, batch: Batch) -> list[list[str]]:
        return [[self._get_event_name("", x) for x in decode_session(s)[1:-1]] for s in batch]

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        names = map(format_template, self.templates[:MAX_DRIFT_EVENT_COUNT])
        labels = ["unknown events", *(f'count of "{name}"' for name in names)]
        return list(map(DriftFeature, labels))

    def compute_drift_features(self, batch: Batch) -> Array:
        sessions, width = PackedSessions.from_batch(batch), len(self.drift_features)
        counts = np.zeros((len(batch), UNKNOWN_EVENT + width + 1))
        np.add.at(counts, (sessions.rows, sessions.symbols.clip(max=UNKNOWN_EVENT + width)), 1)
        return counts[:, UNKNOWN_EVENT:-1]

    def write_subset(
        self, data: Any, options: ReadOptions, keep: Array, targets: Sequence[Path]
    ) -> None:
        raise OddbitsError(
            "filter cannot split a log by session, because a line can belong to several sessions "
            "or to none; use score to list the ids of the flagged sessions"
        )
