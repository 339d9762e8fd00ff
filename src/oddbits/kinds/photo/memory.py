"""A bounded memory bank of patch descriptors (after Roth et al., 2022)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
RESIDUAL_FOLD_COUNT = 8
REGION_SIZE = 8
"""The number of nearby bank entries over which the expected residual is averaged."""


@dataclass(frozen=True)
class MemoryConfig:
    bank_size: int
    axis_count: int
    """The maximum number of principal axes that are kept."""
    shrinkage: float
    """The multiple of the mean eigenvalue that is added to each eigenvalue for whitening."""
    neighbour_count: int
    corrects_entropy: bool


@dataclass(eq=False)
class PatchMemory(Stored, tag="patch-memory"):
    """Scores a patch by its whitened distance to the affine hull of its nearest bank entries.

    Like a negative log-likelihood, that residual is large wherever the training patches have high
    entropy. Subtracting the residual that is expected near the same entry cancels that term.
    """

    bank: Array
    projection: Array
    expected_residuals: Array
    neighbour_count: int

    def score_patches(self, descriptors: Array) -> Array:
        """Return one score for each vector along the last axis of `descriptors`."""
        points = project(descriptors.reshape(-1, len(self.projection)), self.projection)
        indices, distances = self._index.search(points, self.neighbour_count)
        residuals = distances[:, 0]
        if indices.shape[1] > 1:
            residuals = compute_hull_distances(self._index.points[indices] - points[:, None])
        return (residuals - self.expected_residuals[indices[:, 0]]).reshape(descriptors.shape[:-1])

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

    config: MemoryConfig
    whitening_sample: Patches
    bank: Patches
    residual_sums: Array | None = None
    """Images × bank entries: the total residual of the image's patches around the entry."""
    residual_counts: Array | None = None

    @classmethod
    def fit(
        cls,
        get_descriptors: Callable[[int], Array],
        groups: Array,
        config: MemoryConfig,
        rng: np.random.Generator,
    ) -> Self:
        """Read each image's descriptors twice, in memory that does not grow with the image count.

        Args:
            get_descriptors: Maps an image index to descriptors, with features on the last axis.
            groups: The group of each image. Images of one group are duplicates.
            config: The size and metric of the memory.
            rng: The source of every random selection.
        """

        def get_patches(index: int) -> Patches:
            descriptors = get_descriptors(index)
            descriptors = descriptors.reshape(-1, descriptors.shape[-1])
            return Patches(descriptors, np.full(len(descriptors), index))

        indices, quota = range(len(groups)), -(-WHITENING_SAMPLE_COUNT // len(groups))
        sample = Patches.concatenate(
            [
                patches[rng.permutation(len(patches.descriptors))[:quota]]
                for patches in map(get_patches, indices)
            ]
        )
        projection = fit_whitening(sample.descriptors, config)
        pivots = NeighbourIndex(rng.permutation(sample.descriptors)[:PIVOT_COUNT] @ projection)
        # Uniform candidates would mostly be background, so those far from the pivots are favoured.
        parts: list[Patches] = []
        keys = np.zeros(0)
        for index in indices:
            parts.append(get_patches(index))
            distances = pivots.search(parts[-1].descriptors @ projection, 1)[1][:, 0]
            keys = np.r_[keys, _draw_keys(distances, CANDIDATE_EXPONENT, rng)]
            if len(keys) > 2 * CANDIDATE_COUNT or index == indices[-1]:
                rows = np.sort(np.argsort(-keys)[:CANDIDATE_COUNT])
                parts, keys = [Patches.concatenate(parts)[rows]], keys[rows]
        points, image_indices = project(parts[0].descriptors, projection), parts[0].image_indices
        selected = select_coreset(points, config.bank_size, rng)
        builder = cls(config, sample, parts[0][selected])
        if not config.corrects_entropy:
            return builder
        sums, counts = _tabulate_residuals(points, image_indices, selected, groups)
        return replace(builder, residual_sums=sums, residual_counts=counts)

    def build_memory(self, is_included: Array) -> PatchMemory:
        """Return a memory whose entries and metric come only from the images in the mask."""
        sample = self.whitening_sample[is_included[self.whitening_sample.image_indices]]
        is_kept = is_included[self.bank.image_indices]
        # If the excluded images hold the whole bank, the uniform sample replaces it.
        bank = self.bank.descriptors[is_kept] if is_kept.any() else sample.descriptors
        expected = np.zeros(len(bank), np.float32)
        if self.residual_sums is not None and self.residual_counts is not None and is_kept.any():
            sums, counts = (
                table[is_included].sum(0) for table in (self.residual_sums, self.residual_counts)
            )
            mean = sums.sum() / max(counts.sum(), 1)
            expected = ((sums + 0.01 * mean) / (counts + 0.01))[is_kept]
        projection = fit_whitening(sample.descriptors, self.config)
        return PatchMemory(bank, projection, expected, self.config.neighbour_count)


def project(descriptors: Array, projection: Array) -> Array:
    """Return `descriptors @ projection` in float32, such that equal rows give equal results.

    The rounding error of a float32 product depends on the row's index and on the thread count, and
    whitening amplifies it. A patch that is in the bank would not be at distance 0.
    """
    return np.matmul(descriptors, projection, dtype=np.float64).astype(np.float32)


def compute_hull_distances(offsets: Array) -> Array:
    """Return the distance from 0 to the affine hull of each of N sets of K×F `offsets`.

    The minimum of wᵀGw subject to Σw = 1 is 1 / 1ᵀG⁻¹1, for the regularised Gram matrix G.

    >>> compute_hull_distances(np.array([[[-4.0, 3.0], [4.0, 3.0]]])).round(1)
    array([3.])
    """
    gram, count = (offsets @ offsets.mT).astype(np.float64), offsets.shape[1]
    ridge = 1e-3 * gram[:, :1, :1] + 1e-6 * gram[:, -1:, -1:] + 1e-9
    return np.linalg.solve(gram + ridge * np.eye(count), np.ones(count)).sum(1) ** -0.5


def fit_whitening(points: Array, config: MemoryConfig) -> Array:
    """Return the matrix that projects N×F points on their principal axes and whitens them."""
    centred = points - points.mean(0)
    eigenvalues, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(points))
    variances = eigenvalues.clip(min=0) + config.shrinkage * eigenvalues.mean() + 1e-8
    return (axes / np.sqrt(variances))[:, -config.axis_count :].astype(np.float32)


def select_coreset(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return up to `count` indices by randomised farthest-point sampling, in a few rounds."""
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


def _tabulate_residuals(
    points: Array, image_indices: Array, selected: Array, groups: Array
) -> tuple[Array, Array]:
    """Sum and count the out-of-fold residuals of `points` by image and by nearby bank entry."""
    folds = np.unique(groups, return_inverse=True)[1][image_indices] % RESIDUAL_FOLD_COUNT
    bank = points[selected]
    sums, counts = np.zeros((2, len(groups), len(bank)), np.float32)
    for fold in np.unique(folds):
        if len(entries := np.flatnonzero(folds[selected] != fold)):
            nearest, distances = NeighbourIndex(bank[entries]).search(points[folds == fold], 1)
            cells = image_indices[folds == fold], entries[nearest[:, 0]]
            np.add.at(sums, cells, distances[:, 0])
            np.add.at(counts, cells, 1)
    regions = NeighbourIndex(bank).search(bank, REGION_SIZE)[0]
    return sums[:, regions].sum(2), counts[:, regions].sum(2)
