"""Local intrinsic dimension, read from a flow's Jacobian."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, method
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.scores.combination import Combination
from oddbits.scores.likelihood import Ratio

ANCHOR_COUNT = 8
NEIGHBOUR_COUNT = 256
MIN_VARIANCE_RATIO = 0.003
"""A direction counts as a dimension above this fraction of the largest local variance."""
THRESHOLD_RANGE = (1e-6, 1e3)
BISECTION_COUNT = 20


def compute_lid(spectrum: Array, threshold: float) -> Array:
    """Return a smooth count of the singular values that exceed `threshold`.

    >>> compute_lid(np.array([[[1, 1, 0.001], [1, 1, 1]]]), 0.1).round(3)
    array([2.])
    """
    powers = (spectrum[:, 0].astype(np.float64) / threshold) ** 4
    return (spectrum[:, 1] * powers / (1 + powers)).sum(1)


def estimate_pca_dimension(points: Array) -> float:
    """Return the mean local PCA dimension at a few of the points (Fukunaga and Olsen, 1971)."""
    counts = []
    for anchor in points[:: -(-len(points) // ANCHOR_COUNT)]:
        neighbours = points[np.argsort(np.square(points - anchor).sum(1))[:NEIGHBOUR_COUNT]]
        centred = neighbours - neighbours.mean(0, np.float64)
        variances = np.linalg.eigvalsh(centred @ centred.T)
        counts.append(np.sum(variances > MIN_VARIANCE_RATIO * variances[-1]))
    return float(np.mean(counts))


@dataclass(eq=False)
class NegativeLid(Score, tag="score.negative-lid"):
    """−LID, with the threshold at which the mean LID of inliers equals the local PCA dimension."""

    model: str
    threshold: float = learned()

    @property
    def needs(self) -> Collection[str]:
        return (f"{self.model}.spectrum", f"{self.model}.coordinates")

    def fit(self, examples: Examples) -> Self:
        spectrum, points = (examples.normal[key] for key in self.needs)
        target, (low, high) = estimate_pca_dimension(points), THRESHOLD_RANGE
        for _ in range(BISECTION_COUNT):
            middle = (low * high) ** 0.5
            is_above_target = compute_lid(spectrum, middle).mean() > target
            low, high = (middle, high) if is_above_target else (low, middle)
        return replace(self, threshold=high)

    def __call__(self, evidence: Evidence) -> Array:
        return -compute_lid(evidence[f"{self.model}.spectrum"], self.threshold)


@method("lid")
def lid(choice: Choice) -> Score:
    """Flags a sample whose likelihood or local intrinsic dimension is low, under a flow.

    LID(x) counts the large singular values of the latent-to-data Jacobian at x. A likely sample
    with low LID lies in a thin region with little probability mass (Kamkari et al., 2024). The
    paper tunes its two thresholds on outliers; here a smooth minimum of the two tail probabilities
    is used. Outliers with the likelihood and the dimension of inliers go undetected.
    """
    return Combination([Ratio(choice.model), NegativeLid(choice.model)], power=8.0)
