"""Lookups, formulas and orders between the columns of a table."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.table.relationships.formulas import propose_curves, propose_formulas
from oddbits.kinds.table.relationships.intervals import MIN_ROW_COUNT, Candidate, fit_intervals
from oddbits.kinds.table.relationships.lookups import propose_lookups
from oddbits.kinds.table.relationships.orders import find_orders
from oddbits.kinds.table.relationships.relationship import Relationship
from oddbits.kinds.table.relationships.sampling import subsample_rows

VIOLATION_KEY, EXPECTATION_KEY = "relationships.violation", "relationships.expectation"
MAX_BLOCK_FEATURE_COUNT = 128
MAX_ROW_COUNT = 20_000
ROWS_PER_KEY = 20
"""A lookup is fitted on more than `MAX_ROW_COUNT` rows if its keys would have fewer than this."""
MIN_POWER, MIN_NUMERIC_KEY_POWER = 0.5, 0.8
MAX_RELATIONSHIP_COUNT = 32
MAX_TARGET_COUNT = 4
"""The maximum number of relationships with the same target."""
SOURCE_COUNT, RANGE_COUNT = 4, 3


@dataclass(eq=False)
class Relationships(Model, tag="model.relationships"):
    """Lookups, formulas and orders between columns that hold in nearly all training rows.

    - `violation` (N): the largest surprisal of a violated relationship, in nats; 0 if all hold.
    - `expectation` (N×12): that surprisal; the index of the relationship's target; those of its
      first `SOURCE_COUNT` sources; and the ends of `RANGE_COUNT` expected ranges of the target.
      Unused entries are NaN.

    A wide table is searched in blocks of adjacent columns, so the time is linear in its width.
    """

    name = "relationships"
    forms = ("table",)
    supported_kinds = ("table",)
    quick = True
    statistic_names = ("violation", "expectation")
    likelihood_type = Likelihood.NONE

    relationships: list[Relationship] = learned()

    @np.errstate(all="ignore")
    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        candidates: list[Candidate] = []
        if len(batch) >= MIN_ROW_COUNT:
            block_count = math.ceil(batch.shape[1] / MAX_BLOCK_FEATURE_COUNT)
            for block in np.array_split(np.arange(batch.shape[1]), block_count):
                candidates += _find_candidates(batch, space, block)
        return replace(self, relationships=_select_relationships(candidates))

    @np.errstate(all="ignore")
    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        violations, indices = np.zeros(len(batch)), np.full(len(batch), -1)
        for index, relationship in enumerate(self.relationships):
            surprisals = relationship.compute_surprisals(batch)
            indices[surprisals > violations] = index
            np.maximum(violations, surprisals, out=violations)
        expectations = np.full((len(batch), 2 + SOURCE_COUNT + 2 * RANGE_COUNT), np.nan)
        expectations[:, 0] = violations
        for index in set(indices[indices >= 0].tolist()) if "expectation" in names else ():
            relationship, rows = self.relationships[index], np.flatnonzero(indices == index)
            features = [relationship.target, *relationship.sources[:SOURCE_COUNT]]
            ranges = relationship.compute_expected_ranges(batch[rows], RANGE_COUNT)
            expectations[rows, 1 : 1 + len(features)] = features
            expectations[rows, 2 + SOURCE_COUNT :] = ranges.reshape(len(rows), -1)
        return {"violation": violations, "expectation": expectations}


def _find_candidates(batch: Batch, space: Space, block: Array) -> Iterator[Candidate]:
    """Yield the fitted relationships between the features in `block`, formulas first."""
    rows, numbers = subsample_rows(batch, MAX_ROW_COUNT), block[space.levels[block] == 0]
    proposals = list(propose_lookups(batch, space.levels, block))
    if len(numbers) > 1:
        proposals = [*propose_formulas(rows, numbers), *propose_curves(rows, numbers), *proposals]
        yield from find_orders(rows, numbers, space.resolution)
    for proposal in proposals:
        key_count = len(np.unique(proposal.compute_keys(rows)))
        proposal_rows = subsample_rows(batch, max(MAX_ROW_COUNT, ROWS_PER_KEY * key_count))
        candidate = fit_intervals(proposal, proposal_rows, space.resolution[proposal.target])
        has_numeric_key = not space.levels[proposal.keys].all()
        if candidate.power >= (MIN_NUMERIC_KEY_POWER if has_numeric_key else MIN_POWER):
            yield candidate


def _select_relationships(candidates: list[Candidate]) -> list[Relationship]:
    """Keep the most powerful ones, and of those with about equal power the first."""
    selected: dict[tuple[frozenset[int], bool], Relationship] = {}
    target_counts: Counter[int] = Counter()
    for _, relationship in sorted(candidates, key=lambda candidate: -round(candidate.power, 1)):
        key = frozenset([relationship.target, *relationship.sources]), relationship.is_order
        if key not in selected and target_counts[relationship.target] < MAX_TARGET_COUNT:
            selected[key] = relationship
            target_counts[relationship.target] += 1
    return list(selected.values())[:MAX_RELATIONSHIP_COUNT]
