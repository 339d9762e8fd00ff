"""Bounds on how often raw likelihood ranks an outlier above an inlier."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from oddbits.core.space import Array
from oddbits.information.intervals import validate_log_likelihoods
from oddbits.numerics.ranking import auroc


@dataclass(frozen=True)
class Failure:
    """The mean and standard deviation of Z = log p(outlier) − log p(inlier) over all pairs."""

    mu: float
    sigma: float
    observed: float
    """The fraction of pairs with Z > 0, ties counting half: 1 − the AUROC of raw likelihood."""

    @property
    def chebyshev(self) -> float | None:
        """Pr(Z > 0) ≥ 1 − σ²/μ², given μ > 0 (Caterini and Loaiza-Ganem, 2021)."""
        return 1 - min(self.sigma / self.mu, 1.0) ** 2 if self.mu > 0 else None

    @property
    def cantelli(self) -> float | None:
        """Pr(Z > 0) ≥ μ²/(μ² + σ²), given μ > 0. No tighter bound follows from μ and σ alone."""
        return (self.mu / math.hypot(self.mu, self.sigma)) ** 2 if self.mu > 0 else None


def failure_bounds(normal: ArrayLike, other: ArrayLike) -> Failure:
    """Compare one model's log-likelihoods of two sets. The model need not be normalised.

    μ and σ are those of the given pairs, so neither bound can exceed the observed rate.

    Args:
        normal: The log-likelihoods of held-out inliers.
        other: The log-likelihoods of the other samples.

    >>> failure = failure_bounds([-5, -7], [-2, -2])
    >>> failure.mu, failure.chebyshev, failure.observed
    (4.0, 0.9375, 1.0)
    """
    normal, other = (validate_log_likelihoods(side, finite=True) for side in (normal, other))
    (normal_mean, normal_spread), (other_mean, other_spread) = (
        _compute_moments(normal),
        _compute_moments(other),
    )
    sigma = math.hypot(normal_spread, other_spread)
    return Failure(other_mean - normal_mean, sigma, auroc(normal, other))


def _compute_moments(values: Array) -> tuple[float, float]:
    """Return the mean and standard deviation without squaring, which could overflow."""
    mean = float((values / len(values)).sum())
    return mean, float(np.hypot.reduce((values - mean) / math.sqrt(len(values)), initial=0))
