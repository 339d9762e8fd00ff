"""The base class of the models that compare each patch of a photo with the training patches."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from oddbits.core.model import Model, Training
from oddbits.core.progress import report_progress
from oddbits.core.score import concatenate_evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.photo.memory import MemoryBuilder, MemoryConfig, PatchMemory
from oddbits.numerics.resampling import fade_margins, resize_map
from oddbits.numerics.threads import single_threaded_blas

MAP_STRIDE = 4
"""The side of a map's cell, in pixels."""
EXPOSURE_TOLERANCE = 0.05


@dataclass(eq=False)
class PatchModel(Model):
    """A memory bank of patch descriptors at each scale, and one embedding for each image.

    - `map` (N×h×w): the mean patch score over the scales, on a grid of `MAP_STRIDE` pixels.
    - `distance` (N): the distance from the whole image's embedding to the nearest training image's.
    - `exposure` (N): the log ratio by which the brightness is outside the training range.
    """

    forms = ("image",)
    can_exclude_samples = True
    statistic_names = ("map", "distance", "exposure")
    memory_config: ClassVar[MemoryConfig]
    caches_descriptors: ClassVar[bool] = False
    """Whether descriptors are too slow to compute more than once for each training image."""

    shape: tuple[int, ...] = learned()
    memories: list[PatchMemory] = learned()
    embeddings: Array = learned()
    log_brightnesses: Array = learned()

    @property
    def scale_count(self) -> int:
        return 1

    @abstractmethod
    def compute_descriptors(self, image: Array, scale: int) -> Array:
        """Return rows × columns × F descriptors of an H×W×C image."""

    @abstractmethod
    def compute_embedding(self, image: Array, descriptors: Array) -> Array:
        """Return a vector for the whole image, given the descriptors of its last scale."""

    def smooth_scores(self, scores: Array, scale: int) -> tuple[Array, Sequence[float]]:
        """Return a smoothed grid of patch scores, and its margins as `resize_map` defines them."""
        return scores, (0, 0)

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return self.cross_fit(batch, np.arange(len(batch)), [], training)[0]

    @single_threaded_blas
    def cross_fit(
        self, batch: Batch, groups: Array, splits: Sequence[tuple[Array, Array]], training: Training
    ) -> tuple[Self, list[dict[str, Array]]]:
        model, rng = replace(self, shape=batch.shape[1:]), np.random.default_rng(training.seed)

        def get_descriptors(index: int, scale: int) -> Array:
            report_progress(training.task, index + 1, len(batch))
            return model.compute_descriptors(batch[index], scale)

        if self.caches_descriptors:
            get_descriptors = cache(get_descriptors)
        builders = [
            MemoryBuilder.fit(
                partial(get_descriptors, scale=scale), groups, self.memory_config, rng
            )
            for scale in range(model.scale_count)
        ]
        embeddings = np.array(
            [
                model.compute_embedding(image, get_descriptors(index, scale=model.scale_count - 1))
                for index, image in enumerate(batch)
            ]
        )
        log_brightnesses = np.array([_compute_log_brightness(image) for image in batch])

        def select_images(mask: Array) -> Any:
            return replace(
                model,
                memories=[builder.build_memory(mask) for builder in builders],
                embeddings=embeddings[mask],
                log_brightnesses=log_brightnesses[mask],
            )

        statistics = [
            select_images(mask)._evaluate(batch, np.flatnonzero(held_out).tolist(), get_descriptors)
            for mask, held_out in splits
        ]
        return select_images(np.ones(len(batch), bool)), statistics

    @single_threaded_blas
    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        def get_descriptors(index: int, scale: int) -> Array:
            return self.compute_descriptors(batch[index], scale)

        return self._evaluate(batch, range(len(batch)), get_descriptors)

    def _evaluate(
        self, batch: Batch, indices: Sequence[int], get_descriptors: Callable[..., Array]
    ) -> dict[str, Array]:
        parts = [self._evaluate_image(batch[i], partial(get_descriptors, i)) for i in indices]
        return concatenate_evidence(parts)

    def _evaluate_image(
        self, image: Array, get_descriptors: Callable[..., Array]
    ) -> dict[str, Array]:
        map_shape, maps = [-(-length // MAP_STRIDE) for length in self.shape[:2]], []
        for scale, memory in enumerate(self.memories):
            descriptors = get_descriptors(scale=scale)
            scores, margins = self.smooth_scores(memory.score_patches(descriptors), scale)
            maps.append(fade_margins(resize_map(scores, map_shape, margins), margins))
        offsets = self.embeddings - self.compute_embedding(image, descriptors)
        changes = _compute_log_brightness(image) - self.log_brightnesses
        return {
            "map": np.mean(maps, 0, keepdims=True),
            "distance": np.linalg.norm(offsets, axis=1).min(keepdims=True).astype(np.float64),
            "exposure": np.array([max(changes.min(), -changes.max(), EXPOSURE_TOLERANCE)]),
        }


def _compute_log_brightness(image: Array) -> float:
    return float(np.log1p(image.mean()))
