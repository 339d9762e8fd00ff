"""A bounded memory bank of an encoder's tokens (after Roth et al., 2022)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.neighbours import NeighbourIndex

CANDIDATE_COUNT = 40_000
CANDIDATE_EXPONENT = 4
PIVOT_COUNT = 128
CORESET_ROUND_COUNT = 16
CORESET_EXPONENT = 8
WHITENING_SAMPLE_COUNT = 20_000
BANK_SIZE = 8_192
NEIGHBOR_COUNT = 8
MAX_AXIS_COUNT = 384
SHRINKAGE = 0.01
"""The multiple of the mean eigenvalue that is added to each eigenvalue for whitening."""


@dataclass(eq=False)
class HullMemory(Stored, tag="hull-memory"):
    """Scores a patch by its whitened distance to the affine hull of its nearest bank entries."""

    bank: Array
    projection: Array

    def score_patches(self, descriptors: Array) -> Array:
        """Return one score for each vector along the last axis of `descriptors`."""
        points = project(descriptors.reshape(-1, len(self.projection)), self.projection)
        indices, _ = self._index.search(points, NEIGHBOR_COUNT)
        distances = compute_hull_distances(self._index.points[indices] - points[:, None])
        return distances.reshape(descriptors.shape[:-1])

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(project(self.bank, self.projection))


@dataclass(frozen=True)
class Patches:
    """Descriptors, each with the index of the training image that it came from."""

    descriptors: Array
    image_indices: Array

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.descriptors for part in parts]),
            np.concatenate([part.image_indices for part in parts]),
        )

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.descriptors[rows], self.image_indices[rows])


@dataclass(frozen=True)
class MemoryBuilder:
    """Selects a bank once, and then builds the memory of any subset of the training images."""

    whitening_sample: Patches
    bank: Patches

    @classmethod
    def fit(
        cls,
        get_descriptors: Callable[[int], Array],
        image_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Read each image's descriptors twice, in memory that does not grow with the image count.

        Args:
            get_descriptors: Maps an image index to descriptors, with features on the last axis.
            image_count: The number of training images.
            rng: The source of every random selection.
        """

        def get_patches(index: int) -> Patches:
            descriptors = get_descriptors(index)
            descriptors = descriptors.reshape(-1, descriptors.shape[-1])
            return Patches(descriptors, np.full(len(descriptors), index))

        indices, quota = range(image_count), -(-WHITENING_SAMPLE_COUNT // image_count)
        sample = Patches.concatenate(
            [
                patches[rng.permutation(len(patches.descriptors))[:quota]]
                for patches in map(get_patches, indices)
            ]
        )
        projection = fit_whitening(sample.descriptors)
        pivots = NeighbourIndex(rng.choice(sample.descriptors, PIVOT_COUNT) @ projection)
        # Uniform candidates would mostly be background, so those far from the pivots are favored.
        parts: list[Patches] = []
        keys = np.zeros(0)
        for index in indices:
            parts.append(get_patches(index))
            distances = pivots.search(parts[-1].descriptors @ projection, 1)[1][:, 0]
            keys = np.r_[keys, _draw_keys(distances, CANDIDATE_EXPONENT, rng)]
            if len(keys) > 2 * CANDIDATE_COUNT or index == indices[-1]:
                rows = np.sort(np.argsort(-keys)[:CANDIDATE_COUNT])
                parts, keys = [Patches.concatenate(parts)[rows]], keys[rows]
        selected = select_coreset(project(parts[0].descriptors, projection), BANK_SIZE, rng)
        return cls(sample, parts[0][selected])

    def build_memory(self, is_included: Array) -> HullMemory:
        """Return a memory whose entries and metric come only from the images in the mask."""
        sample = self.whitening_sample[is_included[self.whitening_sample.image_indices]]
        is_kept = is_included[self.bank.image_indices]
        # If the excluded images hold the whole bank, the uniform sample replaces it.
        bank = self.bank.descriptors[is_kept] if is_kept.any() else sample.descriptors
        return HullMemory(bank, fit_whitening(sample.descriptors))


def project(descriptors: Array, projection: Array) -> Array:
    """Return `descriptors @ projection` in float32, such that equal rows give equal results.

    The rounding error of a float32 product depends on the row's index and on the thread count, and
    whitening amplifies it. A patch that is in the bank would not be at distance 0.
    """
    return np.matmul(descriptors, projection, dtype=np.float64).astype(np.float32)


def compute_hull_distances(offsets: Array) -> Array:
    """Return the distance from 0 to the affine hull of each of N sets of K×F `offsets`.

    The minimum of wᵀGw subject to Σw = 1 is 1 / 1ᵀG⁻¹1, for the regularized Gram matrix G.

    >>> compute_hull_distances(np.array([[[-4.0, 3.0], [4.0, 3.0]]])).round(1)
    array([3.])
    """
    gram, count = (offsets @ offsets.mT).astype(np.float64), offsets.shape[1]
    ridge = 1e-3 * gram[:, :1, :1] + 1e-6 * gram[:, -1:, -1:] + 1e-9
    return np.linalg.solve(gram + ridge * np.eye(count), np.ones(count)).sum(1) ** -0.5


def fit_whitening(points: Array) -> Array:
    """Return the matrix that projects N×F points on their principal axes and whitens them."""
    centered = points - points.mean(0, np.float32)
    eigenvalues, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64) / len(points))
    variances = eigenvalues.clip(min=0) + SHRINKAGE * eigenvalues.mean() + 1e-8
    return (axes / np.sqrt(variances))[:, -MAX_AXIS_COUNT:].astype(np.float32)


def select_coreset(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return up to `count` indices by randomized farthest-point sampling, in a few rounds."""
    if len(points) <= count:
        return np.arange(len(points))
    distances, rounds = np.full(len(points), 1e6), []
    for _ in range(CORESET_ROUND_COUNT):
        keys = _draw_keys(distances, CORESET_EXPONENT, rng)
        rounds.append(np.argsort(-keys)[: count // CORESET_ROUND_COUNT])
        new_distances = NeighbourIndex(points[rounds[-1]]).search(points, 1)[1][:, 0]
        distances = np.minimum(distances, new_distances)
    return np.unique(np.concatenate(rounds))


def _draw_keys(distances: Array, exponent: float, rng: np.random.Generator) -> Array:
    """Return keys whose top k are a sample with weights `distances ** exponent` (Gumbel top-k)."""
    return exponent * np.log(distances + 1e-12) + rng.gumbel(size=len(distances))
