"""Estimates and bounds, as distinct types so that one cannot be mistaken for the other."""

__lazy_modules__ = ["scipy.special"]

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.numerics.ranking import get_tail_probability


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its confidence interval."""

    value: float
    low: float
    high: float

    def widen(self, margin: float) -> Estimate:
        return Estimate(self.value, self.low - margin, self.high + margin)

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class UpperBound:
    """The true value is at most `at_most`, with unknown slack. `high` adds sampling error."""

    at_most: float
    high: float

    def __str__(self) -> str:
        return f"at most {self.at_most:.4g} ({self.high:.4g} allowing for sampling error)"


@dataclass(frozen=True)
class LowerBound:
    """The true value is at least `at_least`, with unknown slack. `low` adds sampling error."""

    at_least: float
    low: float

    def __str__(self) -> str:
        return f"at least {self.at_least:.4g} ({self.low:.4g} allowing for sampling error)"


def cross_entropy(
    log_p: ArrayLike, *, per: ArrayLike = 1.0, groups: ArrayLike | None = None, level: float = 0.95
) -> Estimate:
    """Estimate −E_Q[log p] = H[Q] + KL(Q‖P).

    Args:
        log_p: The log-likelihoods of N samples from Q, in nats.
        per: One divisor, or N. Dimension counts give nats per dimension; multiplied by log 2, they
            give bits per dimension.
        groups: N labels. Samples with equal labels, such as duplicates, count as one draw in the
            interval.
        level: The confidence level.

    >>> print(cross_entropy([-2, -4, -6, -8], per=2))
    2.5 (0.4457 to 4.554)
    """
    return estimate_mean(-validate_log_likelihoods(log_p), per, groups, level)


def estimate_mean(
    values: Array, per: ArrayLike = 1.0, groups: ArrayLike | None = None, level: float = 0.95
) -> Estimate:
    """Return Σ values / Σ per, with Student's interval over the groups (the delta method)."""
    tail = get_tail_probability(level)
    sizes = np.asarray(per, np.float64)
    labels = np.arange(len(values)) if groups is None else np.asarray(groups)
    if sizes.shape not in ((), values.shape) or labels.shape != values.shape:
        raise OddbitsError(f"`per` and `groups` need an entry for each of {len(values):,} samples")
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise OddbitsError("`per` must be positive and finite")
    weights = np.broadcast_to(sizes, values.shape)
    total = weights.sum()
    value = float((values / total).sum())
    if math.isinf(value):
        return Estimate(value, value, value)
    group = np.unique(labels, return_inverse=True)[1]
    residuals = np.bincount(group, values / total - value * (weights / total))
    count = len(residuals)
    if count < 2:
        return Estimate(value, -math.inf, math.inf)
    # hypot does not overflow where a sum of squares would.
    error = float(np.hypot.reduce(residuals)) * math.sqrt(count / (count - 1))
    return Estimate(value, value, value).widen(-float(stdtrit(count - 1, tail)) * error)


def validate_log_likelihoods(
    values: ArrayLike, count: int | None = None, *, finite: bool = False
) -> Array:
    """Return a 1-D float array of `count` values. −∞ is allowed unless `finite` is set."""
    array = convert_to_floats(values, "log-likelihoods")
    if array.ndim != 1 or not len(array):
        raise OddbitsError(
            f"give one log-likelihood for each sample, not an array shaped {array.shape}"
        )
    if count not in (None, len(array)):
        raise OddbitsError(f"there are {count:,} samples but {len(array):,} log-likelihoods")
    if not (array < np.inf).all():
        raise OddbitsError("the log-likelihoods contain NaN or +inf")
    if finite and np.isinf(array).any():
        raise OddbitsError("the log-likelihoods contain -inf, so the result is undefined")
    return array


def convert_to_floats(values: ArrayLike, description: str) -> Array:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise OddbitsError(f"{description} must be an array of numbers") from error
