"""The decision whether the start or the end of the input cuts a session off."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.session.tracker import LogPosition

MAX_OCCURRENCE_COUNT = 8
MIN_STATE_COUNT = 5
MIN_CONTINUED_FRACTION = 0.1
GAP_QUANTILE = 0.995
GAP_FACTOR = 2


@dataclass(eq=False)
class Timeouts(Stored, tag="session-timeouts"):
    """How long a session can pause in each state before its next event.

    The state is the last event with its number of occurrences so far. Fitted on reversed sessions,
    it gives how long before the first event another one can have occurred.
    """

    table: Array
    """V × (`MAX_OCCURRENCE_COUNT` + 1) × 2 values of `LogPosition`. NaN where sessions end."""

    @classmethod
    def fit(cls, sessions: Iterable[tuple[Sequence[int], Array]], symbol_count: int) -> Self:
        """Fit on the L events of each session and the (L − 1)×2 gaps between them."""
        gaps: dict[tuple[int, int], list[list[float]]] = defaultdict(list)
        end_counts: Counter[tuple[int, int]] = Counter()
        for events, session_gaps in sessions:
            counts: Counter[int] = Counter()
            for event, gap in zip(events, [*session_gaps.tolist(), None], strict=True):
                counts[event] += 1
                for state in (event, 0), (event, min(counts[event], MAX_OCCURRENCE_COUNT)):
                    if gap:
                        gaps[state].append(gap)
                    else:
                        end_counts[state] += 1
        table = np.full((symbol_count, MAX_OCCURRENCE_COUNT + 1, 2), np.nan)
        # Occurrence 0 pools all occurrences, and is the default for a rare state.
        for state in sorted(gaps.keys() | end_counts.keys()):
            (event, occurrence), count = state, len(gaps[state]) + end_counts[state]
            if occurrence and count < MIN_STATE_COUNT:
                continue
            timeout = np.full(2, np.nan)
            if len(gaps[state]) >= MIN_CONTINUED_FRACTION * count:
                # The added unit allows for the resolution of each clock.
                timeout = GAP_FACTOR * np.quantile(gaps[state], GAP_QUANTILE, 0) + 1
            table[event, occurrence or slice(None)] = timeout
        return cls(table)

    def is_cut(self, events: list[int], last_index: int, margin: LogPosition) -> bool:
        """Return whether another event may lie beyond `margin` from `events[last_index]`."""
        event = events[last_index]
        record_count, seconds = self.table[event, min(events.count(event), MAX_OCCURRENCE_COUNT)]
        return bool(margin.record_count <= record_count or margin.seconds <= seconds)

    def compute_maximum(self) -> LogPosition:
        """Return the longest timeout on each clock, with NaN seconds if times are not used."""
        record_count, seconds = np.fmax.reduce(self.table.reshape(-1, 2)).tolist()
        return LogPosition(0 if math.isnan(record_count) else record_count, seconds)
