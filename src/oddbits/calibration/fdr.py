"""False-discovery control and confidence bounds (Bates, Candès, Lei, Romano and Sesia, 2023)."""

__lazy_modules__ = ["scipy.special"]

import math

import numpy as np
from scipy.special import betainc

from oddbits.calibration.conformal import Calibration
from oddbits.core.space import Array


def compute_fdr_threshold(p_values: Array, counts: Array, fdr: float, bounds: Array) -> float:
    """Return the p-value threshold of the Benjamini–Hochberg procedure, or 0 if it selects nothing.

    It selects the r smallest of m p-values, for the largest r with p₍ᵣ₎ ≤ r·fdr/m. P-values that
    share a calibration set are positively dependent, which the procedure allows.

    Args:
        p_values: The distinct p-values, in ascending order.
        counts: The number of samples with each p-value.
        fdr: The target false-discovery rate.
        bounds: The value that replaces each p-value in the comparison.

    >>> p_values = np.array([0.01, 0.02, 0.5])
    >>> compute_fdr_threshold(p_values, np.array([1, 3, 6]), 0.05, p_values)
    0.02
    """
    selected = bounds * counts.sum() <= fdr * counts.cumsum() * (1 + 1e-12)
    return float(p_values[selected].max(initial=0))


def compute_confident_threshold(calibration: Calibration, alpha: float, confidence: float) -> float:
    """Return the largest p-value threshold whose false-alarm rate is ≤ `alpha` with `confidence`.

    The rate above the l-th largest of n scores is distributed as Beta(l, n + 1 − l). The result is
    0 if no threshold qualifies. It also holds in each segment that is large enough to have one.

    >>> calibration = Calibration.from_scores(np.arange(999.0), np.ones(999), "held-out")
    >>> compute_confident_threshold(calibration, 0.01, 0.95)
    0.005
    """
    failure_probability = _get_failure_probability(calibration, confidence) * (1 + 1e-9)

    def compute_threshold(size: int) -> float:
        ranks = np.arange(1, size + 1)
        is_valid = betainc(size + 1 - ranks, ranks, 1 - alpha) <= failure_probability
        return int(np.count_nonzero(is_valid)) / (size + 1)

    thresholds = [compute_threshold(len(stratum)) for stratum in calibration.strata]
    thresholds += filter(None, map(compute_threshold, calibration.get_segment_sizes()))
    # The threshold must be attainable in the smallest stratum.
    return float(min(thresholds) and max(min(thresholds), calibration.min_alpha))


def compute_min_confident_alpha(calibration: Calibration, confidence: float) -> float:
    """Return the smallest false-alarm rate that can be guaranteed with `confidence`."""
    failure_probability = _get_failure_probability(calibration, confidence)
    return 1 - failure_probability ** (1 / calibration.min_stratum_size)


def count_required_samples(calibration: Calibration, alpha: float, confidence: float) -> int:
    """Return the stratum size that is needed to guarantee `alpha` with `confidence`."""
    failure_probability = _get_failure_probability(calibration, confidence)
    return math.ceil(math.log(failure_probability) / math.log1p(-alpha))


def compute_p_value_bounds(calibration: Calibration, p_values: Array, confidence: float) -> Array:
    """Return Simes's upper bounds on the true tail probabilities, simultaneous with `confidence`.

    bᵢ = 1 − [δ·Πⱼ (n + 1 − i − j) / (n − j)]^(1/k), over j below k = ⌊n/2⌋, for p = i / (n + 1).

    >>> calibration = Calibration.from_scores(np.arange(20.0), np.ones(20), "held-out")
    >>> compute_p_value_bounds(calibration, np.array([1, 2, 11, 12]) / 21, 0.9).round(4)
    array([0.2057, 0.2589, 0.7638, 1.    ])
    """
    log_failure_probability = math.log(_get_failure_probability(calibration, confidence))
    bounds = []
    for size in map(len, calibration.strata):
        half_size = max(size // 2, 1)
        log_factors = np.log1p(-half_size / (size - np.arange(size - half_size)))
        band = -np.expm1((log_failure_probability + np.cumsum([0, *log_factors])) / half_size)
        ranks = np.searchsorted(np.arange(1, size + 2) / (size + 1), p_values, side="right")
        bounds.append(np.array([0, *band, 1])[ranks.clip(max=len(band) + 1)])
    return np.max(bounds, 0)


def _get_failure_probability(calibration: Calibration, confidence: float) -> float:
    """Divide 1 − `confidence` equally between the strata."""
    return (1 - confidence) / len(calibration.strata)
