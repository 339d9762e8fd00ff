"""A ratio to a reference R cancels entropy: E_Q[log p − log r] = KL(Q‖R) − KL(Q‖P)."""

import math
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from oddbits.information.intervals import (
    Estimate,
    UpperBound,
    cross_entropy,
    estimate_mean,
    validate_log_likelihoods,
)
from oddbits.numerics.ranking import auroc

Condition = Literal["holds", "fails", "undetermined"]


@dataclass(frozen=True)
class RatioIdentity:
    """The mean of log p − log r on each set. The ratio works if it is lower on `other`."""

    normal: Estimate
    """KL(P‖R), minus the model's own divergence from the inliers."""
    other: Estimate
    """KL(Q‖R) − KL(Q‖P)."""
    auroc: float
    """The AUROC of log r − log p. Cancellation on average does not guarantee detection."""
    condition: Condition
    """Whether KL(Q‖R) ≤ KL(P‖R), so that the reference fits the other data at least as well."""


def ratio_identity(
    normal: tuple[ArrayLike, ArrayLike],
    other: tuple[ArrayLike, ArrayLike],
    entropy: Estimate | UpperBound | float | None = None,
    *,
    discrete: bool = False,
    per: tuple[ArrayLike, ArrayLike] = (1.0, 1.0),
    groups: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    level: float = 0.95,
) -> RatioIdentity:
    """Estimate both sides of the identity, and test the condition on the reference.

    Caterini and Loaiza-Ganem (2021) expect the ratio to track KL(Q‖P) if the model fits the inliers
    and KL(Q‖R) ≤ KL(P‖R). The condition is sufficient, not necessary. The result `fails` assumes
    that the model fits well, and `holds` does not.

    Args:
        normal: (log p, log r) of held-out inliers.
        other: (log p, log r) of the other samples.
        entropy: What is known about the entropy of the other data. An upper bound alone can show
            only that the condition fails.
        discrete: Whether the data is discrete, so that its entropy is not negative.
        per: For each set, as for `cross_entropy`.
        groups: For each set, as for `cross_entropy`.
        level: The confidence level.

    >>> normal, other = ([-2, -2], [-5, -5]), ([-4, -4], [-3, -3])
    >>> ratio_identity(normal, other).condition, ratio_identity(normal, other, 1.0).condition
    ('undetermined', 'holds')
    """
    means, scores = [], []
    for (log_p, log_r), sizes, labels in zip((normal, other), per, groups, strict=True):
        reference = validate_log_likelihoods(log_r, finite=True)
        log_ratio = validate_log_likelihoods(log_p, len(reference)) - reference
        means.append(estimate_mean(log_ratio, sizes, labels, level))
        scores.append(-log_ratio / sizes)
    length = cross_entropy(other[1], per=per[1], groups=groups[1], level=level)
    min_entropy, max_entropy = _get_entropy_range(entropy, 0.0 if discrete else -math.inf)
    condition: Condition = "undetermined"
    if length.high - min_entropy <= means[0].low:
        condition = "holds"
    elif length.low - max_entropy > means[0].high:
        condition = "fails"
    return RatioIdentity(means[0], means[1], auroc(*scores), condition)


def _get_entropy_range(
    entropy: Estimate | UpperBound | float | None, floor: float
) -> tuple[float, float]:
    match entropy:
        case None:
            return floor, math.inf
        case UpperBound():
            return floor, entropy.high
        case Estimate():
            return max(floor, entropy.low), entropy.high
    return entropy, entropy
