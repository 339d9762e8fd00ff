"""Quantized training vectors, from which a reason names the nearest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.sphere import normalize_rows

BLOCK_SIZE = 256
IDENTICAL_SIMILARITY = 1 - 1e-6


@dataclass(eq=False)
class Exemplars(Stored, tag="embedding-exemplars"):
    """M training vectors at one byte a coordinate, which changes a cosine by about 0.001."""

    codes: Array
    indices: Array
    """The 0-based position of each vector in the training input, counting unreadable rows."""
    median_similarity: float = 0.0
    """The median cosine similarity between a training vector and its nearest distinct one."""

    @classmethod
    def fit(cls, batch: Batch, indices: Array) -> Self:
        exemplars = cls(_quantize(batch), indices)
        similarities = exemplars.find_nearest(batch[:: len(batch) // BLOCK_SIZE + 1])[1]
        return cls(exemplars.codes, indices, float(np.median(similarities)))

    def find_nearest(self, batch: Batch) -> tuple[Array, Array]:
        """Return the input index of each vector's nearest exemplar, and their cosine similarity.

        Copies of the vector itself are skipped if there is any other exemplar, because an audit
        explains the training vectors.
        """

        def search_block(block: Array) -> Array:
            similarities = normalize_rows(_quantize(block).astype(np.float32)) @ self._directions.T
            rows = (similarities - 3 * (similarities > IDENTICAL_SIMILARITY)).argmax(1)
            return np.column_stack([self.indices[rows], np.vecdot(block, self._directions[rows])])

        indices, similarities = map_blocks(search_block, batch, BLOCK_SIZE).T
        return indices.astype(np.int64), similarities.clip(-1, 1)

    @cached_property
    def _directions(self) -> Array:
        return normalize_rows(self.codes.astype(np.float32))


def _quantize(batch: Batch) -> Array:
    scales = 127 / np.abs(batch).max(1, keepdims=True).clip(min=1e-30)
    return (scales * batch).round().astype(np.int8)
