"""Mining and checking of session invariants.

A rule that v of n applicable sessions violate, out of N in all, has the surprisal
−log((v + εN) / n). It depends only on fractions, so the scores of fits on different sample counts
are comparable. A rule with a higher violation rate than the limit is dropped, so that every
common variant of a session scores 0. A rule on order must have no violation at all, because
concurrent events have many valid orders, each of which is rare.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.session.encoding import BOUNDARY, CUT, UNKNOWN_EVENT, PackedSessions, Violation

MAX_VIOLATION_RATE = 0.005
MIN_VIOLATION_RATE = 0.0005
"""ε."""
MIN_SUPPORT_COUNT = 20
"""The number of sessions that a rule on two events must apply to."""
MAX_PAIRED_SYMBOL_COUNT = 128
"""Rules on two events cover only this many of the most frequent ones."""
ABSENT = np.iinfo(np.int32).max

type Violations = tuple[int, Array, Array, Array | int, Array | int, Array]
"""A type, and for each violation the session index, two symbols, the bound and the surprisal."""


@dataclass(eq=False)
class SessionRules(Stored, tag="session-rules"):
    """Rules on V symbols, and on pairs of the first P. A surprisal of 0 disables a rule."""

    count_bounds: Array
    """2×V: the lowest and the highest typical count of an event that is present."""
    count_surprisals: Array
    """4×V: for an event that is present, absent, below its bounds, and above them."""
    pair_surprisals: Array
    """3×P×P: for a being more frequent than b, a without b, and the first a before the first b."""
    transition_counts: Array
    """V×V: how often b directly follows a."""
    session_count: int

    @classmethod
    def fit(cls, sessions: PackedSessions, symbol_count: int) -> Self:
        counts, first_indices = _count_events(sessions, symbol_count)
        total, is_present = len(counts), counts > 0
        support, bounds = is_present.sum(0), np.zeros((2, symbol_count), np.int64)
        for symbol in np.flatnonzero(support):
            values = np.sort(counts[is_present[:, symbol], symbol])
            trimmed_count = int(MAX_VIOLATION_RATE * len(values))
            low, high = int(values[trimmed_count]), int(values[-1 - trimmed_count])
            bounds[:, symbol] = low - (high - low) // 2, high + (high - low) // 2
        low_counts = (is_present & (counts < bounds[0])).sum(0)
        count_surprisals = np.array(
            [
                _compute_surprisals(support, total, total),
                _compute_surprisals(total - support, total, total),
                _compute_surprisals(low_counts, support, total),
                _compute_surprisals((counts > bounds[1]).sum(0), support, total),
            ]
        )
        count_surprisals[:, :UNKNOWN_EVENT] = 0
        count_surprisals[2:, count_surprisals[0] > 0] = 0
        _, previous, following = sessions.get_transitions()
        transition_counts = np.zeros((symbol_count, symbol_count), np.int32)
        np.add.at(transition_counts, (previous, following), 1)
        pair_surprisals = _fit_pairs(counts[:, : first_indices.shape[1]], first_indices)
        return cls(bounds, count_surprisals, pair_surprisals, transition_counts, total)

    def find_violations(self, sessions: PackedSessions) -> tuple[Array, Array]:
        """Return the N surprisals, and the N×4 violations of the most specific type."""
        count = len(sessions.offsets) - 1
        totals, maxima, reported = np.zeros(count), np.zeros(count), np.zeros((count, 4))
        for type_, rows, *columns, surprisals in self._iterate_violations(sessions):
            totals += np.bincount(rows, np.exp(surprisals) * (surprisals > 0), count)
            is_reportable = np.isin(reported[rows, 0], (Violation.NONE, type_))
            indices = np.flatnonzero(is_reportable & (surprisals > maxima[rows]))
            indices = indices[np.lexsort((-surprisals[indices], rows[indices]))]
            indices = indices[np.unique(rows[indices], return_index=True)[1]]
            maxima[rows[indices]] = surprisals[indices]
            reported[rows[indices]] = np.column_stack(np.broadcast_arrays(type_, *columns))[indices]
        return np.log1p(totals), reported

    def _iterate_violations(self, sessions: PackedSessions) -> Iterator[Violations]:
        """A session that is cut off is not checked for the events that it may have lost."""
        counts, first_indices = _count_events(sessions, len(self.transition_counts))
        has_start = sessions.symbols[sessions.offsets[:-1], None] != CUT
        is_complete = has_start & (sessions.symbols[sessions.offsets[1:] - 1, None] != CUT)
        (low, high), (rare, absent, too_few, too_many) = self.count_bounds, self.count_surprisals
        rows, symbols = np.nonzero((counts > 0) & (rare > 0))
        yield Violation.RARE, rows, symbols, 0, 0, rare[symbols] + np.log(counts[rows, symbols])
        rows, symbols = np.nonzero((counts > high) & (too_many > 0))
        excesses = np.log(counts[rows, symbols] / high[symbols])
        yield Violation.TOO_MANY, rows, symbols, 0, high[symbols], too_many[symbols] + excesses
        is_low = np.where(counts > 0, counts < low, absent > 0)
        rows, symbols = np.nonzero(is_low & is_complete)
        surprisals = np.where(counts[rows, symbols], too_few[symbols], absent[symbols])
        yield Violation.TOO_FEW, rows, symbols, 0, low[symbols], surprisals
        counts = counts[:, : first_indices.shape[1]]
        pair_types = Violation.UNEQUAL, Violation.IMPLIED, Violation.PRECEDENCE
        for type_, pair_surprisals in zip(pair_types, self.pair_surprisals, strict=True):
            left, right = np.nonzero(pair_surprisals)
            for start in range(0, len(left), 1024):
                a, b = left[start : start + 1024], right[start : start + 1024]
                if type_ == Violation.UNEQUAL:
                    is_violated = is_complete & (counts[:, a] > counts[:, b])
                elif type_ == Violation.IMPLIED:
                    is_violated = is_complete & (counts[:, a] > 0) & (counts[:, b] == 0)
                else:
                    is_ordered = first_indices[:, a] < first_indices[:, b]
                    is_violated = has_start & is_ordered & (counts[:, b] > 0)
                rows, pairs = np.nonzero(is_violated)
                yield type_, rows, a[pairs], b[pairs], 0, pair_surprisals[a[pairs], b[pairs]]
        yield self._find_transitions(sessions)

    def _find_transitions(self, sessions: PackedSessions) -> Violations:
        """Find the pairs of frequent events that never followed each other in training."""
        transitions = np.unique(np.column_stack(sessions.get_transitions()), axis=0)
        rows, previous, following = transitions.T
        totals = self.transition_counts.sum(1).clip(max=self.session_count)
        is_frequent = (self.count_surprisals[0] == 0) & (totals >= MIN_SUPPORT_COUNT)
        is_frequent[BOUNDARY] = True
        support = np.minimum(totals[previous], totals[following])
        surprisals = _compute_surprisals(
            self.transition_counts[previous, following],
            support,
            self.session_count,
            max_rate=0,
        )
        surprisals *= is_frequent[previous] & is_frequent[following]
        return Violation.TRANSITION, rows, previous, following, 0, surprisals


def _count_events(sessions: PackedSessions, symbol_count: int) -> tuple[Array, Array]:
    """Return the N×V event counts, and the N×P indices of each event's first occurrence."""
    counts = np.zeros((len(sessions.offsets) - 1, symbol_count), np.int16)
    np.add.at(counts, (sessions.rows, sessions.symbols), np.int16(1))
    counts[:, :UNKNOWN_EVENT] = 0
    first_indices = np.full(counts[:, :MAX_PAIRED_SYMBOL_COUNT].shape, ABSENT, np.int32)
    indices = np.flatnonzero(sessions.symbols < MAX_PAIRED_SYMBOL_COUNT).astype(np.int32)
    np.minimum.at(first_indices, (sessions.rows[indices], sessions.symbols[indices]), indices)
    return counts, first_indices


def _fit_pairs(counts: Array, first_indices: Array) -> Array:
    total, symbol_count = counts.shape
    surprisals = np.zeros((3, symbol_count, symbol_count))
    min_support = max(MIN_SUPPORT_COUNT, MAX_VIOLATION_RATE * total)
    is_frequent = (counts > 0).sum(0) >= min_support
    for symbol in np.flatnonzero(is_frequent):
        rows = counts[:, symbol] > 0
        others, indices, support = counts[rows], first_indices[rows], int(rows.sum())
        is_present, own = others > 0, others[:, [symbol]]
        joint_support = is_present.sum(0)
        is_before = is_present & (indices[:, [symbol]] < indices)
        surprisals[:, symbol] = (
            # Counts that never vary are equal by their bounds alone.
            _compute_surprisals((own != others).sum(0), support, total) * (np.ptp(own) > 0),
            _compute_surprisals(support - joint_support, support, total),
            _compute_surprisals(is_before.sum(0), joint_support, total, max_rate=0)
            * (joint_support >= min_support),
        )
    return surprisals * is_frequent * (1 - np.eye(symbol_count))


def _compute_surprisals(
    violation_counts: Array, support: Array | int, total: int, max_rate: float = MAX_VIOLATION_RATE
) -> Array:
    rates = (violation_counts + MIN_VIOLATION_RATE * total) / np.maximum(support, 1)
    return np.where(violation_counts <= max_rate * support, -np.log(rates), 0.0).clip(min=0)
