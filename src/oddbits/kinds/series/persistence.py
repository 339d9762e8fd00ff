"""The reference model of a series."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.numerics.student import compute_bin_probabilities

MAX_REPEAT_RATE = 0.999


@dataclass(eq=False)
class Persistence(Model, tag="model.persistence"):
    """An adaptive code that predicts each value of a series from the previous one.

    With the recent rate of repeats, the value repeats. Otherwise its difference follows a t
    distribution with the scale of the recent differences. The code learns nothing from training
    data, so its length measures complexity: it is near 0 bits for a stuck sensor.
    """

    name = "persistence"
    forms = ("series",)
    quick = True
    statistic_names = ("log_prob", "terms")
    likelihood_type = Likelihood.EXACT
    is_trained = False
    max_holdout_count = 200_000

    resolution: Array = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return replace(self, resolution=space.resolution)

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        differences = batch["difference"].astype(np.float64)
        scales = np.maximum(batch["difference_scale"], self.resolution)
        rates = batch["repeat_rate"].clip(max=MAX_REPEAT_RATE).astype(np.float64)
        moves = compute_bin_probabilities(differences / scales, self.resolution / scales)
        terms = np.log((1 - rates) * moves + rates * (differences == 0))
        terms[np.isnan(differences)] = 0
        return {"log_prob": terms.sum(axis=1), "terms": terms}
