"""A bounded memory of training patches (after Roth et al., 2022), divided into clusters."""

__lazy_modules__ = ["oddbits.kinds.photo.kernel"]

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.kernel import invert_triangular, search_banks, select_far_points

MAX_CLUSTER_COUNT = 224
MIN_MEAN_CLUSTER_SIZE = 200
MAX_CLUSTERED_COUNT = 10_000
BANK_SIZE = 96
UNIFORM_BANK_SIZE = 24
"""The part of a bank that is drawn uniformly. The rest is chosen to lie far apart."""
CANDIDATE_COUNT = 384
METRIC_SAMPLE_COUNT = 320
METRIC_SHRINKAGE = 0.3
"""In units of a cluster's mean variance. An axis with less variance keeps most of its length."""
AXIS_COUNT = 46
AXIS_SHRINKAGE = 0.05
MIN_VARIANCE = 1e-6
POSITION_WEIGHT = 3.0
"""The distance across the photo, where the standard deviation of a descriptor's axis is 1."""


@dataclass(eq=False)
class Quantizer(Stored, tag="patch-quantizer"):
    """Whitens descriptors, appends their positions, and assigns them to the nearest cluster."""

    mean: Array
    projection: Array
    centers: Array

    @classmethod
    def fit(
        cls,
        descriptors: Array,
        positions: Array,
        total_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Fit on a sample of `total_count` patches, and keep `AXIS_COUNT` principal axes."""
        mean = descriptors.mean(0, np.float64).astype(np.float32)
        centered = descriptors - mean
        variances, axes = np.linalg.eigh((centered.T @ centered).astype(float) / len(centered))
        variances, axes = variances[-AXIS_COUNT:].clip(0), axes[:, -AXIS_COUNT:]
        shrunk = variances + AXIS_SHRINKAGE * variances.sum() / len(axes) + MIN_VARIANCE
        projection = axes / np.sqrt(shrunk * max(np.mean(variances / shrunk), 0.1))
        quantizer = cls(mean, projection.astype(np.float32), np.zeros(0))
        count = min(math.ceil(total_count / MIN_MEAN_CLUSTER_SIZE), MAX_CLUSTER_COUNT)
        centers = fit_centers(quantizer.project(descriptors, positions), count, rng)
        return cls(mean, quantizer.projection, centers)

    def project(self, descriptors: Array, positions: Array) -> Array:
        """Return the points of N×F `descriptors`, whose `positions` are in fractions of a side."""
        columns = (descriptors - self.mean) @ self.projection, POSITION_WEIGHT * positions
        return np.concatenate(columns, 1, dtype=np.float32)


@dataclass(eq=False)
class PatchMemory(Stored, tag="cluster-memory"):
    """Measures the distance from a point to the nearest entry in the bank of its cluster.

    Each cluster has its own metric, which shrinks the axes along which its points vary most. So a
    slight shift of an edge counts for little, and a change of another type counts in full.
    """

    centers: Array
    """K×F."""
    metrics: Array
    """K×F×F matrices that are applied to the offset from the center."""
    banks: Array
    """K×F×B entries, after that transformation."""

    def __post_init__(self) -> None:
        count, width = self.centers.shape
        if self.metrics.shape != (count, width, width) or self.banks.shape[:2] != (count, width):
            raise ValueError("the arrays of a patch memory have inconsistent shapes")

    def compute_distances(self, points: Array) -> tuple[Array, Array]:
        """Return the distance of each of N×F points, and the index of its cluster."""
        labels = assign_points(points, self.centers)
        arrays = self.centers, self.metrics, self.banks, self._squared_norms
        return search_banks(points, labels, *arrays), labels

    @cached_property
    def _squared_norms(self) -> Array:
        return np.einsum("kfb,kfb->kb", self.banks, self.banks)


@dataclass(frozen=True)
class MemoryBuilder:
    """Selects the banks once, and then builds the memory of any subset of the training photos.

    Each array has one row for each cluster. Points are offsets from its center, and an owner is the
    index of the photo that a point came from, or -1 for padding.
    """

    centers: Array
    samples: Array
    sample_owners: Array
    entries: Array
    entry_owners: Array

    @classmethod
    def fit(cls, points: Array, owners: Array, centers: Array, rng: np.random.Generator) -> Self:
        labels = assign_points(points, centers)
        members = [rng.permutation(np.flatnonzero(labels == k)) for k in range(len(centers))]
        size = min(max(map(len, members)), METRIC_SAMPLE_COUNT)
        sample_rows, entry_rows = (np.full((len(centers), n), -1) for n in (size, BANK_SIZE))
        for label, rows in enumerate(members):
            sample_rows[label, : len(rows)] = rows[:size]
        samples = points[sample_rows] - centers[:, None]
        metrics = fit_metrics(samples, sample_rows >= 0)
        for label, rows in enumerate(members):
            if len(rows) > BANK_SIZE:
                whitened = (points[rows] - centers[label]) @ metrics[label]
                candidates = draw_distant_rows(whitened, CANDIDATE_COUNT, rng)
                far = select_far_points(
                    whitened[candidates].T.copy(), BANK_SIZE - UNIFORM_BANK_SIZE
                )
                rows = np.r_[rows[candidates[far]], rows[:UNIFORM_BANK_SIZE]]
            entry_rows[label, : len(rows)] = rows
        entries, owners = points[entry_rows] - centers[:, None], np.r_[owners, -1]
        return cls(centers, samples, owners[sample_rows], entries, owners[entry_rows])

    def build_memory(self, is_included: Array) -> PatchMemory:
        """Return a memory whose entries and metrics come only from the photos in the mask.

        An excluded entry is replaced by another of its bank. A cluster without any is dropped from
        the search by a distant center, since the indices of the others must not change.
        """
        is_included = np.r_[is_included, False]
        metrics = fit_metrics(self.samples, is_included[self.sample_owners])
        is_kept = is_included[self.entry_owners]
        indices = np.where(is_kept, np.arange(BANK_SIZE), is_kept.argmax(1)[:, None])
        entries = self.entries[np.arange(len(indices))[:, None], indices]
        is_empty = ~is_kept.any(1, keepdims=True) & is_kept.any()
        centers = np.where(is_empty, np.float32(1e6), self.centers)
        return PatchMemory(centers, metrics, metrics.mT @ entries.mT)


def fit_metrics(samples: Array, is_valid: Array) -> Array:
    """Return K matrices W with W Wᵀ = (I + C / λ)⁻¹, for the covariance C of K×N×F `samples`."""
    weights, width = is_valid[..., None].astype(np.float32), samples.shape[2]
    counts = weights.sum(1, keepdims=True) + 1e-3
    centered = samples - weights.mT @ samples / counts
    centered[~is_valid] = 0
    scatters = centered.mT @ centered
    mean_variances = np.trace(scatters, axis1=1, axis2=2)[:, None, None] / width + 1e-6
    scaled = scatters / (mean_variances * (METRIC_SHRINKAGE + width / counts))
    factors = np.linalg.cholesky(np.eye(width, dtype=np.float32) + scaled)
    return np.ascontiguousarray(invert_triangular(factors).mT)


def assign_points(points: Array, centers: Array) -> Array:
    """Return the index of the nearest of `centers` to each point."""
    biases = np.vecdot(centers, centers) / 2
    blocks = np.array_split(points, len(points) // 1_024 + 1)
    return np.concatenate([(block @ centers.T - biases).argmax(1) for block in blocks])


def draw_distant_rows(offsets: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw up to `count` rows without replacement, with weights ‖offset‖⁸ (Gumbel top-k)."""
    keys = 4 * np.log(np.vecdot(offsets, offsets) + 1e-12) + rng.gumbel(size=len(offsets))
    return np.argsort(-keys)[:count]


def fit_centers(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return at most `count` centers by k-means, on a sample in which rare points are frequent.

    A uniform sample would spend most centers on the background.
    """

    def draw_points(points: Array, centers: Array, size: int) -> Array:
        offsets = points - centers[assign_points(points, centers)]
        weights = np.vecdot(offsets, offsets).astype(float) + 1e-9
        return rng.choice(points, size, p=weights / weights.sum())

    points = draw_points(points, rng.choice(points, count), min(len(points), MAX_CLUSTERED_COUNT))
    centers = points[:1]
    while len(centers) < count:
        size = min(len(centers), 16, count - len(centers))
        centers = np.r_[centers, draw_points(points, centers, size)]
    for _ in range(3):
        is_member = np.unique(labels := assign_points(points, centers))[:, None] == labels
        centers = is_member.astype(np.float32) @ points / is_member.sum(1, np.float32)[:, None]
    return centers
