"""Preparation of training rows, shared by the models of tables."""

import math

import numpy as np

from oddbits.core.model import Training
from oddbits.core.space import Array, Batch, Space
from oddbits.numerics.column_encoder import count_features

MAX_STORED_VALUE_COUNT = 4_000_000
MIN_STORED_COUNT, MAX_STORED_COUNT = 500, 4_000
STRAY_FACTOR, MAX_STRAY_FRACTION = 20, 0.15
MAX_MEDIAN_SAMPLE_COUNT = 1_000


def draw_training_rows(batch: Batch, training: Training, max_count: int | None = None) -> Batch:
    """Apply `training.perturb` if it is set. With `max_count`, also shuffle and subsample."""
    rng = np.random.default_rng(training.seed)
    if training.perturb:
        copy_count = min(math.ceil(2_000 / len(batch)), 8)
        batch = training.perturb(np.concatenate([batch] * copy_count), rng)
    return batch if max_count is None else batch[rng.permutation(len(batch))[:max_count]]


@np.errstate(over="ignore", invalid="ignore")
def replace_strays(rows: Batch, space: Space) -> Batch:
    """Replace stray numbers by their column's median, so that they set neither range nor scale.

    Up to log₂ N cells of a column are strays if they are `STRAY_FACTOR` times as far from the
    median as every other cell, and are at most `MAX_STRAY_FRACTION` of those that differ from it.

    >>> replace_strays(np.c_[[*range(9), 1e6]], Space("table", (1,), np.zeros(1)))[-2:, 0]
    array([8., 5.])
    """
    result, ranks = rows, np.arange(1, math.ceil(math.log2(len(rows) + 1)) + 1)
    for index in np.flatnonzero(space.levels == 0) if space.form == "table" else ():
        column = rows[:, index].copy()
        if not len(values := column[np.isfinite(column)]):
            continue
        sample = values[:: len(values) // MAX_MEDIAN_SAMPLE_COUNT + 1]
        median = np.sort(sample)[len(sample) // 2]
        deviations = np.sort(np.abs(values[values != median] - median))
        counts = ranks[ranks <= MAX_STRAY_FRACTION * len(deviations)]
        counts = counts[deviations[-counts] > STRAY_FACTOR * deviations[-counts - 1]]
        if len(counts):
            result = rows.copy() if result is rows else result
            is_stray = np.isfinite(column) & (np.abs(column - median) >= deviations[-counts[-1]])
            result[is_stray, index] = median
    return result


def get_max_stored_count(space: Space) -> int:
    """Return the maximum number of training samples that a neighbor model may store."""
    width = count_features(space.levels).sum() if space.form == "table" else math.prod(space.shape)
    return int(np.clip(MAX_STORED_VALUE_COUNT // width, MIN_STORED_COUNT, MAX_STORED_COUNT))


def convert_to_table(batch: Batch, space: Space) -> tuple[Array, Array, Array]:
    """Return rows, levels and resolution. An image becomes a row of integers."""
    if space.form == "table":
        return batch, space.levels, space.resolution
    width = math.prod(space.shape)
    return batch.reshape(-1, width).astype(np.float64), np.zeros(width, np.int64), np.ones(width)
