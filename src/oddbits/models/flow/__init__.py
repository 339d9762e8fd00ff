"""The normalising flow."""

__lazy_modules__ = ["oddbits.models.flow.network"]

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Likelihood
from oddbits.core.space import Form
from oddbits.models.flow.network import FlowNetwork
from oddbits.models.neural import PresetNeuralModel

MAX_EXACT_DIMENSION = 32 * 32 * 3


@dataclass(eq=False)
class Flow(PresetNeuralModel, tag="model.flow"):
    """A normalising flow: multiscale Glow for images, neural splines for tables.

    log p(x) = log N(f(x); 0, I) + log |det ∂f/∂x|, for x jittered within its resolution (Kingma and
    Dhariwal, 2018; Durkan et al., 2019). Its couplings predict pixels from their neighbours, so it
    favours any smooth image. `mask` and `bottleneck` are the remedies of Kirichenko, Izmailov and
    Wilson (2020).

    `summary` is log p(x) and its two terms, and `scales` is each scale's contribution to log p(x).
    `spectrum` (N×2×K) holds singular values of the map from latents to `coordinates`, and their
    multiplicities.
    """

    name = "flow"
    forms = ("image", "table")
    likelihood_type = Likelihood.EXACT
    option_values: ClassVar = {
        "mask": ("channel", "checkerboard", "horizontal", "cycle"),
        "bottleneck": range(1001),
        "lanczos": range(1001),
    }

    mask: str = "channel"
    bottleneck: int = 0
    """The width of a linear bottleneck on each coupling's input. 0 means no bottleneck."""
    lanczos: int = 12
    """The number of Lanczos steps for `spectrum` above 64 dimensions. 0 means an exact SVD."""

    def gives(self, form: Form) -> Collection[str]:
        names = ("log_prob", "summary", "gram", "spectrum", "coordinates")
        return (*names, "features", "scales") if form == "image" else names

    def build_network(self) -> FlowNetwork:
        if self.space.form != "image" and (self.mask != "channel" or self.bottleneck):
            raise OddbitsError("mask and bottleneck are options for images, not for tables")
        if not self.lanczos and math.prod(self.space.shape) > MAX_EXACT_DIMENSION:
            raise OddbitsError(f"lanczos=0 supports at most {MAX_EXACT_DIMENSION:,} dimensions")
        return FlowNetwork(self.space, self.preset, self.mask, self.bottleneck, self.lanczos)
