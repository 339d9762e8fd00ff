"""The default model of tables."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import learned
from oddbits.models._tables import convert_to_table, draw_training_rows, replace_strays
from oddbits.models.mixture.attribution import CellAttribution
from oddbits.models.mixture.autoregression import Autoregression
from oddbits.numerics.blocks import get_even_block_size, map_blocks
from oddbits.numerics.column_encoder import count_features
from oddbits.numerics.histograms import Histograms

MAX_ROW_COUNT = 5_000
MISS_RATE_ROW_COUNT = 250
MAX_BLOCK_FEATURE_COUNT = 128
BATCH_VALUE_COUNT = 2**16
KERNEL_BLOCK_SIZE = 2_048


@dataclass(eq=False)
class Mixture(Model, tag="model.mixture"):
    """A mixture of linear autoregressions that codes each cell at its recorded resolution.

    P(x) = Σₖ πₖ Πⱼ Pₖ(xⱼ | earlier cells), with discretized logistics for numbers. Held-out
    likelihood selects the number of components. A wide table is split into independent blocks of
    adjacent columns. An image is treated as a row of pixel values.

    - `surprise` (N×D): the surprisal of each cell given the rest of its row, in nats.
    - `usual` (N×D×3): the 5%, 50% and 95% quantiles of each cell given the rest of its row; for a
      category, the most probable one three times. They are NaN for a number that no reason names.
    - `conflict` (N): the largest loss in nats from conditioning a cell on the earlier ones.
    - `summary` (N×3): `log_prob`, and the standard deviation and minimum of the terms.
    """

    name = "mixture"
    forms = ("table", "image")
    quick = True
    likelihood_type = Likelihood.EXACT

    components: int = 8
    """The maximum number of components."""
    space: Space = learned()
    column_blocks: list[Autoregression] = learned()
    miss_rates: list[Array] = learned()

    def gives(self, form: Form) -> Collection[str]:
        cell_statistics = ("conflict", "surprise", "usual") if form == "table" else ()
        return ("log_prob", "terms", "summary", *cell_statistics)

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_integer("components", self.components, 1)
        batch = draw_training_rows(
            replace_strays(batch, space),
            training,
            MAX_ROW_COUNT if space.form == "image" else len(batch),
        )
        rows, levels, resolution = convert_to_table(batch, space)
        fitted = replace(self, space=space, column_blocks=[], miss_rates=[])
        for columns in _split_columns(levels):
            histograms = Histograms.fit(rows[:, columns], levels[columns], resolution[columns])
            subsample = rows[:MAX_ROW_COUNT, columns]
            block = Autoregression.fit(histograms, subsample, levels[columns], self.components)
            fitted.column_blocks.append(block)
            fitted.miss_rates.append(
                CellAttribution.estimate_miss_rates(block, subsample[:MISS_RATE_ROW_COUNT])
            )
        return fitted

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics = {}
        if "log_prob" in names or "conflict" in names:
            values = self._map_column_blocks(
                [block.evaluate for block in self.column_blocks], batch, KERNEL_BLOCK_SIZE
            )
            statistics["log_prob"], statistics["conflict"] = (
                values[:, ::2].sum(1),
                values[:, 1::2].max(1),
            )
        if "terms" in names or "summary" in names:
            terms = self._map_column_blocks(
                [block.compute_terms for block in self.column_blocks], batch
            )
            statistics["terms"] = terms.reshape(batch.shape)
            statistics["summary"] = np.column_stack([terms.sum(1), terms.std(1), terms.min(1)])
        if "surprise" in names or "usual" in names:
            explained = self._map_column_blocks(
                [attribution.explain for attribution in self._attributions], batch
            )
            statistics["surprise"], statistics["usual"] = explained[..., 0], explained[..., 1:]
        return statistics

    def sample(self, count: int, seed: int = 0) -> Batch:
        rng = np.random.default_rng(seed)
        rows = np.hstack([block.sample(count, rng) for block in self.column_blocks])
        if self.space.form == "table":
            return rows
        return np.nan_to_num(rows).clip(0, 255).astype(np.uint8).reshape(count, *self.space.shape)

    def _map_column_blocks(
        self, functions: Sequence[Callable[[Array], Array]], batch: Batch, max_block_size: int = 0
    ) -> Array:
        """Apply each function to its block of columns, and concatenate the results."""

        def apply_functions(samples: Batch) -> Array:
            parts = np.split(convert_to_table(samples, self.space)[0], self._split_indices, axis=1)
            return np.column_stack(
                [function(columns) for function, columns in zip(functions, parts, strict=True)]
            )

        block_size = get_even_block_size(len(batch), max_block_size or self._block_size)
        return map_blocks(apply_functions, batch, block_size)

    @cached_property
    def _split_indices(self) -> Array:
        return np.cumsum([len(block.regression_weight) for block in self.column_blocks])[:-1]

    @cached_property
    def _block_size(self) -> int:
        return (
            BATCH_VALUE_COUNT // max(block.gaussians.mean.size for block in self.column_blocks) + 1
        )

    @cached_property
    def _attributions(self) -> list[CellAttribution]:
        return list(map(CellAttribution, self.column_blocks, self.miss_rates, strict=False))


def _split_columns(levels: Array) -> list[Array]:
    """Split the column indices into consecutive blocks with about equal feature counts."""
    ends = count_features(levels).cumsum()
    block = (ends - 1) * -(-ends[-1] // MAX_BLOCK_FEATURE_COUNT) // ends[-1]
    return np.split(np.arange(len(levels)), np.flatnonzero(np.diff(block)) + 1)
