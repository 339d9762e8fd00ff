"""The default score of series."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import numpy as np

from oddbits.core.score import Choice, Evidence, Score, default_score
from oddbits.core.space import Array
from oddbits.scores.likelihood import Ratio

WEIGHTS = {
    "moments_distance": 1.25,
    "range_distance": 3.0,
    "innovation_4": 1.0,
    "level_change": 1.0,
    "log_energy_16": 1.0,
    "log_energy_64": 0.25,
    "novelty_squared": 3.0,
    "activity": 13.0,
}
STEPS = {
    "novelty": [10.0, 1.5, 16.0, 4.0],
    "extremity": [10.0, 1.25, 16.0, 1.0],
    "flatness": [10.0, 1.25, 16.0, 6.0],
    "spike": [8.5, 1.03, 24.0, 4.0],
}
SUM_WEIGHT = 0.2
"""The weight of the sum within a step, where it orders the rows."""


@dataclass(eq=False)
class SeriesScore(Score, tag="score.series"):
    """The maximum of Σ wᵢ log(1 + sᵢ) over window statistics sᵢ, and of smooth steps.

    The sum ranks the rows, and no one statistic dominates it. It dilutes a change in one channel of
    many, so steps in the extremity and the flatness let one channel flag a row. A step in the
    row's own innovation makes the highest scores of inliers nearly independent. Those determine
    the threshold far more precisely than the few long runs in which the sum is high.
    """

    weights: dict[str, float]
    steps: dict[str, list[float]]
    """For each statistic, the height, midpoint and exponent of its step, and the slope after it."""

    @property
    def needs(self) -> Collection[str]:
        return [*self.weights, *self.steps]

    def __call__(self, evidence: Evidence) -> Array:
        terms = [weight * np.log1p(evidence[key]) for key, weight in self.weights.items()]
        score = total = reduce(np.add, terms)  # `np.sum` would add one row in another order.
        for key, (height, midpoint, exponent, slope) in self.steps.items():
            ratio = evidence[key] / midpoint
            step = height - height / (1 + ratio**exponent) + slope * np.log(ratio.clip(min=1))
            score = np.maximum(score, step + SUM_WEIGHT * total)
        return score


@default_score("series")
def build_series_score(choice: Choice) -> Score:
    """Combine the window statistics. A model without them is scored by its likelihood."""
    if "extremity" not in choice.gives:
        return Ratio(choice.model)
    weights = {f"{choice.model}.{name}": weight for name, weight in WEIGHTS.items()}
    return SeriesScore(weights, {f"{choice.model}.{name}": step for name, step in STEPS.items()})
