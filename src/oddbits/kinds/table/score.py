"""The default score of tables."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, default_score
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.kinds.table.relationships import EXPECTATION_KEY, VIOLATION_KEY
from oddbits.scores.combination import Combination, TailEstimator
from oddbits.scores.likelihood import Ratio, Statistic

MAIN_P_VALUE = 0.01
CELL_P_VALUE = 0.0015
"""A cell statistic with this p-value weighs as much as a main score with `MAIN_P_VALUE`."""
MIN_MEAN_EXCESS = 1.0
"""Cell statistics are in nats, so a tail steeper than e⁻ˣ is caused by noise or ties."""
MAX_VIOLATION_OFFSET = 5.0
"""In nats. With this limit, wrong training rows do not hide a gross violation."""


@dataclass(eq=False)
class TableScore(Score, tag="score.table"):
    """log(1/p + c Σ 1/qᵢ²), for the p-values p of the main score and qᵢ of the cell statistics.

    With the squares, a cell statistic barely changes the order of inliers, yet can flag a row
    alone. Without them this is Wilson's (2019) weighted harmonic mean.
    """

    main: Combination
    cell_statistics: list[str]
    tails: list[TailEstimator] = learned()

    @property
    def needs(self) -> Collection[str]:
        """The reason for a violation reads the expectation, which is computed along with it."""
        explanation_keys = [EXPECTATION_KEY] * (VIOLATION_KEY in self.cell_statistics)
        return [*self.main.needs, *self.cell_statistics, *explanation_keys]

    def fit(self, examples: Examples) -> Self:
        tails = [
            (_fit_violation_tail if key == VIOLATION_KEY else _fit_cell_tail)(examples.normal[key])
            for key in self.cell_statistics
        ]
        return replace(self, main=self.main.fit(examples), tails=tails)

    def __call__(self, evidence: Evidence) -> Array:
        score, weight = self.main(evidence), math.log(CELL_P_VALUE**2 / MAIN_P_VALUE)
        for key, tail in zip(self.cell_statistics, self.tails, strict=True):
            score = np.logaddexp(score, weight + 2 * tail(evidence[key]))
        return score


def _fit_cell_tail(surprisals: Array) -> TailEstimator:
    tail = TailEstimator.fit(surprisals)
    return replace(tail, mean_excess=max(tail.mean_excess, MIN_MEAN_EXCESS))


def _fit_violation_tail(surprisals: Array) -> TailEstimator:
    """Subtract the amount by which held-out violations are more frequent than their surprisal says.

    The causes are the number of relationships and their selection. The largest one is ignored.
    """
    if len((tail := _fit_cell_tail(surprisals)).knots) > 1:
        return tail  # The violations are frequent enough for their quantiles to calibrate them.
    log_fractions = np.log(np.arange(1, len(surprisals) + 1) / len(surprisals))
    offset = (np.sort(surprisals)[::-1] + log_fractions)[1:].max(initial=0)
    knots = np.array([min(offset, MAX_VIOLATION_OFFSET)])
    return replace(tail, knots=knots)


@default_score("table")
def build_table_score(choice: Choice) -> Score:
    """Combine the neighbor distance with statistics of single cells, which a distance dilutes.

    Those are the least probable cell, the most surprising violation of a relationship, and the cell
    that conflicts most with its row. If the chosen model does not give the last, its likelihood
    joins the main score instead.
    """
    members: list[Score] = [Statistic("neighbours.remoteness")]
    cell_statistics = ["marginal.extremity", VIOLATION_KEY]
    if "conflict" in choice.gives:
        cell_statistics.append(f"{choice.model}.conflict")
    elif "log_prob" in choice.gives:
        members.append(Ratio(choice.model))
    return TableScore(Combination(members, power=4.0), cell_statistics)
