"""Classification of the change that led to a flag. It imports Numba."""

from functools import cache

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


@cache
def describe_change(index: int) -> tuple[str, str]:
    """Return the `change` and the `template` of a finding, given an index into `DESCRIPTIONS`."""
    return DESCRIPTIONS[index].replace(" ", "_"), f"{{column}}: {DESCRIPTIONS[index]}"


@compiled
def classify_segment(segment: Array) -> int:
    """Return an index into `DESCRIPTIONS`, from the mean, spread and roughness of the residuals.

    Args:
        segment: The seasonal mean, the residual and the innovation of N rows, as 3×N.
    """
    count = total = squares = peak = seasonal_total = seasonal_squares = products = 0.0
    energy = 0.0
    for row in range(segment.shape[1]):
        seasonal, residual, innovation = segment[0, row], segment[1, row], segment[2, row]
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
    for residual in segment[1]:
        if abs(residual) <= 0.7 * abs(peak):
            count, squares = count + 1, squares + residual**2
    is_brief = segment.shape[1] - count <= MAX_SPIKE_LENGTH
    return is_brief and abs(peak) > 4 and squares < min(5.0, peak**2 / 7) * count
