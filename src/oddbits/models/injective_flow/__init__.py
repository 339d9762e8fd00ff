"""The injective flow."""

__lazy_modules__ = ["oddbits.models.injective_flow.network"]

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Likelihood
from oddbits.core.space import Form
from oddbits.models.injective_flow.network import InjectiveFlowNetwork
from oddbits.models.neural import PresetNeuralModel

DEFAULT_LATENT_DIMENSION = 20


@dataclass(eq=False)
class InjectiveFlow(PresetNeuralModel, tag="model.injective-flow"):
    """A flow on a learned manifold, with a likelihood along it and a distance from it.

    For the embedding g, its Jacobian J and the coordinates u of x, log p(x) = log p(u) − ½ log det
    JᵀJ, and `reconstruction` is R = ‖x − g(u)‖². The objectives `exact` and `conjugate-gradient`
    minimise 50·R − log p (Caterini et al., 2021); `two-step` fits g to R, and then p(u) alone
    (Brehmer and Cranmer, 2020). Scoring is always exact. log p ignores distance from the manifold,
    and values for different numbers of `latents` cannot be compared.

    `summary` is log p(x), log p(u), ½ log det JᵀJ and log R.
    """

    name = "injective-flow"
    forms = ("image", "table")
    likelihood_type = Likelihood.MANIFOLD
    option_values: ClassVar = {
        "latents": range(257),
        "objective": ("exact", "conjugate-gradient", "two-step"),
    }

    latents: int = 0
    """The manifold's dimension; 0 means 20, or half of the data's if that is less."""
    objective: str = "exact"

    def gives(self, form: Form) -> Collection[str]:
        names = ("log_prob", "reconstruction", "summary", "gram")
        return (*names, "features") if form == "image" else names

    def build_network(self) -> InjectiveFlowNetwork:
        dimension = math.prod(self.space.shape)
        latents = self.latents or max(1, min(DEFAULT_LATENT_DIMENSION, dimension // 2))
        if latents >= dimension:
            raise OddbitsError(
                f"a manifold needs fewer latents ({latents}) than the data has dimensions "
                f"({dimension}); use the flow model"
            )
        return InjectiveFlowNetwork(self.space, self.preset, latents, self.objective)
