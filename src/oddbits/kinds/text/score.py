"""The default score of text."""

from oddbits.core.score import Choice, Score, default_score
from oddbits.scores.likelihood import Statistic
from oddbits.scores.sequence import (
    combine_members,
    list_likelihood,
    list_ratios,
    mask_frequent,
    normalize_by_length,
)


@default_score("text")
def build_text_score(choice: Choice) -> Score:
    """Combine the likelihood statistics with those of the topic model."""
    members = list_likelihood(choice, 0.7) + list_ratios(choice)
    members += [(Statistic("topics.rarity"), 1.3), (Statistic("topics.incoherence"), 1.0)]
    return mask_frequent(choice, combine_members(normalize_by_length(members)))
