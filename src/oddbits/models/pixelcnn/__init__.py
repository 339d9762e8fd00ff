"""The autoregressive model of whole images."""

__lazy_modules__ = ["oddbits.models.pixelcnn.gated", "oddbits.models.pixelcnn.network"]

from dataclasses import dataclass
from typing import ClassVar

from oddbits.core.model import Likelihood
from oddbits.core.space import Form as Form
from oddbits.models.neural import PresetNeuralModel
from oddbits.models.pixelcnn.gated import GatedPixelCnnNetwork
from oddbits.models.pixelcnn.network import PixelCnnNetwork


@dataclass(eq=False)
class PixelCnn(PresetNeuralModel, tag="model.pixelcnn"):
    """An autoregressive network conditioned on every earlier pixel of the image.

    log P(x) = Σᵢ log P(xᵢ | x₁ … xᵢ₋₁), by masked convolutions (van den Oord et al., 2016) with a
    logistic mixture as output (Salimans et al., 2017). Local correlations dominate log P(x), so it
    favours smooth images. `summary` is log P(x) and the standard deviation of its terms.
    """

    name = "pixelcnn"
    forms = ("image",)
    statistic_names = ("log_prob", "terms", "features", "summary", "gram")
    likelihood_type = Likelihood.EXACT
    option_values: ClassVar = {"architecture": ("dilated", "gated")}

    architecture: str = "dilated"
    """`gated` is the PixelCNN++ of Ren et al. (2019), whose output is a single logistic."""

    def build_network(self) -> PixelCnnNetwork | GatedPixelCnnNetwork:
        network_type = GatedPixelCnnNetwork if self.architecture == "gated" else PixelCnnNetwork
        return network_type(self.space, self.preset)
