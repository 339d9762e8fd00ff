"""The discretised logistic mixture over 8-bit values (Salimans et al., 2017)."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The CPU kernel of the local model reads the constants without torch.
    from torch import Tensor

LOG_SCALE_RANGE = (-3.0, 6.0)
UNIFORM_WEIGHT = 1e-3
"""The weight of a uniform component, which keeps float32 probabilities from underflowing."""
EDGE_BIN_WIDTH = 1e5
"""Extends the bins of 0 and 255 to cover the tails."""


class MixtureBins(NamedTuple):
    """Each value's bin under each mixture component, with components on the first axis."""

    lower_cdf: Tensor
    upper_cdf: Tensor
    mass: Tensor
    """The bin's probability times the component's weight."""
    probability: Tensor
    """The value's probability under the whole mixture, with no component axis."""


def evaluate_mixture(
    values: Tensor, logits: Tensor, means: Tensor, log_scales: Tensor
) -> MixtureBins:
    """Evaluate `values` in 0…255. The parameters have an additional first axis of components."""
    # torch's exp2 is about three times as fast as its exp.
    inverse_scales = log_scales.clamp(*LOG_SCALE_RANGE).mul_(-1 / math.log(2)).exp2_()
    lower = (values - 1).clamp_(max=0).mul_(EDGE_BIN_WIDTH).add_(values).sub_(0.5)
    upper = (values - 254).clamp_(min=0).mul_(EDGE_BIN_WIDTH).add_(values).add_(0.5)
    lower_cdf, upper_cdf = ((x - means).mul_(inverse_scales).sigmoid_() for x in (lower, upper))
    mass = (upper_cdf - lower_cdf).mul_(logits.softmax(0))
    probability = mass.sum(0).mul_(1 - UNIFORM_WEIGHT).add_(UNIFORM_WEIGHT / 256)
    return MixtureBins(lower_cdf, upper_cdf, mass, probability)
