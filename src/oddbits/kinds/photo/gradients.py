"""Patches of oriented gradients and colours, at several scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddbits.core.space import Array
from oddbits.kinds.photo.base import PatchModel
from oddbits.kinds.photo.memory import MemoryConfig
from oddbits.numerics.resampling import resize_planes

COARSEST_SIDE = 64
"""The coarsest scale has the area of a square with this side. Each finer one doubles the side."""
MAX_ENLARGEMENT = 1.3
MIN_LENGTH = 32
CELL_STRIDE = 4
FIRST_CENTRE = 8
"""The distance in pixels from the edge to the centre of the first patch."""
ANGLES = np.arange(8, dtype=np.float32) * np.float32(np.pi / 4)
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)


@dataclass(eq=False)
class GradientPatches(PatchModel, tag="model.patches"):
    """A memory of the training photos' patches, which finds small defects with no download.

    A cell holds the gradient energy in 8 directions and the mean colour, and a patch is 3×3 cells.
    The image is divided by its mean, so exposure has no effect. It is never padded, since padding
    would make the border unlike every other patch.
    """

    name = "patches"
    memory_config = MemoryConfig(
        bank_size=4_096, axis_count=48, shrinkage=0.05, neighbour_count=1, corrects_entropy=True
    )

    @property
    def scale_count(self) -> int:
        side = MAX_ENLARGEMENT * math.sqrt(self.shape[0] * self.shape[1])
        return max(int(math.log2(side / COARSEST_SIDE)), 0) + 1

    def compute_descriptors(self, image: Array, scale: int) -> Array:
        pixels = resize_planes(image, self._get_scaled_shape(scale)).transpose(2, 0, 1)
        pixels = np.ascontiguousarray(pixels, np.float32)
        pixels /= pixels.mean() + 1e-3
        grey = pixels.mean(0)
        gradients = np.stack([grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]])
        energies = _pool_cells(np.maximum(np.tensordot(DIRECTIONS, gradients, 1), 0))
        colours = _pool_cells(pixels[:, 1:-1, 1:-1])
        cells = np.sqrt(np.concatenate([np.sqrt(energies + 0.01), colours / 16]))
        patches = sliding_window_view(cells.transpose(1, 2, 0).copy(), (3, 3), (0, 1))
        return patches.transpose(0, 1, 3, 4, 2).reshape(*patches.shape[:2], -1)

    def compute_embedding(self, image: Array, descriptors: Array) -> Array:
        return resize_planes(image, (8, 8)).ravel().astype(np.float32)

    def smooth_scores(self, scores: Array, scale: int) -> tuple[Array, Sequence[float]]:
        padded = np.pad(scores, 1, constant_values=np.median(scores))
        smoothed = sliding_window_view(padded, (3, 3)).mean((2, 3))
        margin = FIRST_CENTRE - CELL_STRIDE / 2
        return smoothed, [margin / length for length in self._get_scaled_shape(scale)]

    def _get_scaled_shape(self, scale: int) -> list[int]:
        """Scale 0 is the finest. Each length is a multiple of `CELL_STRIDE`."""
        side = COARSEST_SIDE * 2 ** (self.scale_count - 1 - scale)
        factor = side / math.sqrt(self.shape[0] * self.shape[1]) / CELL_STRIDE
        return [max(CELL_STRIDE * round(factor * length), MIN_LENGTH) for length in self.shape[:2]]


def _pool_cells(planes: Array) -> Array:
    """Return the means of C×H×W `planes` over windows of 6×6 pixels, `CELL_STRIDE` apart."""
    for _ in range(2):
        pairs = planes[:, ::2] + planes[:, 1::2]
        planes = (pairs[:, :-2:2] + pairs[:, 1:-1:2] + pairs[:, 2::2]).mT / 6
    return planes
