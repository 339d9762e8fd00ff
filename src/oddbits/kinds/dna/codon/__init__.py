"""The default model of DNA."""

__lazy_modules__ = ["oddbits.kinds.dna.codon.kernel"]

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.kinds.dna.codon.kernel import (
    Hmms,
    build_emissions,
    compute_log_probs,
    reestimate_counts,
    sample_read,
    scale_gc_odds,
    smooth_counts,
)
from oddbits.models._sequences import (
    NO_OUTPUT,
    compute_length_quantiles,
    compute_terms,
    select_training_samples,
)
from oddbits.numerics import bases
from oddbits.numerics.ragged import map_packed, pack, to_object_array

MAX_ORDER = 7
MIN_BASES_PER_NGRAM = 10
MIN_NON_BASE_PROBABILITY = 1e-3
"""Keeps a single N from being flagged when the training data has none."""
GC_ODDS_FACTOR = 1.8
INITIAL_CODON_EMISSIONS = np.array(
    [[0.26, 0.2, 0.37, 0.17], [0.29, 0.23, 0.18, 0.3], [0.22, 0.26, 0.24, 0.28]]
)
"""P(base | codon position). In genes, G is frequent at position 1 and rare at position 2."""
SUMMARY_STATISTICS = ("cost", "unexplained", "gc_shift")
COARSE_ORDER = 2
COARSE_ITERATION_COUNT = 5
COARSE_BASE_COUNT = 400_000


@dataclass(eq=False)
class Codon(Model, tag="model.codon"):
    """A hidden Markov model of DNA that infers each read's strand and reading frame.

    P(x) = Σₛ P(s) Πᵢ P(xᵢ | the previous `order` bases, sᵢ), where the hidden state sᵢ is a codon
    position on either strand, or non-coding (Borodovsky and McIninch, 1993). It is fitted on both
    strands without annotation, and sums to one over the reads of each length. It models a genome's
    composition and not its sequence, so close relatives score alike.

    Its statistics are in nats per base, and `summary` holds all three:

    - `cost`: the code length, in which an N counts as a uniformly random base.
    - `unexplained`: the log-ratio of a coarse model, of order 2, to this one.
    - `gc_shift`: the log-ratio to the coarse model of its variants with higher and lower GC content
      at synonymous positions.
    """

    name = "codon"
    forms = ("sequence",)
    supported_kinds = ("dna",)
    quick = True
    statistic_names = ("log_prob", "terms", "summary", *SUMMARY_STATISTICS)
    likelihood_type = Likelihood.EXACT

    order: int = 5
    """The maximum context length in bases. It is reduced for a small training set."""
    counts: Array = learned()
    """The expected count of each n-gram in each hidden state."""
    non_base_probabilities: Array = learned()
    length_quantiles: Array = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_integer("order", self.order, 0, MAX_ORDER)
        symbols, _ = pack(batch := select_training_samples(batch, training))
        fractions = np.bincount(symbols, minlength=bases.SYMBOL_COUNT) / len(symbols)
        supported_order = int(np.log(1 + len(symbols) / MIN_BASES_PER_NGRAM) / np.log(4))
        return replace(
            self,
            counts=_fit_counts(batch, min(self.order, supported_order)),
            non_base_probabilities=fractions[bases.UNKNOWN :].clip(MIN_NON_BASE_PROBABILITY, 0.4),
            length_quantiles=compute_length_quantiles(batch),
        )

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics = {}
        if "terms" in names:
            statistics["terms"] = compute_terms(compute_log_probs, self._hmms, batch)
        if set(names) - set(statistics):
            columns = map_packed(self._compute_summary, batch)
            statistics |= zip((*SUMMARY_STATISTICS, "log_prob"), columns.T, strict=True)
            statistics["summary"] = columns[:, :3]
        return statistics

    def sample(self, count: int, seed: int = 0) -> Batch:
        rng = np.random.default_rng(seed)
        lengths = rng.choice(self.length_quantiles, count)
        return to_object_array(sample_read(self._hmms, length, rng) for length in lengths)

    def _compute_summary(self, symbols: Array, offsets: Array) -> Array:
        """Return N×4 values: the `SUMMARY_STATISTICS` and `log_prob`."""
        log_probs = compute_log_probs(self._hmms, symbols, offsets, NO_OUTPUT)
        full, coarse, *gc_variants, correction = log_probs.T
        shifted = np.logaddexp(*gc_variants) - np.log(2)
        totals = np.stack([correction - full, coarse - full, shifted - coarse], 1)
        return np.column_stack([totals / np.diff(offsets).clip(1)[:, None], full])

    @cached_property
    def _hmms(self) -> Hmms:
        """The full model, and the coarse model with its two GC variants."""
        emissions = smooth_counts(self.counts)
        coarse = emissions[: COARSE_ORDER + 1]
        variants = [scale_gc_odds(coarse, odds) for odds in (GC_ODDS_FACTOR, 1 / GC_ODDS_FACTOR)]
        base_probability = 1 - self.non_base_probabilities.sum()
        full, *others = (
            build_emissions(tables, base_probability) for tables in (emissions, coarse, *variants)
        )
        return Hmms(full, np.concatenate(others, 2), self.non_base_probabilities)


def _fit_counts(batch: Batch, order: int) -> Array:
    """Run Baum–Welch at `COARSE_ORDER` on a subsample, then at `order` on all the bases."""
    unknown = bytes([bases.UNKNOWN])
    joined = unknown.join(batch.tolist()).replace(bytes([bases.MATE]), unknown)
    segments = [segment for segment in joined.split(unknown) if segment]
    subsample, complete = (
        pack(to_object_array([*selected, *map(bases.reverse_complement, selected)]))
        for selected in (segments[:: 1 + 2 * len(joined) // COARSE_BASE_COUNT], segments)
    )
    coding = [*INITIAL_CODON_EMISSIONS, *INITIAL_CODON_EMISSIONS[::-1, ::-1]]
    emissions = [np.array([*coding, [0.3, 0.2, 0.2, 0.3], [0.25] * 4]).T[None]]
    schedule = [(COARSE_ORDER, subsample)] * COARSE_ITERATION_COUNT + [(order, complete)] * 2
    for step_order, packed in schedule:
        counts = reestimate_counts(emissions, min(step_order, order), *packed)
        emissions = smooth_counts(counts)
    return counts.astype(np.float32)
