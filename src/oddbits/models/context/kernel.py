"""Interpolated Kneser–Ney smoothing over hashed n-grams (Chen and Goodman, 1999).

P(x | c) = discounted(c x) + backoff(c) · P(x | c without its oldest symbol). One table holds both
numbers, because the n-gram that ends at one symbol is the context of the next.
"""

from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled, subroutine, unchecked
from oddbits.numerics.hash_index import HashIndex, build_index, find_rows

DISCOUNTS = np.array([0.0, 0.85, 1.2, 1.5])
"""The discounts of a count of 0, 1, 2, and 3 or more."""
DISCOUNTED, BACKOFF = 0, 1
"""The columns of `NgramTable.values`."""
WINDOW_LENGTH = 128
"""The number of symbols whose n-grams are looked up together."""


class NgramTable(NamedTuple):
    ngrams: HashIndex
    values: Array
    """A row for each n-gram, and a last one with the neutral values of an unseen n-gram."""
    order: int
    symbol_count: int


@subroutine
def _extend_key(context: np.uint64, symbol: np.uint8) -> np.uint64:
    """Hash a context and one more symbol. A sample starts in the contexts 0, 1, … `order`."""
    mixed = (context + np.uint64(256) * np.uint64(symbol + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


def fit_ngrams(symbols: Array, offsets: Array, order: int) -> tuple[Array, Array]:
    """Return the K sorted n-gram keys, and their K×2 discounted probabilities and backoffs."""
    ngrams = _hash_ngrams(symbols, offsets, order)
    is_start = np.zeros(len(symbols) + 1, bool)
    is_start[offsets] = True
    indices, discounted, backoffs = np.arange(len(symbols)), [], []
    for length in range(order, -1, -1):
        # Keeping one index for each longer n-gram gives Kneser–Ney continuation counts.
        keys, first_indices, counts = np.unique(
            ngrams[length, indices], return_index=True, return_counts=True
        )
        indices = indices[first_indices]
        prefixes = ngrams[length - 1, indices - 1]
        contexts, context_indices = np.unique(
            np.where(is_start[indices] | (length == 0), length, prefixes), return_inverse=True
        )
        totals, discounts = np.bincount(context_indices, counts), DISCOUNTS[counts.clip(max=3)]
        discounted.append((keys, (counts - discounts) / totals[context_indices]))
        backoffs.append((contexts, np.bincount(context_indices, discounts) / totals))
    start_keys = np.arange(order + 1, dtype=np.uint64)
    all_keys = np.sort(np.concatenate([start_keys, *(keys for keys, _ in discounted)]))
    values = np.tile(np.array([0, 1], np.float32), (len(all_keys), 1))
    for column, entries in ((DISCOUNTED, discounted), (BACKOFF, backoffs)):
        for keys, weights in entries:
            values[np.searchsorted(all_keys, keys), column] = weights
    return all_keys, values


def build_table(keys: Array, values: Array, order: int, symbol_count: int) -> NgramTable:
    """Index the result of `fit_ngrams`. Raise `ValueError` if its arrays do not match."""
    if values.shape != (len(keys), 2) or not 0 <= order < len(keys):
        raise ValueError(
            f"{len(keys)} n-grams of order {order} have values of shape {values.shape}"
        )
    values = np.concatenate([values, [[0, 1]]], dtype=np.float32)
    return NgramTable(build_index(keys), values, order, symbol_count)


@compiled
def _hash_ngrams(symbols: Array, offsets: Array, order: int) -> Array:
    """Return, by context length and index, the key of the n-gram that ends at that index."""
    ngrams = np.empty((order + 1, len(symbols)), np.uint64)
    for sample in range(len(offsets) - 1):
        for index in range(offsets[sample], offsets[sample + 1]):
            for length in range(order + 1):
                is_start = length == 0 or index == offsets[sample]
                context = np.uint64(length) if is_start else ngrams[length - 1, index - 1]
                ngrams[length, index] = _extend_key(context, symbols[index])
    return ngrams


@unchecked
def compute_totals(
    table: NgramTable, unigrams: Array, symbols: Array, offsets: Array, terms: Array
) -> Array:
    """Return N×3 values: `log_prob`, the sum of log-probabilities `unigrams`, the lowest term.

    Unless `terms` is empty, it receives log P(symbol | the previous symbols of its sample).
    """
    ngrams, values, order, symbol_count = table
    totals, width = np.zeros((len(offsets) - 1, 3)), order + 1
    # A row for each symbol of a window has the n-grams that end there, shortest first.
    keys = np.empty(WINDOW_LENGTH * width, np.uint64)
    rows = np.empty(WINDOW_LENGTH * width, np.uint32)
    contexts, backoffs = np.empty(width + 1, np.uint64), np.empty(width + 1, np.float32)
    for sample in range(len(totals)):
        for length in range(width):  # The start contexts are the first rows of the table.
            contexts[length], backoffs[length] = length, values[length, BACKOFF]
        product, min_probability, end = 1.0, 1.0, offsets[sample + 1]
        for start in range(offsets[sample], end, WINDOW_LENGTH):
            window = symbols[start : min(start + WINDOW_LENGTH, end)]
            for index in range(len(window)):
                context = contexts[0]
                for length in range(width):
                    key = _extend_key(context, window[index])
                    keys[np.uint64(index * width + length)] = key
                    context, contexts[length + 1] = contexts[length + 1], key
            find_rows(ngrams, keys, rows[: len(window) * width])
            for index in range(len(window)):
                probability, backoff = 1.0 / symbol_count, backoffs[0]
                for length in range(width):
                    row = rows[np.uint64(index * width + length)]
                    probability = probability * backoff + values[row, DISCOUNTED]
                    backoff, backoffs[length + 1] = backoffs[length + 1], values[row, BACKOFF]
                if len(terms):
                    terms[start + index] = np.log(probability)
                totals[sample, 1] += unigrams[min(window[index], len(unigrams) - 1)]
                product, min_probability = product * probability, min(min_probability, probability)
                if product < 1e-150:
                    totals[sample, 0], product = totals[sample, 0] + np.log(product), 1.0
        totals[sample, 0] += np.log(product)
        totals[sample, 2] = np.log(min_probability)
    return totals
