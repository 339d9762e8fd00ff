"""Combination of scores on the common scale of tail probabilities."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Evidence, Examples, Score, select_rows
from oddbits.core.space import Array
from oddbits.core.stored import Stored, learned

KNOT_COUNT = 12
TAIL_SAMPLE_COUNT = 10
INNER_FOLD_COUNT = 3
ROUNDING_TOLERANCE = 1e-5
"""A network's output varies by less than this with the batch size."""
PARETO_START = math.log(10)
"""The surprisal of the 90th percentile."""
PARETO_SHAPE = 0.25


@dataclass(eq=False)
class TailEstimator(Stored, tag="tail-estimator"):
    """The surprisal −log Pr(an inlier scores higher), interpolated between quantiles.

    Ranks saturate at the largest training score, so beyond the last quantile the tail is
    exponential with the observed mean excess.

    >>> tail = TailEstimator.fit(np.random.default_rng(0).exponential(size=100_000))
    >>> tail(np.array([1.0, 3.0, 20.0])).round()
    array([ 1.,  3., 20.])
    """

    knots: Array
    surprisals: Array
    mean_excess: float

    @classmethod
    def fit(cls, scores: Array) -> TailEstimator:
        max_surprisal = np.log(np.clip(len(scores) / TAIL_SAMPLE_COUNT, 2, 50))
        surprisals = np.linspace(0, max_surprisal, KNOT_COUNT)
        knots, first_indices = np.unique(
            np.quantile(scores, 1 - np.exp(-surprisals)), return_index=True
        )
        excesses = scores[scores >= knots[-1]] - knots[-1]
        rounding = ROUNDING_TOLERANCE * (1 + abs(knots[-1]))
        mean_excess = max(excesses.mean(), scores.std() / 20, rounding / 10)
        return cls(knots + rounding, surprisals[first_indices], float(mean_excess))

    def __call__(self, scores: Array) -> Array:
        excesses = np.maximum(scores - self.knots[-1], 0) / self.mean_excess
        return np.interp(scores, self.knots, self.surprisals) + excesses


@dataclass(eq=False)
class Combination(Score, tag="score.combination"):
    """The `power`-norm of the members' weighted surprisals, −log pₘ.

    Power 1 is Fisher's method, and a large power approaches Tippett's minimum p-value. The members
    are dependent, so the result is calibrated like any other score. The tail of a member that
    requires fitting is estimated by cross-fitting.
    """

    members: list[Score]
    weights: list[float] | None = None
    power: float = 1.0
    tails: list[TailEstimator] = learned()

    @property
    def needs(self) -> Collection[str]:
        return [key for member in self.members for key in member.needs]

    @property
    def corrupted_needs(self) -> Collection[str]:
        return [key for member in self.members for key in member.corrupted_needs]

    def fit(self, examples: Examples) -> Self:
        tails = [TailEstimator.fit(cross_fit_scores(member, examples)) for member in self.members]
        return replace(self, members=[member.fit(examples) for member in self.members], tails=tails)

    def compute_surprisals(self, evidence: Evidence) -> Array:
        """Return each member's −log p, as N×members."""
        pairs = zip(self.members, self.tails, strict=True)
        return np.stack([tail(member(evidence)) for member, tail in pairs], 1)

    def __call__(self, evidence: Evidence) -> Array:
        weighted = np.minimum(self.compute_surprisals(evidence), 1e30) * (self.weights or 1.0)
        return (weighted**self.power).sum(1) ** (1 / self.power)

    def localize(self, evidence: Evidence) -> Array | None:
        return self.members[0].localize(evidence)


@dataclass(eq=False)
class HarmonicCombination(Combination, tag="score.harmonic-combination"):
    """−log of the harmonic mean of the members' p-values, with prior `weights` that sum to 1.

    The combined p-value is at most about pₘ / wₘ for every member m (Wilson, 2019). So 1 − AUROC is
    at most about 1 / wₘ times that of member m, however poor the other members are. Above its 90th
    percentile a member's surprisal grows only logarithmically, as under a Pareto tail, so that an
    extreme score of a member with a small weight does not cancel the weights.

    The tails are estimated on the samples that the members were fitted on, so each member must
    either need no fit or cross-fit its own components.
    """

    def fit(self, examples: Examples) -> Self:
        members = [member.fit(examples) for member in self.members]
        tails = [_fit_robust_tail(member(examples.normal)) for member in members]
        return replace(self, members=members, tails=tails)

    def compute_surprisals(self, evidence: Evidence) -> Array:
        surprisals = super().compute_surprisals(evidence)
        excesses = np.maximum(surprisals - PARETO_START, 0)
        return (
            np.minimum(surprisals, PARETO_START) + np.log1p(PARETO_SHAPE * excesses) / PARETO_SHAPE
        )

    def __call__(self, evidence: Evidence) -> Array:
        return self._combine(self.compute_surprisals(evidence))

    def compute_linear_scores(self, evidence: Evidence) -> Array:
        return self._combine(super().compute_surprisals(evidence))

    def _combine(self, surprisals: Array) -> Array:
        return np.logaddexp.reduce(surprisals + np.log(self.weights or 1 / len(self.members)), 1)


def _fit_robust_tail(scores: Array) -> TailEstimator:
    """Take the tail's scale from the median and the 90th percentile, which ignore extreme scores.

    The first knot lies far below the scores, so that their order is kept at both ends.
    """
    surprisals = np.linspace(0, PARETO_START, KNOT_COUNT)
    quantiles = np.quantile(scores, 1 - np.exp(-surprisals))
    rounding = ROUNDING_TOLERANCE * (1 + abs(quantiles[-1]))
    scale = max((quantiles[-1] - np.median(scores)) / np.log(5), scores.std() / 20, rounding)
    knots, first_indices = np.unique(quantiles + rounding, return_index=True)
    return TailEstimator(
        np.r_[knots[0] - 100 * scale, knots], np.r_[-1, surprisals[first_indices]], float(scale)
    )


def cross_fit_scores(score: Score, examples: Examples) -> Array:
    """Return the score of each inlier in `examples`, from a fit that excluded it."""
    if not score.requires_fit or len(examples) < INNER_FOLD_COUNT:
        return score.fit(examples)(examples.normal)
    fold = np.arange(len(examples)) * INNER_FOLD_COUNT // len(examples)
    masks = [fold == index for index in range(INNER_FOLD_COUNT)]
    return np.concatenate(
        [score.fit(examples[~mask])(select_rows(examples.normal, mask)) for mask in masks]
    )
