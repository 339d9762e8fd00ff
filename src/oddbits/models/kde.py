"""Bishop's kernel density novelty detector."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.errors import validate_number
from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models._tables import (
    convert_to_table,
    draw_training_rows,
    get_max_stored_count,
    replace_strays,
)
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.gaussians import log_sum_exp
from oddbits.numerics.metric import Standardizer
from oddbits.numerics.neighbours import NeighbourIndex

NEIGHBOUR_COUNT = 10
PROBE_COUNT = 250
MIN_BANDWIDTH = 1e-2
INVALID_CELL_DISTANCE = 10.0
"""The distance, in standard deviations, of an invalid or unexpectedly missing cell."""


@dataclass(eq=False)
class Kde(Model, tag="model.kde"):
    """A Gaussian kernel density around a bounded subsample of the training data.

    p(x) = (1/M) Σᵢ N(x; xᵢ, σ²I), over standardised columns or raw pixel values (Bishop, 1994). σ√D
    is the mean distance from a sample to its ten nearest neighbours. It is a density in the data's
    own units, not a code length. On images the nearest neighbour dominates, so it prefers plain
    images.

    >>> space = Space("image", (1, 1, 1))
    >>> model = Kde(width=2.0).fit(np.full((1, 1, 1, 1), 7, np.uint8), space, Training())
    >>> model.statistics(np.full((1, 1, 1, 1), 9, np.uint8), ["log_prob"])["log_prob"].round(3)
    array([-2.112])
    """

    name = "kde"
    forms = ("table", "image")
    quick = True
    statistic_names = ("log_prob",)
    incomparable_density = "a kernel estimate"
    likelihood_type = Likelihood.EXACT

    width: float = 0.0
    """σ, in standard deviations of a column or in pixel values. 0 means the rule above."""
    space: Space = learned()
    training_samples: Batch = learned()
    standardizer: Standardizer | None = learned()
    complete_columns: Array = learned()
    """The indices of the columns that had no missing cell in training."""
    sigma: float = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_number("width", self.width, 0, 1e30)
        samples = draw_training_rows(
            replace_strays(batch, space), training, get_max_stored_count(space)
        )
        fitted = replace(
            self,
            space=space,
            training_samples=samples,
            standardizer=None,
            complete_columns=np.zeros(0),
        )
        if space.form == "table":
            fitted.standardizer = Standardizer.fit(samples, space.levels)
            fitted.complete_columns = np.flatnonzero(~np.isnan(batch).any(0))
        fitted.sigma = float(self.width) or _estimate_bandwidth(fitted._centres)
        return fitted

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"log_prob": map_blocks(self._compute_log_density, batch, 128)}

    def sample(self, count: int, seed: int = 0) -> Batch:
        """Draw training samples, and add kernel noise to their numeric values."""
        rng = np.random.default_rng(seed)
        samples = self.training_samples[rng.integers(len(self.training_samples), size=count)]
        noise = rng.normal(0, self.sigma, samples.shape)
        if self.standardizer is None:
            return np.rint(samples + noise).clip(0, 255).astype(np.uint8)
        numbers, encoder = self.space.levels == 0, self.standardizer.encoder
        step = self.space.resolution[numbers]
        noise = noise[:, numbers] * encoder.scale[encoder.level < 0]
        samples[:, numbers] += np.rint(noise / step) * step
        return samples

    def _compute_log_density(self, samples: Batch) -> Array:
        if self.standardizer is None:
            points, invalid_count = _centre_pixels(samples, self.space), 0
        else:
            points = self.standardizer(samples)
            invalid_count = np.isinf(samples).sum(1) + np.isnan(
                samples[:, self.complete_columns]
            ).sum(1)
        exponents = points @ self._centres.T
        exponents -= self._half_squares
        exponents /= self.sigma**2
        query_terms = (np.vecdot(points, points) + invalid_count * INVALID_CELL_DISTANCE**2) / (
            2 * self.sigma**2
        )
        return log_sum_exp(exponents, 1) - query_terms - self._log_volume

    @cached_property
    def _centres(self) -> Array:
        if self.standardizer is None:
            return _centre_pixels(self.training_samples, self.space)
        return self.standardizer.transform_clipped(self.training_samples)

    @cached_property
    def _half_squares(self) -> Array:
        return np.vecdot(self._centres, self._centres) / 2

    @cached_property
    def _log_volume(self) -> float:
        count, width = self._centres.shape
        units = (
            np.log(self.standardizer.encoder.scale / self.standardizer.weight)
            if self.standardizer
            else 0
        )
        kernel = width * math.log(self.sigma * math.sqrt(2 * math.pi))
        return math.log(count) + kernel + float(np.sum(units))


def _centre_pixels(images: Batch, space: Space) -> Array:
    return convert_to_table(images, space)[0] - 128


def _estimate_bandwidth(centres: Array) -> float:
    distances = NeighbourIndex(centres).compute_distances(
        centres[:PROBE_COUNT], NEIGHBOUR_COUNT + 1
    )[:, 1:]
    mean = distances.sum() / max(distances.size, 1)
    return max(float(mean) / math.sqrt(centres.shape[1]), MIN_BANDWIDTH)
