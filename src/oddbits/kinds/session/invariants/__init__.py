"""The default model of log sessions."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.kinds.session.encoding import CUT, PackedSessions
from oddbits.kinds.session.invariants.rules import SessionRules
from oddbits.numerics.sampling import find_first_indices

BLOCK_SIZE = 2_048


@dataclass(eq=False)
class Invariants(Model, tag="model.invariants"):
    """The rules on event counts and order that almost every training session of a log satisfies.

    - `surprisal` (N): log(1 + Σ exp(s)) over the surprisals s of the violated rules, in nats.
    - `violation` (N×4): the type, the two symbols and the bound of the rule to report.
    - `log_prob` (N): that of a first-order Markov chain over the events.
    """

    name = "invariants"
    forms = ("session",)
    quick = True
    statistic_names = ("surprisal", "violation", "log_prob")
    likelihood_type = Likelihood.EXACT

    rules: SessionRules = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        if training.perturb:
            batch = training.perturb(batch, np.random.default_rng(training.seed))
        sessions = PackedSessions.from_batch(batch)
        return replace(self, rules=SessionRules.fit(sessions, int(space.levels[0])))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        distinct_rows, indices = np.unique(find_first_indices(batch.tolist()), return_inverse=True)
        blocks = np.array_split(batch[distinct_rows], 1 + len(distinct_rows) // BLOCK_SIZE)
        columns = np.concatenate(list(map(self._compute_columns, blocks)))[indices]
        return {"log_prob": columns[:, 0], "surprisal": columns[:, 1], "violation": columns[:, 2:]}

    def _compute_columns(self, batch: Batch) -> Array:
        sessions, counts = PackedSessions.from_batch(batch), self.rules.transition_counts
        rows, previous, following = sessions.get_transitions()
        # One pseudocount is spread over every symbol but `CUT`.
        probabilities = (counts[previous, following] + 1 / (len(counts) - 1)) / (
            counts.sum(1) - counts[:, CUT] + 1
        )[previous]
        log_probs = np.bincount(rows, np.log(probabilities), len(batch))
        return np.column_stack([log_probs, *self.rules.find_violations(sessions)])
