"""Estimators of entropy and KL divergence, and of their effect on a likelihood.

The functions take samples, or log-likelihoods from any model. All values are in nats.
"""

from oddbits.information.decomposition import (
    BoundedTerms,
    Decomposition,
    bound_terms,
    decompose,
    entropy_upper_bound,
)
from oddbits.information.estimators import entropy, entropy_interval
from oddbits.information.failure import Failure, failure_bounds
from oddbits.information.intervals import Estimate, LowerBound, UpperBound, cross_entropy
from oddbits.information.neighbours import kl_divergence
from oddbits.information.ratio import RatioIdentity, ratio_identity

__all__ = [
    "BoundedTerms",
    "Decomposition",
    "Estimate",
    "Failure",
    "LowerBound",
    "RatioIdentity",
    "UpperBound",
    "bound_terms",
    "cross_entropy",
    "decompose",
    "entropy",
    "entropy_interval",
    "entropy_upper_bound",
    "failure_bounds",
    "kl_divergence",
    "ratio_identity",
]
