"""Global image statistics, which the local model does not capture."""

__lazy_modules__ = ["oddbits.kinds.image.outline.kernel", "oddbits.kinds.image.outline.network"]

from dataclasses import dataclass, replace
from typing import Self

from oddbits.core.model import Training
from oddbits.core.space import Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.image.outline.kernel import OutlineKernel, compute_grids
from oddbits.kinds.image.outline.layout import compute_weight_shapes
from oddbits.kinds.image.outline.network import OutlineNetwork
from oddbits.models.neural import CompiledNeuralModel, NeuralModel

MAX_POINT_COUNT = 8_192


@dataclass(eq=False)
class Outline(CompiledNeuralModel, tag="model.outline"):
    """Overall shape and colour, as edge directions and mean colours on a 5×5 grid.

    The grid follows Dalal and Triggs (2005). `distance` is the log distance to the nearest training
    image's grid. Like a likelihood, it favours plain images, which lie near the mean; `angle`,
    measured at that mean, does not. `turned` is the loss of a classifier of the grid's four
    rotations (Golan and El-Yaniv, 2018), and is uninformative if the images have no typical
    orientation. `edges` is the mean edge strength, which is 0 for a blank frame.
    """

    name = "outline"
    forms = ("image",)
    statistic_names = ("distance", "angle", "turned", "edges")
    has_network_inference = False

    point_count: int = learned()
    """The number of training images that the nearest-neighbour search holds."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        model = replace(self, point_count=min(len(batch), MAX_POINT_COUNT))
        # The user's `steps` is meant for the main model, so it can only shorten this training.
        steps = training.steps if (training.steps or 0) < 200 else None
        return NeuralModel.fit(model, compute_grids(batch), space, replace(training, steps=steps))

    def build_network(self) -> OutlineNetwork:
        return OutlineNetwork(self.space.shape[2], self.point_count)

    def build_kernel(self) -> OutlineKernel:
        return OutlineKernel(self.weights)

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return compute_weight_shapes(self.space.shape[2], self.point_count)
