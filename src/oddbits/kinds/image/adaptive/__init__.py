"""The reference model of images."""

__lazy_modules__ = ["oddbits.kinds.image.adaptive.kernel", "oddbits.nn.device"]

import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.kinds.image.adaptive.kernel import compute_statistics
from oddbits.kinds.image.adaptive.tensors import SYMBOL_COUNT, compute_tensor_statistics
from oddbits.nn.device import map_gpu_blocks
from oddbits.nn.selection import is_gpu_selected
from oddbits.numerics.blocks import map_blocks


@dataclass(eq=False)
class Adaptive(Model, tag="model.adaptive"):
    """A lossless image code that needs no training, so its length measures complexity.

    Each value is predicted by the median of left, above and left + above − corner (Weinberger,
    Seroussi and Sapiro, 2000), and each channel's residual by that of the previous channel.
    Residuals are coded with counts from this image alone, in four contexts of local gradient. The
    total is a Dirichlet-multinomial probability, so it needs only the final counts. `features` are
    the square roots of the fractions of residuals in each bin of magnitude.
    """

    name = "adaptive"
    forms = ("image",)
    quick = True
    statistic_names = ("log_prob", "features")
    likelihood_type = Likelihood.EXACT
    is_trained = False

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return self

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        block_size = max(1, 2**17 // max(batch[0].size, SYMBOL_COUNT))
        # This model needs no torch, so it uses a GPU only beside a network.
        if "torch" in sys.modules and is_gpu_selected():
            statistics = map_gpu_blocks(compute_tensor_statistics, batch, 32 * block_size)
        else:
            statistics = map_blocks(compute_statistics, batch, 2 * block_size)
        return {"log_prob": statistics[:, 0].copy(), "features": statistics[:, 1:]}
