"""Functions shared by the sequence models."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import numpy as np

from oddbits.core.model import Training
from oddbits.core.score import select_rows
from oddbits.core.space import Array, Batch
from oddbits.numerics.ragged import find_distinct, get_lengths, map_terms, subsample_symbols

type StatisticsMethod[M] = Callable[[M, Batch, Collection[str]], dict[str, Array]]

MAX_SYMBOL_COUNT = 4_000_000
LENGTH_QUANTILE_COUNT = 21
NO_OUTPUT = np.zeros(0, np.float32)
"""Passed to a kernel as `probabilities` when the value for each symbol is not needed."""


def select_training_samples(batch: Batch, training: Training) -> Batch:
    """Subsample `batch` to `MAX_SYMBOL_COUNT` symbols, and mutate it for a background model."""
    rng = np.random.default_rng(training.seed)
    batch = subsample_symbols(batch, MAX_SYMBOL_COUNT, rng)
    return training.perturb(batch, rng) if training.perturb else batch


def compute_length_quantiles(batch: Batch) -> Array:
    """Return evenly spaced quantiles of the sample lengths, from which `sample` draws a length."""
    fractions = np.linspace(0, 1, LENGTH_QUANTILE_COUNT)
    return np.quantile(get_lengths(batch), fractions, method="nearest")


def skip_duplicates[M](statistics: StatisticsMethod[M]) -> StatisticsMethod[M]:
    """Make `Model.statistics` evaluate equal samples once. A log has few distinct templates."""

    @wraps(statistics)
    def compute_statistics(model: M, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        if len(batch) == 1:
            return statistics(model, batch, names)
        distinct, indices = find_distinct(batch)
        return select_rows(statistics(model, distinct, names), indices)

    return compute_statistics


def compute_terms(kernel: Callable[..., Array], parameters: Any, batch: Batch) -> Array:
    """Compute `terms` with `kernel(parameters, symbols, offsets, probabilities)`."""

    def compute_block(symbols: Array, offsets: Array) -> Array:
        kernel(parameters, symbols, offsets, probabilities := np.empty(len(symbols), np.float32))
        return np.log(probabilities, out=probabilities)

    return map_terms(compute_block, batch)
