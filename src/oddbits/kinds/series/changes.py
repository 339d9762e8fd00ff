"""Classification of the change that led to a flag. It imports Numba."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled

DESCRIPTIONS = (
    "spike up",
    "spike down",
    "level shift up",
    "level shift down",
    "variance increase",
    "variance decrease",
    "flat line",
    "broken pattern",
)
SPIKE, LEVEL_SHIFT = 0, 2
"""Indices into `DESCRIPTIONS`. The downward change follows each."""
VARIANCE_INCREASE, VARIANCE_DECREASE, FLAT_LINE, BROKEN_PATTERN = range(4, 8)
MAX_SPIKE_LENGTH = 3
MAX_ROW_EVIDENCE = 30.0
EVIDENCE_THRESHOLD = 2.5
"""A row extends a segment if its squared residual or innovation exceeds this."""
AGE_DISCOUNT = 0.985


@compiled
def classify_changes(
    signals: Array, ends: Array, channels: Array, length: int, repeat_limits: Array
) -> Array:
    """Return an index into `DESCRIPTIONS` for each flagged row.

    Args:
        signals: The S×N×C history, whose first rows are the standardised value, the seasonal mean,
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
    return _classify_segment(window[:, best_start:best_stop])


@compiled
def _classify_segment(segment: Array) -> int:
    """Compare the mean, the spread and the roughness of the residuals with those of training."""
    count = total = squares = peak = seasonal_total = seasonal_squares = products = 0.0
    energy = 0.0
    for row in range(segment.shape[1]):
        seasonal, residual, innovation = segment[1, row], segment[2, row], segment[3, row]
        if not np.isnan(residual):
            count, total, squares = count + 1, total + residual, squares + residual**2
            peak = residual if abs(residual) > abs(peak) else peak
            seasonal_total, seasonal_squares = (
                seasonal_total + seasonal,
                seasonal_squares + seasonal**2,
            )
            products += seasonal * residual
            energy += 1.0 if np.isnan(innovation) or row == 0 else innovation**2
    if count <= MAX_SPIKE_LENGTH or peak**2 > 0.4 * squares or _is_isolated(segment, peak):
        return SPIKE + (peak < 0)
    mean = total / count
    variance = squares / count - mean**2
    seasonal_variance = seasonal_squares / count - (seasonal_total / count) ** 2
    covariance = products / count - mean * seasonal_total / count
    explained = covariance**2 / seasonal_variance if seasonal_variance > 1e-6 else 0.0
    if explained > max(2.0, 0.4 * variance):  # The season has changed its amplitude or phase.
        return BROKEN_PATTERN
    if mean**2 > variance and variance < max(3.0, 0.05 * mean**2, 2 * energy / count):
        return LEVEL_SHIFT + (mean < 0)
    # Scaled noise raises the innovations as much as the residuals. A smooth deviation does not.
    return VARIANCE_INCREASE if 2.5 * energy / count > variance else BROKEN_PATTERN


@compiled
def _is_isolated(segment: Array, peak: float) -> bool:
    """Return whether `peak` is large, and the residuals of the other rows are not."""
    count = squares = 0.0
    for residual in segment[2]:
        if abs(residual) <= 0.7 * abs(peak):
            count, squares = count + 1, squares + residual**2
    is_brief = segment.shape[1] - count <= MAX_SPIKE_LENGTH
    return is_brief and abs(peak) > 4 and squares < min(5.0, peak**2 / 7) * count
