"""Sequences of unequal length, concatenated for compiled loops."""

import io
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.sampling import find_first_indices

BLOCK_SIZE = 2048


class PackedBatch(np.ndarray):
    """A read-only batch that keeps the result of `pack`. An array derived from it does not."""

    packed: tuple[Array, Array] | None = None

    @classmethod
    def from_symbols(cls, symbols: Array, offsets: Array) -> Batch:
        content = symbols.tobytes()
        batch = unpack(content, offsets).view(cls)
        batch.packed, batch.flags.writeable = (np.frombuffer(content, np.uint8), offsets), False
        return batch


def to_object_array(values: Iterable[Any]) -> Array:
    """Return a one-dimensional object array, even if the values are sequences."""
    return np.fromiter(values, object)


def find_indices(flags: Iterable[Any], expected: bool = True) -> list[int]:
    """Return the indices of the flags with the `expected` truth value, without a Python loop.

    >>> find_indices(map(str.isdigit, "a1b"), False)
    [0, 2]
    """
    indices: list[int] = (np.fromiter(flags, bool) == expected).nonzero()[0].tolist()
    return indices


def get_lengths(sequences: Sequence[Any] | Array) -> Array:
    """Return the length of each sequence."""
    sequences = sequences.tolist() if isinstance(sequences, np.ndarray) else sequences  # Faster.
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def get_offsets(sequences: Sequence[Any] | Array) -> Array:
    """Return the start of each sequence in their concatenation, followed by the total length."""
    offsets = np.zeros(len(sequences) + 1, np.int64)
    np.add.accumulate(get_lengths(sequences), out=offsets[1:])
    return offsets


def pack(batch: Batch) -> tuple[Array, Array]:
    """Return the concatenated symbols as a read-only array, and the N + 1 offsets.

    >>> pack(to_object_array([b"ab", b"c"]))
    (array([97, 98, 99], dtype=uint8), array([0, 2, 3]))
    """
    if isinstance(batch, PackedBatch) and batch.packed:
        return batch.packed
    sequences = batch.tolist()
    return np.frombuffer(b"".join(sequences), np.uint8), get_offsets(sequences)


def unpack(values: Array | bytes | str, offsets: Array) -> Array:
    """Split `values` at `offsets` into an object array."""
    if isinstance(values, bytes) and not offsets[0]:  # This loop runs in C.
        return to_object_array(map(io.BytesIO(values).read, np.diff(offsets).tolist()))
    return to_object_array([values[start:end] for start, end in pairwise(offsets.tolist())])


def find_distinct(batch: Batch) -> tuple[Batch, Array]:
    """Return the distinct samples, and the index into them of each sample of `batch`.

    >>> find_distinct(to_object_array([b"b", b"a", b"b"]))
    (array([b'b', b'a'], dtype=object), array([0, 1, 0]))
    """
    if len(batch) == 1:
        return batch, np.zeros(1, np.int64)
    first_indices = find_first_indices(batch.tolist())
    is_first = first_indices == np.arange(len(batch))
    return batch[is_first], (is_first.cumsum() - 1)[first_indices]


def map_packed(kernel: Callable[[Array, Array], Array], batch: Batch) -> Array:
    """Run `kernel(symbols, offsets)`, which returns a row for each sample, on every core."""
    symbols, offsets = pack(batch)
    if len(batch) <= BLOCK_SIZE:
        return kernel(symbols, offsets)

    def run_block(rows: Array) -> Array:
        bounds = offsets[rows[0] : rows[-1] + 2]
        return kernel(symbols[bounds[0] : bounds[-1]], bounds - bounds[0])

    return map_blocks(run_block, np.arange(len(batch)), BLOCK_SIZE)


def map_terms(kernel: Callable[[Array, Array], Array], batch: Batch) -> Array:
    """Run a kernel that returns a value for each symbol. Return an array for each sample."""
    return map_packed(lambda symbols, offsets: unpack(kernel(symbols, offsets), offsets), batch)


def subsample_symbols(batch: Batch, max_symbol_count: int, rng: np.random.Generator) -> Batch:
    """Return a random subset of the samples with about `max_symbol_count` symbols at most."""
    order = rng.permutation(len(batch))
    count = np.searchsorted(get_lengths(batch)[order].cumsum(), max_symbol_count) + 1
    return batch[np.sort(order[:count])]
