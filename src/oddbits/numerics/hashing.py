"""64-bit hashes of numbers. The batch fingerprints in model files depend on their exact values."""

import numpy as np

from oddbits.core.space import Array

GOLDEN_GAMMA = 0x9E3779B97F4A7C15


def mix_bits[T: (Array, np.uint64)](words: T) -> T:
    """Apply the finaliser of SplitMix64, a bijection of `uint64`. Numba can also compile it.

    >>> hex(mix_bits(np.array([GOLDEN_GAMMA], np.uint64))[0])  # The first output for seed 0.
    '0xe220a8397b1dcdaf'
    """
    words = words ^ (words >> np.uint64(30))
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def hash_rows(words: Array) -> Array:
    """Return a `uint64` hash of each row of N×D unsigned integers. Hashes sort faster than rows."""
    offsets = np.arange(1, words.shape[1] + 1, dtype=np.uint64) * GOLDEN_GAMMA
    return mix_bits(mix_bits(words + offsets).sum(1))
