"""The default score of photos: local statistics, with global ones at a small prior weight."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, default_score
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.kinds.image.score import build_image_score
from oddbits.numerics.resampling import blur_map
from oddbits.scores.combination import HarmonicCombination
from oddbits.scores.likelihood import Statistic

GLOBAL_WEIGHT = 0.02
GRADIENT_WEIGHT = 0.5
"""The weight of the gradient patches relative to those of an encoder."""
MAX_PEAK_CELL_COUNT = 20
MAX_PEAK_FRACTION = 1 / 300
MAP_QUANTILE = 0.95
MAP_SIGMA = 1.0
"""In map cells."""
MIN_DIVISOR = 1e-2
"""It applies if the training images are all equal. Whitened distances are usually above 1."""


@dataclass(eq=False)
class PatchScore(Score, tag="score.patches"):
    """The peak of a weighted mean of the models' maps.

    The maps are averaged before the peak is taken, because they agree on the position of a defect
    and not on that of their noise. Each is divided by the spread of its peak among inliers.
    """

    weights: dict[str, float]
    """The weight of each map, by its statistic key."""
    spreads: Array = learned()
    map_limit: float = learned()
    """The value that the maps of a fraction `MAP_QUANTILE` of the inliers stay below everywhere."""

    @property
    def needs(self) -> Collection[str]:
        return list(self.weights)

    def fit(self, examples: Examples) -> Self:
        peaks = np.column_stack([_compute_peaks(examples.normal[key]) for key in self.weights])
        spreads = np.abs(peaks - np.median(peaks, 0)).mean(0).clip(MIN_DIVISOR)
        score = replace(self, spreads=spreads, map_limit=1.0)
        limit = np.quantile(score.localize(examples.normal).max((1, 2)), MAP_QUANTILE)
        return replace(score, map_limit=max(float(limit), MIN_DIVISOR))

    def __call__(self, evidence: Evidence) -> Array:
        return _compute_peaks(self._average_maps(evidence))

    def localize(self, evidence: Evidence) -> Array:
        maps = self._average_maps(evidence) / self.map_limit
        return np.array([blur_map(values, MAP_SIGMA) for values in maps], np.float32)

    def _average_maps(self, evidence: Evidence) -> Array:
        weights = (list(self.weights.values()) / self.spreads).astype(np.float32)
        return np.tensordot(weights / weights.sum(), [evidence[key] for key in self.weights], 1)


@default_score("photo")
def build_photo_score(choice: Choice) -> Score:
    """Add the gradient patches to the chosen model, which is a patch model or a pixel model."""
    map_weights = {"patches.map": GRADIENT_WEIGHT}
    members: list[Score] = [Statistic("patches.exposure")]
    if "map" in choice.gives:
        map_weights.setdefault(f"{choice.model}.map", 1.0)
        members += [Statistic(f"{name}.distance") for name in sorted({"patches", choice.model})]
    else:
        members.append(build_image_score(choice))
    weights = [1 - GLOBAL_WEIGHT] + [GLOBAL_WEIGHT / len(members)] * len(members)
    return HarmonicCombination([PatchScore(map_weights), *members], weights)


def _compute_peaks(maps: Array) -> Array:
    """Return the mean of the highest values of each of N×h×w `maps`."""
    values = maps.reshape(len(maps), -1)
    count = min(math.ceil(MAX_PEAK_FRACTION * values.shape[1]), MAX_PEAK_CELL_COUNT)
    return np.partition(values, -count, 1)[:, -count:].mean(1, np.float64)
