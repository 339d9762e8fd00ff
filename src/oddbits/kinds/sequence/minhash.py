"""Clustering of near-duplicate sequences by MinHash (Broder, 1997), in linear time."""

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.numerics.compiled import compiled, unchecked
from oddbits.numerics.hashing import mix_bits
from oddbits.numerics.ragged import pack

HASH_COUNT = 32
MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=HASH_COUNT, dtype=np.uint32) | 1
EMPTY = np.uint32(2**32 - 1)
COUNTER_BIT_COUNT = 22
MIN_BOILERPLATE_COUNT = 10
MIN_BOILERPLATE_FRACTION = 0.05
MIN_RARE_SHINGLE_COUNT = 12
"""A sequence with fewer is made of common phrases, so similar ones also occur in new data."""

_mix_bits = compiled(mix_bits)


def cluster_sequences(batch: Batch, shingle_length: int, min_similarity: float) -> Array:
    """Return a cluster index for each of N distinct sequences.

    A sequence joins the cluster of the most similar earlier one, if the estimated Jaccard
    similarity of their shingles is at least `min_similarity`. Shingles that occur in many
    sequences, such as the header of a log line, are ignored.
    """
    symbols, offsets = pack(batch)
    shingles = _hash_shingles(symbols, offsets, shingle_length)
    max_count = max(MIN_BOILERPLATE_COUNT, MIN_BOILERPLATE_FRACTION * len(batch))
    signatures = _compute_signatures(shingles, offsets, int(max_count), MULTIPLIERS)
    slot_bit_count = len(batch).bit_length() + 2
    return _assign_clusters(signatures, slot_bit_count, min_similarity * HASH_COUNT)


@compiled
def _hash_shingles(symbols: Array, offsets: Array, length: int) -> Array:
    """Hash the `length` symbols that end at each index. At a sample's start there are fewer."""
    shingles = np.empty(len(symbols), np.uint32)
    bit_count = np.uint64(64 // length)
    mask = ~np.uint64(0) >> np.uint64(64 % length)
    for sample in range(len(offsets) - 1):
        window = np.uint64(0)
        for index in range(offsets[sample], offsets[sample + 1]):
            window = ((window << bit_count) ^ np.uint64(symbols[index] + 1)) & mask
            shingles[index] = _mix_bits(window) >> np.uint64(32)
    return shingles


@unchecked
def _compute_signatures(
    shingles: Array, offsets: Array, max_count: int, multipliers: Array
) -> Array:
    counts, shift = np.zeros(1 << COUNTER_BIT_COUNT, np.uint32), 32 - COUNTER_BIT_COUNT
    for shingle in shingles:
        counts[shingle >> shift] += 1
    signatures = np.full((len(offsets) - 1, len(multipliers)), EMPTY)
    for sample, signature in enumerate(signatures):
        rare_count = 0
        for shingle in shingles[offsets[sample] : offsets[sample + 1]]:
            if counts[shingle >> shift] <= max_count:
                rare_count += 1
                for index in range(len(signature)):
                    signature[index] = min(
                        signature[index], np.uint32(shingle * multipliers[index])
                    )
        if rare_count < MIN_RARE_SHINGLE_COUNT:
            signature[:] = EMPTY
    return signatures


@compiled
def _assign_clusters(signatures: Array, slot_bit_count: int, min_match_count: float) -> Array:
    """Compare each signature with the latest one that shares each of its bands of two hashes."""
    clusters = np.arange(len(signatures))
    latest = np.full((HASH_COUNT // 2, 1 << slot_bit_count), -1, np.int32)
    for sample, signature in enumerate(signatures):
        threshold = min_match_count
        for band in range(len(latest) if signature[0] != EMPTY else 0):
            key = np.uint64(signature[2 * band]) << np.uint64(32) | signature[2 * band + 1]
            slot = _mix_bits(key) >> np.uint64(64 - slot_bit_count)
            candidate, latest[band, slot] = latest[band, slot], sample
            if candidate >= 0:
                match_count = 0
                for index in range(HASH_COUNT):
                    match_count += signatures[candidate, index] == signature[index]
                if match_count >= threshold:
                    clusters[sample], threshold = clusters[candidate], match_count
    return clusters
