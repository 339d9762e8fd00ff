"""The default score of DNA reads."""

from oddbits.core.score import Choice, Score, default_score
from oddbits.scores.likelihood import Statistic
from oddbits.scores.sequence import (
    combine_members,
    list_likelihood,
    list_ratios,
    mask_frequent,
    normalize_by_length,
)


@default_score("dna")
def build_dna_score(choice: Choice) -> Score:
    """Combine the likelihood statistics with the GC shift, if the model computes it."""
    members = list_likelihood(choice, 0.7) + list_ratios(choice)
    if "gc_shift" in choice.gives:
        members += [(Statistic(f"{choice.model}.gc_shift"), 1.3)]
    return mask_frequent(choice, combine_members(normalize_by_length(members)))
