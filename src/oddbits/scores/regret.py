"""Likelihood regret."""

from oddbits.core.errors import get_choice
from oddbits.core.score import Choice, Score, method
from oddbits.scores.likelihood import Statistic

VARIANTS = {"posterior": "regret", "encoder": "encoder_regret"}


@method("regret")
def regret(choice: Choice, variant: str = "posterior") -> Score:
    """The gain in a VAE's bound when its posterior is optimised for the one sample.

    S = L_K(x; adapted q) − L_K(x; trained q), in nats, with the decoder frozen and the same draws
    in both terms (Xiao, Yan and Amit, 2020). The `posterior` variant adapts the mean and variance;
    `encoder` adapts a copy of the whole encoder, and is slower. It misses outliers that the encoder
    already fits well, and vanishes as K grows.
    """
    return Statistic(f"{choice.model}.{get_choice(variant, VARIANTS, 'variant')}")
