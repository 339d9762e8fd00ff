"""The patch models of format 3, and their score. They can be evaluated but not fitted."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Model, Training, cache_per_device
from oddbits.core.score import Evidence, Score, concatenate_evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import Stored
from oddbits.kinds.photo.pretrained import load_patch_encoder
from oddbits.kinds.photo.pretrained.memory import compute_hull_distances, project
from oddbits.nn.hub import WeightsReference
from oddbits.numerics.neighbours import NeighbourIndex
from oddbits.numerics.resampling import blur_map, resize_map, resize_planes
from oddbits.numerics.threads import single_threaded_blas

MAP_STRIDE = 4
EXPOSURE_TOLERANCE = 0.05
COARSEST_SIDE = 64
MIN_LENGTH = 32
CELL_STRIDE = 4
MARGIN = 6
"""The distance in pixels from the edge to the first patch's cell."""
ANGLES = np.arange(8, dtype=np.float32) * np.float32(np.pi / 4)
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
ENCODER_SIDE = 320
ENCODER_DEPTH_FRACTION = 2 / 3
MAX_PEAK_CELL_COUNT = 20
MAX_PEAK_FRACTION = 1 / 300


@dataclass(eq=False)
class LegacyMemory(Stored, tag="legacy.photo_models.memory"):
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


@dataclass(eq=False)
class LegacyPatchModel(Model):
    """Gives a `map`, the `distance` of the whole photo, and its `exposure` beyond the usual."""

    forms = ("image",)
    statistic_names = ("map", "distance", "exposure")

    shape: tuple[int, ...]
    memories: list[LegacyMemory]
    embeddings: Array
    log_brightnesses: Array

    @abstractmethod
    def compute_scores(self, image: Array) -> tuple[list[tuple[Array, Sequence[float]]], Array]:
        """Return each scale's patch scores with their margins, and the photo's embedding."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        raise OddbitsError(f"a {self.name} model of format 3 cannot be fitted; select it by name")

    @single_threaded_blas
    def statistics(self, batch: Batch, names: Collection[str]) -> Evidence:
        return concatenate_evidence(list(map(self._evaluate_image, batch)))

    def _evaluate_image(self, image: Array) -> Evidence:
        shape = [math.ceil(length / MAP_STRIDE) for length in self.shape[:2]]
        grids, embedding = self.compute_scores(image)
        maps = [_fade_margins(resize_map(grid, shape, margins), margins) for grid, margins in grids]
        distances = np.linalg.norm(self.embeddings - embedding, axis=1)
        changes = np.log1p(image.mean()) - self.log_brightnesses
        return {
            "map": np.mean(maps, 0, keepdims=True),
            "distance": distances.min(keepdims=True).astype(np.float64),
            "exposure": np.array([max(changes.min(), -changes.max(), EXPOSURE_TOLERANCE)]),
        }


@dataclass(eq=False)
class LegacyGradients(LegacyPatchModel, tag="legacy.photo_models.gradients", register=False):
    """Patches of 3×3 cells, which hold the gradient energy in 8 directions and the mean color."""

    name = "patches"

    def compute_scores(self, image: Array) -> tuple[list[tuple[Array, Sequence[float]]], Array]:
        grids: list[tuple[Array, Sequence[float]]] = []
        for index, memory in enumerate(self.memories):
            side = COARSEST_SIDE * 2 ** (len(self.memories) - 1 - index)
            factor = side / math.sqrt(self.shape[0] * self.shape[1]) / CELL_STRIDE
            shape = [max(CELL_STRIDE * round(factor * n), MIN_LENGTH) for n in self.shape[:2]]
            scores = memory.score_patches(_compute_descriptors(resize_planes(image, shape)))
            padded = np.pad(scores, 1, constant_values=np.median(scores))
            smoothed = sliding_window_view(padded, (3, 3)).mean((2, 3))
            grids.append((smoothed, [MARGIN / length for length in shape]))
        return grids, resize_planes(image, (8, 8)).ravel().astype(np.float32)


@dataclass(eq=False)
class LegacyTokens(LegacyPatchModel, tag="legacy.photo_models.tokens", register=False):
    """The patch tokens of a pretrained encoder."""

    name = "pretrained"

    encoder: str
    weights_reference: WeightsReference

    def compute_scores(self, image: Array) -> tuple[list[tuple[Array, Sequence[float]]], Array]:
        tokens = self._encoder(image)
        return [(self.memories[0].score_patches(tokens), (0, 0))], tokens.mean((0, 1))

    @property
    @cache_per_device
    def _encoder(self) -> Callable[[Array], Array]:
        side = max(ENCODER_SIDE, math.sqrt(self.shape[0] * self.shape[1]))
        return load_patch_encoder(self.weights_reference, self.shape, side, ENCODER_DEPTH_FRACTION)


@dataclass(eq=False)
class PatchScore(Score, tag="legacy.photo_models.score"):
    """The peak of a weighted mean of the models' maps, each divided by the spread of its peak."""

    weights: dict[str, float]
    spreads: Array
    map_limit: float

    @property
    def needs(self) -> Collection[str]:
        return list(self.weights)

    def __call__(self, evidence: Evidence) -> Array:
        maps = self._average_maps(evidence)
        values = maps.reshape(len(maps), -1)
        count = min(math.ceil(MAX_PEAK_FRACTION * values.shape[1]), MAX_PEAK_CELL_COUNT)
        return np.partition(values, -count, 1)[:, -count:].mean(1, np.float64)

    def localize(self, evidence: Evidence) -> Array:
        return blur_map(self._average_maps(evidence) / self.map_limit, 1.0)

    def _average_maps(self, evidence: Evidence) -> Array:
        weights = (list(self.weights.values()) / self.spreads).astype(np.float32)
        return np.tensordot(weights / weights.sum(), [evidence[key] for key in self.weights], 1)


def _compute_descriptors(image: Array) -> Array:
    pixels = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    pixels /= pixels.mean() + 1e-3
    gray = pixels.mean(0)
    gradients = np.stack([gray[1:-1, 2:] - gray[1:-1, :-2], gray[2:, 1:-1] - gray[:-2, 1:-1]])
    energies = _pool_cells(np.maximum(np.tensordot(DIRECTIONS, gradients, 1), 0))
    colors = _pool_cells(pixels[:, 1:-1, 1:-1])
    cells = np.sqrt(np.concatenate([np.sqrt(energies + 0.01), colors / 16]))
    patches = sliding_window_view(cells.transpose(1, 2, 0).copy(), (3, 3), (0, 1))
    return patches.transpose(0, 1, 3, 4, 2).reshape(*patches.shape[:2], -1)


def _pool_cells(planes: Array) -> Array:
    """Return the means of C×H×W `planes` over windows of 6×6 pixels, `CELL_STRIDE` apart."""
    for _ in range(2):
        pairs = planes[:, ::2] + planes[:, 1::2]
        planes = (pairs[:, :-2:2] + pairs[:, 1:-1:2] + pairs[:, 2::2]).mT / 6
    return planes


def _fade_margins(values: Array, margins: Sequence[float]) -> Array:
    """Fade a 2-D map to its median in the `margins` of `resize_map`, where values are repeated.

    >>> _fade_margins(np.array([[4.0, 0.0, 0.0, 0.0]]), (0, 0.25))
    array([[2., 0., 0., 0.]])
    """
    median = np.median(values)
    for margin in margins:
        centers = (np.arange(len(values), dtype=np.float32) + 0.5) / len(values)
        weights = (np.minimum(centers, 1 - centers) / max(margin, 1e-9)).clip(max=1)
        values = (median + weights[:, None] * (values - median)).T
    return values
