"""The default score of each kind, composed of the other scores."""

from oddbits.core.score import DEFAULT_SCORES, Choice, Score, method
from oddbits.scores import embedded
from oddbits.scores.combination import Combination
from oddbits.scores.likelihood import Ratio


@method("auto")
def auto(choice: Choice) -> Score:
    """The default: several statistics of the chosen model, combined."""
    if "embedding" in choice.gives and choice.default:
        return embedded.build_embedding_score(choice, auto(choice.default))
    score: Score = DEFAULT_SCORES.get(choice.kind, build_ratio_combination)(choice)
    return score


def build_ratio_combination(choice: Choice) -> Score:
    """Combine both likelihoods and their ratio, if a kind registers no default."""
    return Combination(
        [Ratio(choice.model), Ratio(choice.reference), Ratio(choice.model, choice.reference)]
    )
