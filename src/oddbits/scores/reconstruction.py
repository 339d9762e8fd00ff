"""Distance from a learned manifold."""

from oddbits.core.score import Choice, Score, method
from oddbits.scores.likelihood import Statistic


@method("reconstruction")
def reconstruction(choice: Choice) -> Score:
    """The squared distance from a sample to its projection on an injective flow's manifold.

    S = ‖x − g(u(x))‖² (Brehmer and Cranmer, 2020). It misses outliers that lie on the manifold, and
    samples so simple that any manifold passes near them.
    """
    return Statistic(f"{choice.model}.reconstruction")
