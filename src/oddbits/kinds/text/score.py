"""The default score of text."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from oddbits.core.score import Choice, Evidence, Examples, Score, default_score
from oddbits.core.space import Array
from oddbits.scores.likelihood import Statistic
from oddbits.scores.sequence import (
    combine_members,
    list_likelihood,
    list_ratios,
    mask_frequent,
    normalize_by_length,
)

EMPTY_LINE_PENALTY = 1_000.0


@dataclass(eq=False)
class EmptyLinePenalty(Score, tag="score.empty-line-penalty"):
    """`score`, raised for an empty line, which has no symbol that a model could find surprising."""

    score: Score

    @property
    def needs(self) -> Collection[str]:
        return self.score.needs

    def fit(self, examples: Examples) -> Self:
        return replace(self, score=self.score.fit(examples))

    def __call__(self, evidence: Evidence) -> Array:
        return self.score(evidence) + EMPTY_LINE_PENALTY * (evidence["dimensions"] == 1)


@default_score("text")
def build_text_score(choice: Choice) -> Score:
    """Combine the likelihood statistics with those of the topic model."""
    members = list_likelihood(choice, 0.7) + list_ratios(choice)
    members += [(Statistic("topics.rarity"), 1.3), (Statistic("topics.incoherence"), 1.0)]
    return mask_frequent(choice, EmptyLinePenalty(combine_members(normalize_by_length(members))))
