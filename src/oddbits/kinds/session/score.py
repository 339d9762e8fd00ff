"""The default score of log sessions."""

from oddbits.core.score import Choice, Score, default_score
from oddbits.scores.likelihood import Ratio, Statistic


@default_score("session")
def build_session_score(choice: Choice) -> Score:
    """Score the violated invariants. A likelihood would flag every long session instead."""
    if "surprisal" in choice.gives:
        return Statistic(f"{choice.model}.surprisal")
    return Ratio(choice.model)
