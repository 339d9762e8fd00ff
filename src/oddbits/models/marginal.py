"""The reference model of tables."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models._tables import convert_to_table, draw_training_rows, replace_strays
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.histograms import TYPICAL_QUANTILES, Histograms


@dataclass(eq=False)
class Marginal(Model, tag="model.marginal"):
    """Independent columns, each a heavy-tailed histogram at its recorded resolution.

    log P(x) = Σⱼ log Pⱼ(xⱼ), with states for missing and invalid cells. It cannot detect an unusual
    combination of typical cells. `extremity` is the largest surprisal of any cell in the row. For
    that statistic, a column that trends over time may leave its training range by the width of that
    range. `surprise` and `usual` are as in `Mixture`, but of each cell alone.

    >>> space = Space("table", (1,), np.array([2]), np.ones(1))
    >>> model = Marginal().fit(np.array([[0.0], [1.0], [1.0], [1.0]]), space, Training())
    >>> np.exp(model.statistics(np.array([[1.0]]), ["log_prob"])["log_prob"]).round(2)
    array([0.75])
    """

    name = "marginal"
    forms = ("table",)
    quick = True
    statistic_names = ("log_prob", "terms", "extremity", "surprise", "usual")
    likelihood_type = Likelihood.EXACT

    histograms: Histograms = learned()
    trending_columns: list[int] = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        rows, levels, resolution = convert_to_table(
            draw_training_rows(replace_strays(batch, space), training), space
        )
        histograms = Histograms.fit(rows, levels, resolution)
        return replace(self, histograms=histograms, trending_columns=[*training.trending_columns])

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        def evaluate_block(rows: Array) -> Array:
            steps = self.histograms.to_steps(rows)
            probability, surprisal = self.histograms.evaluate(steps)
            if self.trending_columns:
                surprisal = self.histograms.evaluate(self._discount_trends(steps))[1]
            terms = np.log(probability)
            cells = [terms] * ("terms" in names) + [surprisal] * ("surprise" in names)
            return np.column_stack([terms.sum(1), surprisal.max(1), *cells])

        width = batch.shape[1]
        values = map_blocks(evaluate_block, batch, max(1, 2**15 // width))
        statistics = {"log_prob": values[:, 0], "extremity": values[:, 1]}
        statistics |= {"terms": values[:, 2 : 2 + width], "surprise": values[:, -width:]}
        if "usual" in names:
            statistics["usual"] = np.broadcast_to(self._typical_values, (len(batch), width, 3))
        return {name: statistics[name] for name in names}

    @cached_property
    def _typical_values(self) -> Array:
        histograms = self.histograms
        steps = [
            histograms.compute_quantiles(column, TYPICAL_QUANTILES * present)
            for column, present in enumerate(histograms.present)
        ]
        clipped = np.column_stack(steps).clip(histograms.lowest, histograms.highest)
        return histograms.from_steps(clipped).T

    def _discount_trends(self, steps: Array) -> Array:
        """Move the cells of trending columns towards their training range, by up to its width."""
        columns, steps = self.trending_columns, steps.copy()
        lowest, highest = self.histograms.lowest[columns], self.histograms.highest[columns]
        excess = steps[:, columns] - steps[:, columns].clip(lowest, highest)
        steps[:, columns] -= excess.clip(lowest - highest, highest - lowest)
        return steps

    def sample(self, count: int, seed: int = 0) -> Batch:
        fractions = np.random.default_rng(seed).random((len(self.histograms.resolution), count))
        steps = [self.histograms.compute_quantiles(*column) for column in enumerate(fractions)]
        return self.histograms.from_steps(np.column_stack(steps))
