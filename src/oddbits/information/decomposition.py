"""Average log-likelihood = −KL(Q‖P) − H[Q] (Caterini and Loaiza-Ganem, 2021).

Only the first term measures how far the distribution Q is from the model P. The second measures its
complexity. Their sum is observed directly; separating them needs an estimate or a bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.information.estimators import Estimator, estimate_density
from oddbits.information.intervals import (
    Estimate,
    LowerBound,
    UpperBound,
    cross_entropy,
    estimate_mean,
    validate_log_likelihoods,
)
from oddbits.numerics.ranking import get_tail_probability


@dataclass(frozen=True)
class Decomposition:
    """Estimates of `cross_entropy` = `entropy` + `kl`. Sampling error can make `kl` negative."""

    cross_entropy: Estimate
    entropy: Estimate
    kl: Estimate

    def __str__(self) -> str:
        return f"cross-entropy {self.cross_entropy} = entropy {self.entropy} + KL {self.kl}"


@dataclass(frozen=True)
class BoundedTerms:
    """`cross_entropy` = entropy + KL, with the entropy bounded from above and KL from below."""

    cross_entropy: Estimate
    entropy: UpperBound
    kl: LowerBound

    def __str__(self) -> str:
        return f"cross-entropy {self.cross_entropy}: entropy {self.entropy}, KL {self.kl}"


def decompose(
    x: ArrayLike, log_p: ArrayLike, method: Estimator = "knn", *, k: int = 4, level: float = 0.95
) -> Decomposition:
    """Decompose the mean of −log p(x) into entropy and KL divergence, in nats.

    The identity does not hold for a density on a manifold.

    Args:
        x: N×D points.
        log_p: N normalised log-densities in the units of `x`, or log-probabilities for `miller-
            madow`.
        method: The estimator, as for `entropy`.
        k: The neighbour rank of the estimator.
        level: The confidence level of the intervals.

    >>> x = np.random.default_rng(0).normal(0, 0.5, 20_000)
    >>> terms = decompose(x, -(x**2 + np.log(2 * np.pi)) / 2)
    >>> round(terms.entropy.value, 1), round(terms.kl.value, 1)
    (0.7, 0.3)
    """
    density = estimate_density(x, method, k)
    model_log_likelihoods = validate_log_likelihoods(log_p, np.shape(x)[0])[density.rows]
    return Decomposition(
        cross_entropy(model_log_likelihoods, level=level),
        density.estimate_mean(-density.log_q, level),
        density.estimate_mean(density.log_q - model_log_likelihoods, level),
    )


def entropy_upper_bound(
    *log_qs: ArrayLike, per: ArrayLike = 1.0, groups: ArrayLike | None = None, level: float = 0.95
) -> UpperBound:
    """Bound the entropy in any dimension: H[Q] ≤ −E_Q[log q] for any normalised q.

    The slack of Gibbs' inequality is KL(Q‖q), which is unknown.

    Args:
        *log_qs: For each model q, the log-likelihoods of the same N held-out samples, of which it
            saw no duplicate. A lower bound such as an ELBO is also valid. The best model is used.
        per: A divisor for each sample, as for `cross_entropy`.
        groups: Labels of dependent samples, as for `cross_entropy`.
        level: The confidence level.
    """
    best, adjusted_level = _select_best_model(log_qs, level)
    length = cross_entropy(best, per=per, groups=groups, level=adjusted_level)
    return UpperBound(length.value, length.high)


def bound_terms(
    log_p: ArrayLike,
    *log_qs: ArrayLike,
    per: ArrayLike = 1.0,
    groups: ArrayLike | None = None,
    level: float = 0.95,
) -> BoundedTerms:
    """Bound both terms in any dimension: H[Q] ≤ −E[log q], so KL(Q‖P) ≥ E[log q − log p].

    The shortest code is used, including that of P, so the KL bound is never negative.

    Args:
        log_p: N exact log-likelihoods under P. A lower bound would overstate KL.
        *log_qs: Log-likelihoods of the same samples, as for `entropy_upper_bound`.
        per: A divisor for each sample, as for `cross_entropy`.
        groups: Labels of dependent samples, as for `cross_entropy`.
        level: The confidence level.

    >>> terms = bound_terms([-3.0, -3.1, -2.9], [-1.0, -1.1, -0.9])
    >>> print(terms.kl)
    at least 2 (2 allowing for sampling error)
    """
    model = validate_log_likelihoods(log_p)
    total = cross_entropy(model, per=per, groups=groups, level=level)
    entropy = entropy_upper_bound(model, *log_qs, per=per, groups=groups, level=level)
    best, adjusted_level = _select_best_model([model, *log_qs], level)
    if best is model:
        return BoundedTerms(total, entropy, LowerBound(0.0, 0.0))
    gains = best - model
    gain = estimate_mean(gains, per, groups, adjusted_level)
    # A few large gains widen the interval. Clipping lowers the mean, so it is still a bound.
    capped = estimate_mean(
        gains.clip(max=np.quantile(gains, 0.9, method="lower")), per, groups, adjusted_level
    )
    kl = LowerBound(max(gain.value, 0.0), max(gain.low, capped.low, 0.0))
    return BoundedTerms(total, entropy, kl)


def _select_best_model(log_qs: Sequence[ArrayLike], level: float) -> tuple[Array, float]:
    """Return the most likely model, and a confidence level corrected for that selection."""
    if not log_qs:
        raise OddbitsError("give the log-likelihoods of at least one model")
    count = len(validate_log_likelihoods(log_qs[0]))
    best = max((validate_log_likelihoods(log_q, count) for log_q in log_qs), key=np.mean)
    return best, 1 - 2 * get_tail_probability(level) / len(log_qs)
