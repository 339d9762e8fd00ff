"""The training sessions of a log, with the templates and timeouts that they determine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from oddbits.core.progress import report_progress, warn
from oddbits.core.space import Array
from oddbits.kinds.session.encoding import FIRST_EVENT
from oddbits.kinds.session.records import SessionRecords
from oddbits.kinds.session.templates import TemplateMatcher, mine_templates
from oddbits.kinds.session.timeouts import Timeouts
from oddbits.kinds.session.tracker import (
    OpenSession,
    SessionTracker,
)

MAX_SESSION_COUNT = 50_000
MAX_RECORD_COUNT = 2_000_000
MAX_DISTINCT_LINE_COUNT = 200_000
"""Reading stops at the first of these limits, as if the input ended there."""
MIN_ORDERED_FRACTION = 0.95


@dataclass(frozen=True)
class TrainingSessions:
    sessions: list[OpenSession]
    """In order of their first records."""
    templates: list[str]
    start_timeouts: Timeouts
    end_timeouts: Timeouts


def read_training_sessions(chunks: Iterable[SessionRecords]) -> TrainingSessions:
    """Assemble the sessions from record indices, then replace these with event symbols."""
    tracker, closed = SessionTracker(), list[OpenSession]()
    line_indices: dict[str, int] = defaultdict(lambda: len(line_indices))
    record_lines: list[int] = []
    time_parts = [np.zeros(0)]
    for ids, lines, times in chunks:
        closed += tracker.add_records(ids, count(len(record_lines)), times, {})
        record_lines += map(line_indices.__getitem__, lines)
        time_parts.append(times)
        report_progress("reading", record_count := len(record_lines))
        is_full = record_count >= MAX_RECORD_COUNT or len(line_indices) >= MAX_DISTINCT_LINE_COUNT
        if is_full or len(closed) + len(tracker.sessions) >= MAX_SESSION_COUNT:
            warn(f"Fitting uses only the first {record_count:,} records that have a session id.")
            break
    sessions = sorted(closed + tracker.close_all(), key=lambda item: item.start.record_count)
    times = np.concatenate(time_parts)
    times = np.where(np.isnan(times), np.fmax.accumulate(times), times)
    positions = np.column_stack([np.arange(len(times)), times])
    gaps = [np.diff(positions[session.events], axis=0) for session in sessions]
    for session in sessions:
        session.events = [record_lines[index] for index in session.events]
    templates = _encode_events(sessions, list(line_indices))
    seconds = np.concatenate([np.zeros((0, 2)), *gaps])[:, 1]
    # Timestamps measure pauses only if they increase within sessions.
    has_times = bool(np.any(seconds > 0) and np.mean(seconds >= 0) >= MIN_ORDERED_FRACTION)
    for session_gaps in gaps:
        session_gaps[:, 1] = np.fmax(session_gaps[:, 1], 0) if has_times else np.nan

    def iterate_sessions(step: int) -> Iterator[tuple[list[int], Array]]:
        return ((s.events[::step], g[::step]) for s, g in zip(sessions, gaps, strict=True))

    start_timeouts, end_timeouts = (
        Timeouts.fit(iterate_sessions(step), FIRST_EVENT + len(templates)) for step in (-1, 1)
    )
    return TrainingSessions(sessions, templates, start_timeouts, end_timeouts)


def _encode_events(sessions: list[OpenSession], lines: list[str]) -> list[str]:
    """Mine the templates, and convert each event from an index into `lines` to a symbol."""
    sessions_by_line: dict[str, set[int]] = defaultdict(set)
    for index, session in enumerate(sessions):
        for event in session.events:
            sessions_by_line[lines[event]].add(index)
    templates = mine_templates(sessions_by_line)
    symbols = list(map(TemplateMatcher(templates).find_symbol, lines))
    for session in sessions:
        session.events = [symbols[event] for event in session.events]
    return templates
