"""Preparation of training rows, shared by the models of tables."""

import math

import numpy as np

from oddbits.core.model import Training
from oddbits.core.space import Array, Batch, Space
from oddbits.numerics.column_encoder import count_features

MAX_STORED_VALUE_COUNT = 4_000_000
MIN_STORED_COUNT, MAX_STORED_COUNT = 500, 4_000


def draw_training_rows(batch: Batch, training: Training, max_count: int | None = None) -> Batch:
    """Apply `training.perturb` if it is set. With `max_count`, also shuffle and subsample."""
    rng = np.random.default_rng(training.seed)
    if training.perturb:
        copy_count = min(math.ceil(2_000 / len(batch)), 8)
        batch = training.perturb(np.concatenate([batch] * copy_count), rng)
    return batch if max_count is None else batch[rng.permutation(len(batch))[:max_count]]


def get_max_stored_count(space: Space) -> int:
    """Return the maximum number of training samples that a neighbour model may store."""
    width = count_features(space.levels).sum() if space.form == "table" else math.prod(space.shape)
    return int(np.clip(MAX_STORED_VALUE_COUNT // width, MIN_STORED_COUNT, MAX_STORED_COUNT))


def convert_to_table(batch: Batch, space: Space) -> tuple[Array, Array, Array]:
    """Return rows, levels and resolution. An image becomes a row of integers."""
    if space.form == "table":
        return batch, space.levels, space.resolution
    width = math.prod(space.shape)
    return batch.reshape(-1, width).astype(np.float64), np.zeros(width, np.int64), np.ones(width)
