"""Corruptions and mutations of reads."""

from functools import partial

import numpy as np
from numpy.random import Generator

from oddbits.core.kind import Corruption
from oddbits.core.space import Batch
from oddbits.kinds.sequence.corruptions import Transform
from oddbits.numerics.ragged import pack, to_object_array, unpack


def substitute_bases(batch: Batch, rng: Generator, rate: float) -> Batch:
    """Replace each base with one of the other three, with probability `rate`."""
    symbols, offsets = pack(batch)
    is_replaced = (rng.random(len(symbols)) < rate) & (symbols < 4)
    replacements = (symbols + rng.integers(1, 4, len(symbols), np.uint8)) % 4
    return unpack(np.where(is_replaced, replacements, symbols).tobytes(), offsets)


def _map_reads(transform: Transform[bytes]) -> Transform[Batch]:
    return lambda batch, rng: to_object_array(transform(read, rng) for read in batch)


def _add_poly_a_tail(read: bytes, rng: Generator) -> bytes:
    return read[: len(read) // 2].ljust(len(read), b"\0")


def _repeat_prefix(read: bytes, rng: Generator) -> bytes:
    return (read[: rng.integers(2, 13)] * len(read))[: len(read)]


def _randomize_bases(read: bytes, rng: Generator) -> bytes:
    return rng.integers(0, 4, len(read), np.uint8).tobytes()


def _shuffle_bases(read: bytes, rng: Generator) -> bytes:
    return rng.permutation(np.frombuffer(read, np.uint8)).tobytes()


READ_CORRUPTIONS = (
    Corruption("poly-A tail", "simpler", _map_reads(_add_poly_a_tail)),
    Corruption("short repeat", "simpler", _map_reads(_repeat_prefix), is_gross=True),
    Corruption("20% substitutions", "more complex", partial(substitute_bases, rate=0.2)),
    Corruption("random bases", "more complex", _map_reads(_randomize_bases)),
    Corruption("shuffled bases", "rearranged", _map_reads(_shuffle_bases)),
    Corruption("read backwards", "rearranged", _map_reads(lambda read, _: read[::-1])),
)
