"""The default score of photos: the peaks of several maps, and statistics of the whole photo."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, default_score
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.kinds.image.score import build_image_score
from oddbits.scores.combination import HarmonicCombination

PIXEL_MODEL_WEIGHT = 0.02
CHANNEL_WEIGHTS = (1.0, 0.03, 0.5)
"""The prior weights of the main, the coarse and the fine map."""
LINE_WEIGHT = 0.3
GLOBAL_WEIGHT = 0.003
VARIED_WEIGHT = 0.05
"""Among varied subjects every photo has unfamiliar patches, so the distance of the whole photo has
the weight 1, and the other weights are multiplied by this."""
GRADIENT_WEIGHT = 0.35
"""The weight of the main map in its mean with that of an encoder."""
ENCODER_WEIGHT = 5.0
"""The prior weight of that mean, which is more reliable than the main map alone."""
PEAK_CELL_COUNT = 6
LINE_PEAK_CELL_COUNT = 24
MIN_FULL_CELL_COUNT = 2_500
"""The peak of a smaller map has proportionally fewer cells."""
MIN_PEAK = 0.1
MIN_DISTANCE = 0.02
SCALE_QUANTILE = 0.9
MIN_SCALE = 0.15
TAIL_START = 4.0
MAP_QUANTILE = 0.95


@dataclass(eq=False)
class PhotoScore(Score, tag="score.photo"):
    """log Σ wₖ exp(zₖ), where zₖ estimates the surprisal of statistic k among photos of a product.

    That is the harmonic mean of p-values (Wilson, 2019). Each statistic is a logarithm. It is
    standardized by its median and its `SCALE_QUANTILE`, which a few stray photos do not change.
    `MIN_SCALE` keeps a trivial change from counting much if the photos are nearly identical.
    """

    models: list[str]
    """The names of the patch models. The first is `patches`."""
    medians: Array = learned()
    """Products × statistics. The last row is for a product that has no examples."""
    scales: Array = learned()
    limit: float = learned()
    """The score that a fraction `MAP_QUANTILE` of the inliers stay below."""
    peak_ratios: Array = learned()
    """For each map, the usual ratio of its maximum to its peak."""

    @property
    def needs(self) -> Collection[str]:
        keys = [f"{model}.{name}" for model in self.models for name in ("maps", "distance")]
        return keys + [f"patches.{name}" for name in ("lines", "offset", "product", "is_varied")]

    def fit(self, examples: Examples) -> Self:
        evidence = examples.normal
        values, products = self._compute_values(evidence), evidence["patches.product"]
        subsets = [values[products == index] for index in range(int(products.max()) + 1)]
        subsets = [subset if len(subset) else values for subset in (*subsets, values)]
        quantiles = [np.quantile(subset, [0.5, SCALE_QUANTILE], 0) for subset in subsets]
        medians, highs = np.stack(quantiles, 1)
        scales = np.maximum((highs - medians) / math.log(0.5 / (1 - SCALE_QUANTILE)), MIN_SCALE)
        maxima = np.column_stack([item.max((1, 2)) for item in self._list_maps(evidence)])
        ratios = np.median((maxima.clip(0) + MIN_PEAK) / np.exp(values[:, :-2]), 0)
        score = replace(self, medians=medians, scales=scales, peak_ratios=ratios)
        limit = np.quantile(score._combine_values(evidence, values), MAP_QUANTILE)
        return replace(score, limit=float(limit))

    def __call__(self, evidence: Evidence) -> Array:
        return self._combine_values(evidence, self._compute_values(evidence))

    def compute_linear_scores(self, evidence: Evidence) -> Array:
        """The statistics are logarithms, so far in the tail their surprisal grows as a square."""
        scores = self(evidence)
        return scores + (scores - TAIL_START).clip(0) ** 2 / 2

    def localize(self, evidence: Evidence) -> Array:
        """Divide each map by the maximum that alone would reach `limit`, and take the largest."""
        medians, scales = self._get_moments(evidence)
        log_peaks = medians + scales * (self.limit - self._log_weights)
        limits = (np.exp(log_peaks[:, :-2]) * self.peak_ratios).astype(np.float32)
        return ((np.array(self._list_maps(evidence)) + MIN_PEAK) / limits.T[..., None, None]).max(0)

    @property
    def _log_weights(self) -> Array:
        weights = [*CHANNEL_WEIGHTS[: len(self.peak_ratios) - 1], LINE_WEIGHT]
        weights[0] *= ENCODER_WEIGHT ** (len(self.models) - 1)
        return np.log([*weights, GLOBAL_WEIGHT, GLOBAL_WEIGHT])

    def _list_maps(self, evidence: Evidence) -> list[Array]:
        """Average an encoder's map into the main one: they agree on a defect and not on noise."""
        main, *others = np.moveaxis(evidence["patches.maps"], 1, 0)
        for model in self.models[1:]:
            main = GRADIENT_WEIGHT * main + (1 - GRADIENT_WEIGHT) * evidence[f"{model}.maps"][:, 0]
        return [main, *others, evidence["patches.lines"]]

    def _compute_values(self, evidence: Evidence) -> Array:
        *maps, lines = self._list_maps(evidence)
        peaks = [_compute_peaks(item, PEAK_CELL_COUNT) for item in maps]
        peaks.append(_compute_peaks(lines, LINE_PEAK_CELL_COUNT))
        distances = evidence[f"{self.models[-1]}.distance"] + MIN_DISTANCE
        return np.column_stack([*np.log(peaks), evidence["patches.offset"], np.log(distances)])

    def _get_moments(self, evidence: Evidence) -> tuple[Array, Array]:
        rows = evidence["patches.product"].astype(int).clip(max=len(self.medians) - 1)
        return self.medians[rows], self.scales[rows]

    def _combine_values(self, evidence: Evidence, values: Array) -> Array:
        medians, scales = self._get_moments(evidence)
        terms = (values - medians) / scales + self._log_weights
        is_varied = evidence["patches.is_varied"] > 0
        terms[is_varied, :-1] += math.log(VARIED_WEIGHT) - self._log_weights[0]
        terms[is_varied, -1] -= math.log(GLOBAL_WEIGHT)
        return np.logaddexp.reduce(terms, 1)


@default_score("photo")
def build_photo_score(choice: Choice) -> Score:
    """Add the gradient patches to the chosen model, which is a patch model or a pixel model."""
    if "maps" in choice.gives:
        return PhotoScore(list(dict.fromkeys(["patches", choice.model])))
    members = [PhotoScore(["patches"]), build_image_score(choice)]
    return HarmonicCombination(members, [1 - PIXEL_MODEL_WEIGHT, PIXEL_MODEL_WEIGHT])


def _compute_peaks(maps: Array, max_count: int) -> Array:
    """Return `MIN_PEAK` plus the mean of the highest values of each of N×h×w `maps`."""
    values = maps.reshape(len(maps), -1)
    count = min(math.ceil(max_count * values.shape[1] / MIN_FULL_CELL_COUNT), max_count)
    return np.partition(values, -count, 1)[:, -count:].mean(1, float).clip(0) + MIN_PEAK
