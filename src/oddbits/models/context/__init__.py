"""The default model of text and logs."""

__lazy_modules__ = ["oddbits.models.context.kernel"]

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import blake2b
from typing import Self

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.models._sequences import (
    NO_OUTPUT,
    compute_length_quantiles,
    select_training_samples,
    skip_duplicates,
)
from oddbits.models.context.kernel import NgramTable, build_table, compute_totals, fit_ngrams
from oddbits.numerics.ragged import get_lengths, map_packed, map_terms, pack, to_object_array

MAX_ORDER = 12
MIN_FREQUENT_FRACTION = 0.003
MIN_FREQUENT_COUNT = 3


@dataclass(eq=False)
class Context(Model, tag="model.context"):
    """An n-gram model that predicts each symbol from the previous ones, with hashed counts.

    log P(x) = Σᵢ log P(xᵢ | the previous `order` symbols), with interpolated Kneser–Ney smoothing
    (Chen and Goodman, 1999). It sums to one over the sequences of each length, and is a complete
    code for lines, which end in a line feed. It models spelling and short phrases, but not the
    co-occurrence of distant words.

    - `unexplained`: the log-ratio of the unigram model to this one, in nats per symbol.
    - `summary`: the log-probability per symbol, `unexplained`, and the lowest term.
    - `routine`: 1 if the exact sample is frequent in the training data, else 0.
    """

    name = "context"
    forms = ("sequence",)
    quick = True
    statistic_names = ("log_prob", "terms", "unexplained", "summary", "routine")
    likelihood_type = Likelihood.EXACT

    order: int = 6
    """The context length in symbols."""
    keys: Array = learned()
    values: Array = learned()
    unigram_log_probs: Array = learned()
    length_quantiles: Array = learned()
    frequent_hashes: list[str] = learned()
    end_symbol: int = learned()
    """The symbol that ends every sample and occurs nowhere else, or −1."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_integer("order", self.order, 0, MAX_ORDER)
        symbols, offsets = pack(batch := select_training_samples(batch, training))
        keys, values = fit_ngrams(symbols, offsets, self.order)
        counts = np.bincount(symbols, minlength=space.levels[0])
        last_symbols = symbols[offsets[1:] - 1]
        end_symbol = int(last_symbols[0])
        has_end_symbol = counts[end_symbol] == len(batch) and (last_symbols == end_symbol).all()
        min_count = max(MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION * len(batch))
        frequent = [sample for sample, count in Counter(batch).items() if count >= min_count]
        return replace(
            self,
            keys=keys,
            values=values,
            unigram_log_probs=np.log((counts + 0.5) / (counts + 0.5).sum()),
            length_quantiles=compute_length_quantiles(batch),
            frequent_hashes=list(map(_hash_sample, frequent)),
            end_symbol=end_symbol if has_end_symbol else -1,
        )

    @skip_duplicates
    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics = {}
        if "terms" in names:
            statistics["terms"] = map_terms(self._compute_terms, batch)
        if "routine" in names:
            hashes, statistics["routine"] = set(self.frequent_hashes), np.zeros(len(batch))
            if hashes:
                statistics["routine"][:] = [_hash_sample(sample) in hashes for sample in batch]
        if set(names) - set(statistics):
            kernel = partial(compute_totals, self._table, self.unigram_log_probs, terms=NO_OUTPUT)
            totals = map_packed(kernel, batch)
            (log_prob, unigram_log_prob, min_term), lengths = (
                totals.T,
                np.maximum(get_lengths(batch), 1),
            )
            unexplained = (unigram_log_prob - log_prob) / lengths
            summary = np.array([log_prob / lengths, unexplained, min_term]).T
            statistics |= {"log_prob": log_prob, "unexplained": unexplained, "summary": summary}
        return statistics

    def sample(self, count: int, seed: int = 0) -> Batch:
        rng = np.random.default_rng(seed)
        return to_object_array(self._sample_sequence(rng) for _ in range(count))

    def _sample_sequence(self, rng: np.random.Generator) -> bytes:
        lengths, sequence = self.length_quantiles, bytearray()
        max_length = rng.choice(lengths) if self.end_symbol < 0 else 2 * lengths[-1]
        while len(sequence) < max_length and not (sequence and sequence[-1] == self.end_symbol):
            context = sequence[max(0, len(sequence) - self.order) :]
            candidates = (context + bytes([symbol]) for symbol in range(self._table.symbol_count))
            symbols, offsets = pack(to_object_array(candidates))
            terms = self._compute_terms(symbols, offsets)[offsets[1:] - 1]
            probabilities = np.exp(terms.astype(float))
            sequence.append(rng.choice(len(probabilities), p=probabilities / probabilities.sum()))
        return bytes(sequence)

    def _compute_terms(self, symbols: Array, offsets: Array) -> Array:
        terms = np.empty(len(symbols), np.float32)
        compute_totals(self._table, self.unigram_log_probs, symbols, offsets, terms)
        return terms

    @cached_property
    def _table(self) -> NgramTable:
        return build_table(self.keys, self.values, self.order, len(self.unigram_log_probs))


def _hash_sample(sample: bytes) -> str:
    return blake2b(sample, digest_size=8).hexdigest()
