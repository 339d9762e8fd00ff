"""The reference model of images."""

__lazy_modules__ = ["oddbits.kinds.image.adaptive.kernel"]

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.kinds.image.adaptive.kernel import compute_statistics
from oddbits.kinds.image.adaptive.tables import CONTEXT_COUNT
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
        block_size = max(2, 2**18 // max(batch[0].size, 256 * CONTEXT_COUNT))
        statistics = map_blocks(compute_statistics, batch, block_size)
        return {"log_prob": statistics[:, 0].copy(), "features": statistics[:, 1:]}
