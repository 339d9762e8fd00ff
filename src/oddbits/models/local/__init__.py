"""The default model of images."""

__lazy_modules__ = ["oddbits.models.local.kernel", "oddbits.models.local.network"]

from dataclasses import dataclass
from typing import ClassVar

from oddbits.core.model import Likelihood
from oddbits.core.space import Form as Form
from oddbits.models.local.kernel import LocalKernel
from oddbits.models.local.layout import Layout
from oddbits.models.local.network import LocalNetwork
from oddbits.models.neural import CompiledNeuralModel


@dataclass(eq=False)
class Local(CompiledNeuralModel, tag="model.local"):
    """A small autoregressive network that predicts each pixel from its neighbourhood.

    log P(x) = Σᵢ log P(xᵢ | earlier pixels within `radius`, the position i), after Zhang, Zhang and
    McDonagh (2021). It trains in seconds and compresses nearly as well as far larger models, but
    ignores global structure. `features` are the log-likelihood per value, the log of each hidden
    unit's mean activation, and residual moments of each component of the output mixture.
    """

    name = "local"
    forms = ("image",)
    statistic_names = ("log_prob", "terms", "features", "summary", "gram")
    likelihood_type = Likelihood.EXACT
    option_values: ClassVar = {"radius": range(9), "width": range(1, 1025)}

    radius: int = 0
    """In pixels. 0 means 3 for grey images and 2 for colour."""
    width: int = 32
    """The number of units in each hidden layer."""

    def build_network(self) -> LocalNetwork:
        return LocalNetwork(self.space.shape, self.radius, self.width)

    def build_kernel(self) -> LocalKernel:
        return LocalKernel(self._layout, self.weights)

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._layout.weight_shapes

    @property
    def _layout(self) -> Layout:
        return Layout.from_options(self.space.shape, self.radius, self.width)
