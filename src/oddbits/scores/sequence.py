"""The components of the default scores of sequences."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score
from oddbits.core.space import Array
from oddbits.scores.by_length import LengthNormalized
from oddbits.scores.combination import Combination
from oddbits.scores.likelihood import Ratio, Statistic

SCORE_PER_NAT = 4.0
"""About the sum of the weights of a combination's members."""

type WeightedScores = list[tuple[Score, float]]


@dataclass(eq=False)
class FrequentSampleMask(Score, tag="score.frequent-sample-mask"):
    """A non-negative score, set to 0 for samples that are frequent in the training data.

    A log consists mostly of a few repeated lines. If they were ranked, one of them would lie at
    the threshold, and a small difference between two fits would flag all its occurrences.
    """

    score: Score
    mask_key: str
    """The key of the statistic that is nonzero for a frequent sample."""

    @property
    def needs(self) -> Collection[str]:
        return [*self.score.needs, self.mask_key]

    def fit(self, examples: Examples) -> Self:
        return replace(self, score=self.score.fit(examples))

    def __call__(self, evidence: Evidence) -> Array:
        return np.where(evidence[self.mask_key], 0.0, self.score(evidence))

    def compute_linear_scores(self, evidence: Evidence) -> Array:
        return self(evidence) / SCORE_PER_NAT

    def replace_score(self, score: Score) -> Self:
        """Return a copy that masks `score`, which is on the scale of one surprisal."""
        return replace(self, score=score)


def list_likelihood(choice: Choice, weight: float) -> WeightedScores:
    """Return the code length per symbol, which detects noise but favours simple samples."""
    if "cost" in choice.gives:
        return [(Statistic(f"{choice.model}.cost"), weight)]
    return [(Ratio(choice.model), weight)] if "log_prob" in choice.gives else []


def list_ratios(choice: Choice) -> WeightedScores:
    """Return the model's likelihood ratios, in which entropy cancels."""
    ratios = {
        "log_prob": Ratio(choice.model, choice.reference),
        "unexplained": Statistic(f"{choice.model}.unexplained"),
    }
    return [(score, 1.0) for statistic, score in ratios.items() if statistic in choice.gives]


def normalize_by_length(members: WeightedScores) -> WeightedScores:
    return [(LengthNormalized(score), weight) for score, weight in members]


def combine_members(members: WeightedScores) -> Score:
    scores, weights = zip(*members, strict=True)
    return Combination(list(scores), list(weights), power=1.5)


def mask_frequent(choice: Choice, score: Score) -> Score:
    return (
        FrequentSampleMask(score, f"{choice.model}.routine") if "routine" in choice.gives else score
    )
