"""The reference model of sequences."""

__lazy_modules__ = ["oddbits.models.repeats.kernel"]

import string
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.models._sequences import NO_OUTPUT, compute_terms, skip_duplicates
from oddbits.models.repeats.kernel import AdaptiveCode, compute_log_probs
from oddbits.numerics import bases
from oddbits.numerics.ragged import map_packed


@dataclass(eq=False)
class Repeats(Model, tag="model.repeats"):
    """An adaptive code for sequences that needs no training, so its length measures complexity.

    A symbol's probability is (n + a) / Σ(n + a), from its count n in the sample so far and a fixed
    pseudocount a (Krichevsky and Trofimov, 1981). DNA has separate counts for each codon position.
    If the last few symbols occurred earlier, the symbol that followed them gets the weight
    (s + 1) / (s + 3) after s correct predictions, so a repeat of any period has a very short code.
    It has no language model, so it overestimates the entropy of natural text.
    """

    name = "repeats"
    forms = ("sequence",)
    quick = True
    statistic_names = ("log_prob", "terms")
    likelihood_type = Likelihood.EXACT
    is_trained = False

    symbol_count: int = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return replace(self, symbol_count=int(space.levels[0]))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        if self.symbol_count == bases.SYMBOL_COUNT:  # Equal reads are too rare to search for.
            return self._compute_statistics(batch, names)
        return skip_duplicates(Repeats._compute_statistics)(self, batch, names)

    def _compute_statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics = {}
        if "terms" in names:
            statistics["terms"] = compute_terms(compute_log_probs, self._code, batch)
        if "log_prob" in names:
            kernel = partial(compute_log_probs, self._code, probabilities=NO_OUTPUT)
            statistics["log_prob"] = map_packed(kernel, batch)
        return statistics

    @cached_property
    def _code(self) -> AdaptiveCode:
        if self.symbol_count == bases.SYMBOL_COUNT:
            prior = np.array([3.0] * 4 + [0.03] * 2)
            return AdaptiveCode(prior, period=3, match_length=8, reset_symbol=bases.MATE)
        prior = np.full(256, 0.02)
        prior[list(string.printable.encode())] = 0.1
        prior[list(b" \n" + string.ascii_lowercase.encode())] = 0.6
        return AdaptiveCode(prior[: self.symbol_count], period=1, match_length=2, reset_symbol=-1)
