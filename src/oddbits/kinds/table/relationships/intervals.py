"""Fitting of the intervals of a relationship, and measurement of its power."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.table.relationships.relationship import Relationship
from oddbits.kinds.table.relationships.sampling import draw_indices

MIN_ROW_COUNT = 20
MAX_EVALUATED_ROW_COUNT = 2_000
MIN_KEY_COUNTS = (1, 4, 16)
"""The candidates for the number of training rows from which a lookup applies to a key."""
MAX_SMALL_KEY_COUNT = 3
"""A key with more rows than this loses its isolated residuals, which are strays."""
MARGIN_QUANTILE = 0.95
MAX_PERPLEXITY = 3.5
"""The limit on the effective number of intervals of a key."""
MAX_VIOLATION_RATE = 0.05
MIN_VIOLATION_RATIO = 5
"""Permuting the target must multiply the number of violations, plus one, by at least this."""
MIN_PERMUTED_VIOLATION_COUNT = 10
FLAGGED_SURPRISAL = 6.5
"""A violation with this surprisal, in nats, flags a row at about the default `alpha`."""
FLOAT32_TOLERANCE = 2e-7


class Candidate(NamedTuple):
    power: float
    """Approximately the recall on rows whose target is taken from another row."""
    relationship: Relationship


def fit_intervals(relationship: Relationship, rows: Array, resolution: float) -> Candidate:
    """Fit the intervals of `relationship`, with the residual and the keys that give most power.

    Args:
        relationship: Has the target, and the keys or predictors.
        rows: N×D training rows.
        resolution: The step in which the target is recorded.
    """
    best = Candidate(0.0, relationship)
    magnitudes = np.abs(rows[:, relationship.target])
    if len(magnitudes := magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]) == 0:
        return best
    median, high = np.quantile(magnitudes, [0.5, 0.95], method="lower")
    min_margin = max(resolution / 2, FLOAT32_TOLERANCE * high)
    for is_relative in (False, True):
        relationship = replace(relationship, is_relative=is_relative)
        keys, residuals = relationship.compute_keys(rows), relationship.compute_residuals(rows)
        order = np.flatnonzero(np.isfinite(keys + residuals))
        order = order[np.lexsort([residuals[order], keys[order]])]
        key_counts = _count_runs(np.diff(keys[order]) != 0)
        key_counts = key_counts.repeat(key_counts)
        previous_count = math.inf
        for min_count in MIN_KEY_COUNTS:
            if not MIN_ROW_COUNT <= (is_used := key_counts >= min_count).sum() < previous_count:
                continue
            used, previous_count = order[is_used], int(is_used.sum())
            fitted = _cluster_residuals(
                replace(relationship, margin=min_margin / (median if is_relative else 1)),
                rows[used],
                keys[used],
                residuals[used],
                key_counts[is_used],
            )
            if fitted is None:
                break
            power = measure_power(fitted, rows[order[key_counts > 1]]) * np.mean(key_counts > 1)
            if power > best.power + 0.01:
                best = Candidate(power, fitted)
            if not len(fitted.training_distances):
                break
        if relationship.is_categorical or best.power > 0.98:
            break
    return best


def measure_power(relationship: Relationship, rows: Array) -> float:
    """Return `Candidate.power`, or 0 if `relationship` holds about as well by chance."""
    permuted, target = rows[draw_indices(len(rows), MAX_EVALUATED_ROW_COUNT)], relationship.target
    is_changed = (targets := np.roll(permuted[:, target], 1)) != permuted[:, target]
    permuted[:, target] = targets
    surprisals = relationship.compute_surprisals(permuted[is_changed])
    rate = (len(relationship.training_distances) + 1) / relationship.row_count
    min_count = max(MIN_VIOLATION_RATIO * rate * len(permuted), MIN_PERMUTED_VIOLATION_COUNT)
    if np.count_nonzero(surprisals) < min_count:
        return 0.0
    return float(np.minimum(surprisals / FLAGGED_SURPRISAL, 1).mean())


def record_violations(relationship: Relationship, rows: Array, row_count: int) -> Relationship:
    """Return a copy with the violations among `rows`, of which `row_count` could have one."""
    distances = relationship.compute_distances(rows)
    return replace(
        relationship, training_distances=np.sort(distances[distances > 0]), row_count=row_count
    )


def _cluster_residuals(
    relationship: Relationship, rows: Array, keys: Array, residuals: Array, key_counts: Array
) -> Relationship | None:
    """Join each key's residuals into intervals. Return None if those are not few and complete.

    The arrays have one entry for each row, sorted by key and residual. `key_counts` is the number
    of rows with the same key. `relationship.margin` is the smallest margin.
    """
    if (row_count := int(np.count_nonzero(key_counts > 1))) < MIN_ROW_COUNT:
        return None
    gaps = np.where(np.diff(keys) == 0, np.diff(residuals), np.inf)
    margin, width = 0.25, 0.0
    if not relationship.is_categorical:
        nearest_gaps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))[key_counts > 1]
        margin = max(relationship.margin, 2 * np.quantile(nearest_gaps, MARGIN_QUANTILE))
        sizes = _count_runs(gaps > 2.001 * margin)
        stops = sizes.cumsum()
        width = np.median((residuals[stops - 1] - residuals[stops - sizes]).repeat(sizes))
        margin = max(margin, width / 8)
    sizes = _count_runs(gaps > 2.001 * margin)
    stops = sizes.cumsum()
    starts = stops - sizes
    if np.log(key_counts[starts] / sizes) @ sizes > math.log(MAX_PERPLEXITY) * row_count:
        return None
    intervals = np.column_stack([keys[starts], residuals[starts], residuals[stops - 1]])
    by_size = np.lexsort([-sizes, keys[starts]])
    is_largest = np.zeros(len(sizes), bool)
    is_largest[by_size[np.unique(keys[starts], return_index=True)[1]]] = True
    # Leaving out one row removes an interval of one or two rows, so those count as violations.
    fitted = replace(
        relationship,
        intervals=intervals[is_largest | (sizes > 2)],
        margin=float(margin),
        scale=float(margin + width / 4),
    )
    fitted = record_violations(fitted, rows, row_count)
    if len(fitted.training_distances) > 1 + MAX_VIOLATION_RATE * row_count:
        return None
    is_kept = is_largest | (sizes > 1) | (key_counts[starts] <= MAX_SMALL_KEY_COUNT)
    return replace(fitted, intervals=intervals[is_kept])


def _count_runs(is_boundary: Array) -> Array:
    """Return the lengths of the runs in N values, given the N − 1 boundaries between them."""
    return np.diff(np.flatnonzero(np.concatenate([[True], is_boundary, [True]])))
