"""The default scores of embeddings, whether they are the input or come from an encoder."""

from oddbits.core.score import Choice, Score
from oddbits.scores.combination import HarmonicCombination
from oddbits.scores.likelihood import Ratio
from oddbits.scores.sequence import FrequentSampleMask

DENSITY_WEIGHT = 0.98


def build_embedding_score(choice: Choice, kind_score: Score) -> Score:
    """Combine an encoder's density with the kind's score, which detects what it ignores."""
    if isinstance(kind_score, FrequentSampleMask):
        return kind_score.replace_score(combine_with_density(choice, kind_score.score))
    return combine_with_density(choice, kind_score)


def combine_with_density(choice: Choice, other_score: Score) -> Score:
    weights = [DENSITY_WEIGHT, 1 - DENSITY_WEIGHT]
    return HarmonicCombination([Ratio(choice.model), other_score], weights)
