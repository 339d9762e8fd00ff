"""The default score of images: three statistics of texture, and three of overall shape."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, default_score
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.kinds.image.learned_features import CorruptionClassifier, FeatureDensity
from oddbits.scores.combination import Combination
from oddbits.scores.likelihood import Ratio, Statistic

BLANK_FRAME_SCORE = 100.0
MAX_DISCOUNT_THRESHOLD = 3.0
"""The surprisal of p = 0.05."""
DISCOUNT = 0.75
FULL_DISCOUNT_SAMPLE_COUNT = 1_500


@dataclass(eq=False)
class ImageScore(Combination, tag="score.image"):
    """A combination that also detects blank frames and discounts weak evidence from ratios.

    An image with less than a tenth of `min_edge_strength` gets `BLANK_FRAME_SCORE` added, because
    members fitted on a few dozen images can miss even a blank frame.

    A ratio is either decisive or mostly noise, so its surprisal up to `discount_threshold` is
    discounted. The threshold grows with the sample count, which the other members need more.
    """

    min_edge_strength: float = learned()
    discount_threshold: float = 0.0

    @property
    def needs(self) -> Collection[str]:
        return [*super().needs, "outline.edges"]

    def fit(self, examples: Examples) -> Self:
        min_edge_strength = float(examples.normal["outline.edges"].min())
        discount_threshold = MAX_DISCOUNT_THRESHOLD * min(
            len(examples) / FULL_DISCOUNT_SAMPLE_COUNT, 1
        )
        return replace(
            super().fit(examples),
            min_edge_strength=min_edge_strength,
            discount_threshold=discount_threshold,
        )

    def compute_surprisals(self, evidence: Evidence) -> Array:
        discount_threshold = [
            self.discount_threshold * isinstance(member, CorruptionClassifier | Ratio)
            for member in self.members
        ]
        surprisals = super().compute_surprisals(evidence)
        return surprisals - DISCOUNT * np.minimum(surprisals, discount_threshold)

    def __call__(self, evidence: Evidence) -> Array:
        return super().__call__(evidence) + BLANK_FRAME_SCORE * (
            evidence["outline.edges"] < self.min_edge_strength / 10
        )


@default_score("image")
def build_image_score(choice: Choice) -> Score:
    """Use the reference model's features if the chosen model gives none."""
    model, reference_features = choice.model, f"{choice.reference}.features"
    features = [f"{model}.features"] if "features" in choice.gives else []
    weights: dict[Score, float] = {
        CorruptionClassifier([*features, reference_features]): 2.0,
        FeatureDensity(features or [reference_features]): 1.25,
        Statistic("outline.distance"): 1.0,
        Statistic("outline.angle"): 1.0,
        Statistic("outline.turned"): 1.0,
    }
    if "log_prob" in choice.gives:
        weights[Ratio(model, choice.reference) if choice.is_comparable else Ratio(model)] = 1.0
    return ImageScore(list(weights), list(weights.values()))
