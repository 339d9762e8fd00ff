"""The reference model of log sessions."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from math import lgamma
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.session.encoding import CUT, decode_session


@dataclass(eq=False)
class EventCounts(Model, tag="model.event-counts"):
    """An adaptive code for the events of a log session, which needs no training.

    Each event, and the end of the session, has the probability (n + ½) / Σ(n + ½), from its count n
    in the session so far (Krichevsky and Trofimov, 1981).
    """

    name = "event-counts"
    forms = ("session",)
    quick = True
    statistic_names = ("log_prob",)
    likelihood_type = Likelihood.EXACT
    is_trained = False

    symbol_count: int = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return replace(self, symbol_count=int(space.levels[0]))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"log_prob": np.fromiter(map(cache(self._compute_log_prob), batch), float)}

    def _compute_log_prob(self, sample: bytes) -> float:
        counts = Counter(symbol for symbol in decode_session(sample)[1:] if symbol != CUT)
        prior = (self.symbol_count - 1) / 2
        numerator = sum(lgamma(count + 0.5) - lgamma(0.5) for count in counts.values())
        return numerator + lgamma(prior) - lgamma(prior + counts.total())
