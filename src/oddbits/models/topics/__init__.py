"""A topic model of the words of a line."""

__lazy_modules__ = ["oddbits.models.topics.kernel"]

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.model import Likelihood as Likelihood
from oddbits.core.model import Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.models._sequences import select_training_samples, skip_duplicates
from oddbits.models.topics.kernel import (
    UnigramMixture,
    WordTable,
    build_word_table,
    compute_summary,
    fit_mixture,
    hash_words,
)
from oddbits.numerics.ragged import map_packed, pack

MIN_LINES_PER_TOPIC = 10
MAX_TOPIC_COUNT = 1024


@dataclass(eq=False)
class Topics(Model, tag="model.topics"):
    """A mixture of word frequencies, which models the co-occurrence of words but not their order.

    P(words) = Σₖ πₖ Πᵢ P(wordᵢ | k), a mixture of unigrams (Nigam, McCallum, Thrun and Mitchell,
    2000) over clusters of lines. It ignores order, case and punctuation, so it is not a code for
    the line. Its statistics are in nats per word, and `summary` holds both:

    - `rarity`: −log P.
    - `incoherence`: the log-ratio of the unigram model to the mixture, which is high for known
      words in an unusual combination.
    """

    name = "topics"
    forms = ("sequence",)
    supported_kinds = ("text", "log")
    quick = True
    statistic_names = ("rarity", "incoherence", "summary")

    topics: int = 256
    """The maximum number of topics. It is reduced for a small training set."""
    mixture: list[Array] = learned()
    """The fields of a `UnigramMixture`."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_integer("topics", self.topics, 1, MAX_TOPIC_COUNT)
        batch, rng = select_training_samples(batch, training), np.random.default_rng(training.seed)
        topic_count = min(self.topics, 1 + len(batch) // MIN_LINES_PER_TOPIC)
        return replace(self, mixture=list(fit_mixture(*hash_words(*pack(batch)), topic_count, rng)))

    @skip_duplicates
    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        mixture = UnigramMixture(*self.mixture)
        summary = map_packed(partial(compute_summary, mixture, self._word_table), batch)
        return {"rarity": summary[:, 0], "incoherence": summary[:, 1], "summary": summary}

    @cached_property
    def _word_table(self) -> WordTable:
        return build_word_table(UnigramMixture(*self.mixture))
