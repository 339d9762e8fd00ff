"""Densities of the directions of vectors from their centre."""

__lazy_modules__ = ["scipy.sparse", "scipy.special"]

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.special import hyp0f1

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.gaussians import log_sum_exp
from oddbits.numerics.sphere import normalize_rows

CONCENTRATION = 20.0
FINEST_POINTS_PER_MODE = 4
MIN_MODE_COUNT = 16
ITERATION_COUNT = 5
BLOCK_SIZE = 256
RESOLUTIONS = [(FINEST_POINTS_PER_MODE, 1, 0.125), (16, 2, 0.25), (64, 6, 0.625)]
"""The points per mode, the number of k-means runs and the weight of each mixture."""


@dataclass(eq=False)
class VonMisesFisherMixture(Stored, tag="von-mises-fisher-mixture"):
    """An equal-weight mixture of von Mises–Fisher distributions, fitted by spherical k-means.

    p(u) = meanₖ exp(κ μₖ·u) / ₀F₁(; F/2; κ²/4) for a unit vector u of F features (Banerjee,
    Dhillon, Ghosh and Sra, 2005). The density is with respect to the uniform distribution on the
    sphere.

    >>> points = np.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]).repeat(8, 0)
    >>> mixture = VonMisesFisherMixture.fit(points, np.random.default_rng(0))
    >>> mixture.log_density(np.eye(3)) > 0
    array([ True,  True, False])
    """

    centre: Array
    modes: Array

    @classmethod
    def fit(
        cls,
        points: Array,
        rng: np.random.Generator,
        points_per_mode: int = FINEST_POINTS_PER_MODE,
        run_count: int = 1,
    ) -> Self:
        """Fit to N×F points, pooling the modes of `run_count` runs to reduce their variance."""
        # The mean is shrunk towards 0, so that identical points still have a direction.
        centre = normalize_rows(points).sum(0) / (len(points) + 1)
        directions = normalize_rows(normalize_rows(points) - centre)
        min_count = min(MIN_MODE_COUNT, len(points) / FINEST_POINTS_PER_MODE)
        count = math.ceil(max(len(points) / points_per_mode, min_count))
        runs = [_fit_modes(directions, count, rng) for _ in range(run_count)]
        return cls(centre, np.concatenate(runs))

    def log_density(self, points: Array) -> Array:
        """Return the log density of each of N×F points, in nats."""

        def evaluate_block(block_points: Array) -> Array:
            cosines = normalize_rows(normalize_rows(block_points) - self.centre) @ self.modes.T
            return log_sum_exp(CONCENTRATION * cosines.astype(np.float64), 1)

        mode_count, feature_count = self.modes.shape
        normalizer = mode_count * hyp0f1(feature_count / 2, CONCENTRATION**2 / 4)
        return map_blocks(evaluate_block, points, BLOCK_SIZE) - np.log(normalizer)


@dataclass(eq=False)
class EmbeddingDensity(Stored, tag="embedding-density"):
    """The weighted geometric mean of mixtures at several resolutions.

    Fine modes cover rare subjects, and coarse modes average out what is particular to one sample.
    By Jensen's inequality the result integrates to at most 1, so it is not normalised.
    """

    mixtures: list[VonMisesFisherMixture]
    weights: list[float]

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> Self:
        """Fit to N×F points."""
        mixtures = [VonMisesFisherMixture.fit(points, rng, *item[:2]) for item in RESOLUTIONS]
        return cls(mixtures, [weight for *_, weight in RESOLUTIONS])

    def log_density(self, points: Array) -> Array:
        """Return the log density of each of N×F points, in nats."""
        return np.dot(self.weights, [mixture.log_density(points) for mixture in self.mixtures])


def _fit_modes(directions: Array, count: int, rng: np.random.Generator) -> Array:
    """Return at most `count` modes of unit vectors, by spherical k-means."""
    modes, rows = directions[rng.permutation(len(directions))[:count]], np.arange(len(directions))

    def find_nearest_modes(block: Array) -> Array:
        return (block @ modes.T).argmax(1)

    for _ in range(ITERATION_COUNT):
        labels = map_blocks(find_nearest_modes, directions, BLOCK_SIZE)
        sums = coo_array((np.ones(len(rows), directions.dtype), (labels, rows))) @ directions
        modes = normalize_rows(sums[np.unique(labels)])
    return modes
