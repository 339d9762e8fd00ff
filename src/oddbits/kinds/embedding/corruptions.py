"""Faults of a pipeline that produces embeddings."""

from collections.abc import Callable

import numpy as np

from oddbits.core.kind import Corruption
from oddbits.core.space import Array, Batch
from oddbits.kinds.embedding.reading import encode_vectors
from oddbits.numerics.sphere import normalize_rows

type Transform = Callable[[Batch, np.random.Generator], Array]


def mutate(batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
    """Replace a fraction `rate` of the coordinates with those of random vectors of the batch."""
    return encode_vectors(
        np.where(rng.random(batch.shape) < rate, rng.permuted(batch, axis=0), batch)
    )


def _draw_directions(batch: Batch, rng: np.random.Generator) -> Array:
    return normalize_rows(rng.normal(size=batch.shape))


def _zero_second_half(batch: Batch, _: np.random.Generator) -> Array:
    return batch * (np.arange(batch.shape[1]) < batch.shape[1] // 2)


def _reencode(transform: Transform) -> Transform:
    return lambda batch, rng: encode_vectors(transform(batch, rng))


CORRUPTIONS = [
    Corruption("random direction", "more complex", _reencode(_draw_directions), is_gross=True),
    Corruption(
        "noise", "more complex", _reencode(lambda batch, rng: batch + _draw_directions(batch, rng))
    ),
    Corruption("second half zeroed", "simpler", _reencode(_zero_second_half)),
    Corruption("negated", "rearranged", _reencode(lambda batch, _: -batch), is_gross=True),
    Corruption("dimensions shifted", "rearranged", lambda batch, _: np.roll(batch, 1, 1)),
    Corruption("dimensions from other samples", "rearranged", lambda x, rng: mutate(x, rng, 1)),
]
