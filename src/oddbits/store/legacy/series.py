"""The series detector of format 3, which does not adapt to its stream. It imports Numba."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddbits.core.events import EventPolicy
from oddbits.core.finding import Explanation, Finding
from oddbits.core.kind import Chunk
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.kinds.series.changes import (
    FLAT_LINE,
    VARIANCE_DECREASE,
    classify_segment,
    describe_change,
)
from oddbits.kinds.series.encoder import HISTORY_LENGTH
from oddbits.kinds.series.kind import Series
from oddbits.kinds.series.rows import Rows
from oddbits.kinds.series.season import Season
from oddbits.kinds.series.windows import MAX_LENGTH
from oddbits.numerics.compiled import compiled

MIN_EXTREMITY = 1.2
MAX_ROW_EVIDENCE = 30.0
EVIDENCE_THRESHOLD = 2.5
"""A row extends a segment if its squared residual or innovation exceeds this."""
AGE_DISCOUNT = 0.985


@dataclass(eq=False)
class FixedLevelSeason(Season, tag="legacy.series.season"):
    """Fits its phase around the level of the training data."""

    tracks_level = False


@dataclass(eq=False)
class CalendarSeason(FixedLevelSeason, tag="legacy.series.calendar_season"):
    """A period of an hour, a day or a week in UTC, so that a timestamp gives the phase."""

    has_known_phase = True


@dataclass(eq=False)
class StaticSeries(Series, tag="legacy.series.static"):
    """Flags by the score alone. An event is a run of flags, which one channel explains."""

    explanation_statistics = ("forecast.channel_extremity", "forecast.channel_peak")
    event_policy = EventPolicy()

    repeat_limits: Array
    """For each channel, the longest run of repeated values that is not a flat line."""

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> Sequence[Explanation]:
        current, recent = (evidence[key] for key in self.explanation_statistics)
        # A past spike selects the channel only if no channel is extreme now.
        is_extreme = current.max(axis=1, keepdims=True) > MIN_EXTREMITY
        channels = np.where(is_extreme, current, np.maximum(current, recent)).argmax(axis=1)
        # Repeat counts saturate at `MAX_LENGTH`, so a channel that reaches it is never flat.
        limits = np.where(self.repeat_limits < MAX_LENGTH, self.repeat_limits, np.inf)
        ends = np.flatnonzero(chunk.readable)[rows] + HISTORY_LENGTH
        changes = classify_changes(chunk.raw_values, ends, channels, HISTORY_LENGTH, limits)
        pairs = zip(changes.tolist(), channels.tolist(), strict=True)
        return [Finding(*describe_change(change), self._labels[index]) for change, index in pairs]

    def compute_event_keys(self, chunk: Chunk, rows: Array) -> None:
        return None

    def _build_chunk(self, rows: Rows, batch: Batch, history: Array) -> Chunk:
        chunk = super()._build_chunk(rows, batch, history)
        return replace(chunk, raw_values=history, bands=None, is_baseline=None, min_p_values=None)


@compiled
def classify_changes(
    signals: Array, ends: Array, channels: Array, length: int, repeat_limits: Array
) -> Array:
    """Return an index into `DESCRIPTIONS` for each flagged row.

    Args:
        signals: The S×N×C history, whose first rows are the standardized value, the seasonal mean,
            the residual, the innovation and the repeat count.
        ends: The index of each flagged row in the history.
        channels: The channel to classify for each flagged row.
        length: The number of rows to consider, up to and including the flagged row.
        repeat_limits: For each channel, the number of repeats beyond which it is flat.
    """
    changes = np.empty(len(ends), np.int64)
    for index in range(len(ends)):
        window = signals[:, ends[index] + 1 - length : ends[index] + 1, channels[index]]
        changes[index] = _classify_window(window, repeat_limits[channels[index]])
    return changes


@compiled
def _classify_window(window: Array, repeat_limit: float) -> int:
    """Find the strongest recent segment of large errors, of small errors or of repeats."""
    if window[4, -1] > repeat_limit:
        return FLAT_LINE
    start = best_start = 0
    best_stop = window.shape[1]
    total = quiet_total = best = best_quiet = best_flat = 0.0
    for row in range(window.shape[1]):
        residual, innovation, repeat_count = window[2, row], window[3, row], window[4, row]
        best, best_quiet = AGE_DISCOUNT * best, AGE_DISCOUNT * best_quiet
        best_flat *= AGE_DISCOUNT
        if repeat_count > repeat_limit:
            best_flat = MAX_ROW_EVIDENCE * repeat_count
        if np.isnan(residual):
            continue
        energy = 1.0 if np.isnan(innovation) else innovation**2
        if total <= 0:
            start, total = row, 0.0
        evidence = min(max(residual**2, energy), MAX_ROW_EVIDENCE) - EVIDENCE_THRESHOLD
        total += evidence
        if evidence > 0 and total > best:
            best, best_start, best_stop = total, start, row + 1
        quiet_total = max(quiet_total + 1 - 4 * energy, 0)
        best_quiet = max(best_quiet, quiet_total)
    if best_flat > max(best, best_quiet):
        return FLAT_LINE
    if best_quiet > best:
        return VARIANCE_DECREASE
    return classify_segment(window[1:, best_start:best_stop])
