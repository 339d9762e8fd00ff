"""An adaptive code that mixes the symbol counts of the sample so far with a match model."""

from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import subroutine, unchecked

HASH_BIT_COUNT = 15
MAX_MATCH_DISTANCE = 1024
"""In a whole genome, every short k-mer recurs by chance, so distant matches are ignored."""


class AdaptiveCode(NamedTuple):
    prior: Array
    """The pseudocount of each symbol."""
    period: int
    """Positions that are equal modulo `period` share their counts."""
    match_length: int
    """The number of symbols, at most 8, that must recur to start a match."""
    reset_symbol: int
    """A symbol after which the state is reset, or −1."""


@unchecked
def compute_log_probs(
    code: AdaptiveCode, symbols: Array, offsets: Array, probabilities: Array
) -> Array:
    """Return N log-probabilities. Unless empty, `probabilities` receives that of each symbol."""
    prior, period, match_length, reset_symbol = code
    log_probs, prior_total = np.zeros(len(offsets) - 1), 0.0
    for pseudocount in prior:
        prior_total += pseudocount
    # Each row has room for every byte value, so no symbol can index out of bounds.
    counts = np.zeros(period * 256)
    last_indices = np.zeros(1 << HASH_BIT_COUNT, np.uint32)
    history_mask = ~np.uint64(0) >> np.uint64(64 - 8 * match_length)
    for sample in range(len(log_probs)):
        product, index, end = 1.0, offsets[sample], offsets[sample + 1]
        while index < end:
            for row in range(0, len(counts), 256):
                for symbol in range(len(prior)):
                    counts[np.uint64(row + symbol)] = prior[symbol]
            start, row, total, history = index, 0, prior_total, np.uint64(0)
            match_index, hit_count = 0, 0
            while index < end:
                symbol, index = symbols[np.uint64(index)], index + 1
                count = counts[np.uint64(row + symbol)]
                counts[np.uint64(row + symbol)], probability = count + 1, count / total
                if match_index:
                    is_hit = symbols[np.uint64(match_index)] == symbol
                    probability = (2 * probability + is_hit * (hit_count + 1)) / (hit_count + 3)
                    match_index, hit_count = (match_index + 1, hit_count + 1) if is_hit else (0, 0)
                row += 256
                if row == len(counts):
                    row, total = 0, total + 1
                history = history << np.uint64(8) | np.uint64(symbol)
                if index - start >= match_length:
                    slot = _hash_history(history & history_mask)
                    last_index, last_indices[slot] = np.int64(last_indices[slot]), index
                    if last_index > start and not match_index:
                        match_index = last_index * (index - last_index <= MAX_MATCH_DISTANCE)
                if len(probabilities):
                    probabilities[np.uint64(index - 1)] = probability
                product *= probability
                if product < 1e-200:  # A logarithm for each symbol would dominate the run time.
                    log_probs[sample], product = log_probs[sample] + np.log(product), 1.0
                if symbol == reset_symbol:
                    break
        log_probs[sample] += np.log(product)
    return log_probs


@subroutine
def _hash_history(history: np.uint64) -> np.uint64:
    return (history * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - HASH_BIT_COUNT)
