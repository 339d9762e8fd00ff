"""The default scores of embeddings, whether they are the input or come from an encoder."""

from dataclasses import dataclass, replace
from typing import Self

from oddbits.core.score import Choice, Examples, Score
from oddbits.scores.combination import Combination, HarmonicCombination, TailEstimator
from oddbits.scores.likelihood import Ratio
from oddbits.scores.sequence import FrequentSampleMask

DENSITY_WEIGHT = 0.98


@dataclass(eq=False)
class InSampleCombination(Combination, tag="score.in-sample-combination"):
    """A combination whose tails are estimated on the samples that its members were fitted on.

    Files of formats 1 and 2 hold it. Each member is a whole detector that has cross-fitted its
    own components.
    """

    def fit(self, examples: Examples) -> Self:
        members = [member.fit(examples) for member in self.members]
        tails = [TailEstimator.fit(member(examples.normal)) for member in members]
        return replace(self, members=members, tails=tails)


def build_embedding_score(choice: Choice, kind_score: Score) -> Score:
    """Combine an encoder's density with the kind's score, which detects what it ignores."""
    if isinstance(kind_score, FrequentSampleMask):
        return kind_score.replace_score(combine_with_density(choice, kind_score.score))
    return combine_with_density(choice, kind_score)


def combine_with_density(choice: Choice, other_score: Score) -> Score:
    weights = [DENSITY_WEIGHT, 1 - DENSITY_WEIGHT]
    return HarmonicCombination([Ratio(choice.model), other_score], weights)
