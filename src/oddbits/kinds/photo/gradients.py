"""The patch model that needs no download: oriented gradients, colors and thin lines."""

__lazy_modules__ = ["oddbits.kinds.photo.kernel"]

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Training
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.core.stored import learned
from oddbits.kinds.photo.base import PatchModel, as_views, select_product, split_products
from oddbits.kinds.photo.inspector import Layer, Splits
from oddbits.kinds.photo.kernel import filter_planes, interpolate_cells
from oddbits.kinds.photo.lines import LineDetector
from oddbits.kinds.photo.maps import get_cell_centers
from oddbits.kinds.photo.products import View

MIN_LEVEL_SIDE = 32
"""Each level has half the side of the one before, down to the area of a square with this side."""
MAX_MAIN_SIDE = 400
MAIN_WEIGHTS = (1.0, 0.8, 0.5)
"""The first map averages the first levels within `MAX_MAIN_SIDE`. The coarser levels form another
map, and so do the finer ones, since a misplaced part or a tiny spot shows in no other level."""
FINE_WEIGHT_RATIO = 0.25
MAX_DENSE_SIDE = 200
"""Patches are 4 pixels apart up to this level, and 6 in larger ones."""
PATCH_RADIUS = 9
HALVING_TAPS = np.array([1, 3, 3, 1], np.float32) / 8
CELL_TAPS = np.array([1, 3, 5, 7, 7, 5, 3, 1], np.float32) / 32
ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.column_stack([np.sin(ANGLES), np.cos(ANGLES)])
CELL_OFFSETS = np.r_[np.zeros((1, 2)), 3 * DIRECTIONS]
"""The cells of a patch, in units of 2 pixels: its center and a ring."""
COLOR_WEIGHTS = np.float32(0.5) * (3 * np.eye(3, dtype=np.float32) - np.float32(2 / 3))
"""They keep half of the brightness, and amplify the differences between the channels."""


@dataclass(eq=False)
class GradientPatches(PatchModel, tag="model.patches"):
    """A memory of the training photos' patches, which finds small defects with no download.

    A cell holds the gradient energy in 8 directions and the mean color, and a patch is 9 cells.
    The directions and the cells turn with the part, so the photo is never resampled. A
    `LineDetector` gives the further statistic `lines` (N×h×w).
    """

    name = "patches"
    statistic_names = (*PatchModel.statistic_names, "lines")

    line_detectors: dict[str, LineDetector] = learned()

    def compute_layers(self, view: View) -> list[Layer]:
        layers: list[Layer] = []
        rotation = view.pose.rotation
        for level, planes in enumerate(iter_levels(view)):
            side = math.sqrt(planes[0].size)
            stride = 4 if side <= MAX_DENSE_SIDE else 6
            shape = [math.ceil(length / stride) for length in planes.shape[1:]]
            extent = np.array(view.pixels.shape[:2]) / 2 ** (level + 1)
            centers = get_cell_centers(shape, extent) + extent / 2 - 0.5
            cells = compute_cells(planes, rotation)
            patches = interpolate_cells(cells, centers, CELL_OFFSETS @ rotation.T)
            radius, rank = PATCH_RADIUS * 2**level, sum(item.channel == 0 for item in layers)
            channel = 2 if side > MAX_MAIN_SIDE else int(rank == len(MAIN_WEIGHTS))
            weight = (
                FINE_WEIGHT_RATIO**level if channel == 2 else 1 if channel else MAIN_WEIGHTS[rank]
            )
            sigma = (3 if channel == 2 else 5) / stride
            layers.append(Layer(patches.reshape(*shape, -1), radius, sigma, channel, weight))
        return layers

    def cross_fit(
        self, batch: Batch, groups: Array, splits: Splits, training: Training
    ) -> tuple[Self, list[Evidence]]:
        model, statistics = super().cross_fit(batch, groups, splits, training)
        views, detectors = as_views(batch), {}
        maps: dict[int, Array] = {}
        for product, rows, product_splits in split_products(views, groups, splits):
            product_views = [views[row] for row in rows]
            detectors[product], product_maps = LineDetector.cross_fit(product_views, product_splits)
            maps |= dict(zip(rows, product_maps, strict=True))
        for part, (_, held_out) in zip(statistics, splits, strict=True):
            part["lines"] = np.array([maps[row] for row in np.flatnonzero(held_out).tolist()])
        return replace(model, line_detectors=detectors), statistics

    def evaluate_view(self, view: View) -> Evidence:
        line_map = select_product(self.line_detectors, view).compute_map(view)
        return super().evaluate_view(view) | {"lines": line_map}


def iter_levels(view: View) -> Iterator[Array]:
    """Yield C×H×W planes whose usual mean is 1, from the finest level to the coarsest."""
    planes = np.moveaxis(view.pixels, 2, 0).astype(np.float32, order="C")
    planes *= view.gain / view.brightness
    yield planes
    # The score knows a map by its index, so a photo that has the fine map needs the coarse one.
    is_large = planes[0].size > MAX_MAIN_SIDE**2
    min_side = MAX_MAIN_SIDE / 2 ** (len(MAIN_WEIGHTS) + 1) if is_large else MIN_LEVEL_SIDE
    while planes[0].size >= 4 * min_side**2 and min(planes.shape[1:]) >= 8:
        yield (planes := filter_planes(planes, HALVING_TAPS, 2))


def compute_cells(planes: Array, rotation: Array) -> Array:
    """Return H/2 × W/2 × F compressed gradient energies and colors."""
    luma = np.pad(planes.mean(0), 1, "edge")
    gradients = np.stack([luma[2:, 1:-1] - luma[:-2, 1:-1], luma[1:-1, 2:] - luma[1:-1, :-2]])
    energies = np.tensordot((DIRECTIONS @ rotation.T).astype(np.float32), gradients, 1)
    energies = filter_planes(np.maximum(energies, 0, out=energies), CELL_TAPS, 2)
    colors = np.sqrt(filter_planes(planes, CELL_TAPS, 2))
    colors = np.tensordot(COLOR_WEIGHTS, colors, 1) if len(colors) == 3 else colors / 2
    return np.r_[np.sqrt(np.sqrt(energies + 0.01)), colors].transpose(1, 2, 0).copy()
