"""The default model of embeddings."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models._tables import draw_training_rows
from oddbits.models.pretrained.density import EmbeddingDensity

MAX_TRAINING_COUNT = 20_000
MAX_TRAINING_VALUE_COUNT = 1 << 24
MAX_HOLDOUT_COUNT = 3_000


@dataclass(eq=False)
class Directional(Model, tag="model.directional"):
    """Mixtures of von Mises–Fisher distributions over the directions of embeddings.

    It is the `EmbeddingDensity` of the `pretrained` model, for vectors that are already computed.
    Its `log_prob` is relative to the uniform distribution on the sphere, and is not a code length.
    """

    name = "directional"
    forms = ("table",)
    supported_kinds = ("embedding",)
    quick = True
    statistic_names = ("log_prob",)
    likelihood_type = Likelihood.UNNORMALISED
    max_holdout_count = MAX_HOLDOUT_COUNT

    density: EmbeddingDensity = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        max_count = min(MAX_TRAINING_COUNT, MAX_TRAINING_VALUE_COUNT // batch.shape[1])
        points = draw_training_rows(batch, training, max_count).astype(np.float32)
        rng = np.random.default_rng(training.seed)
        return replace(self, density=EmbeddingDensity.fit(points, rng))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"log_prob": self.density.log_density(batch.astype(np.float32))}
