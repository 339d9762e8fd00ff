"""Enlarged crops of a defect, and of the most similar patch in the training files."""

__lazy_modules__ = ["scipy.ndimage", "scipy.signal"]

import math
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.signal import fftconvolve

from oddbits.core.space import Array
from oddbits.kinds.photo.explanations import find_region
from oddbits.kinds.photo.maps import get_cell_centers
from oddbits.kinds.photo.products import View

MAX_REFERENCE_COUNT = 16
"""The number of training files of each product that are searched."""
SEARCH_SIDE = 32
"""Crops are compared at this size, within half of it around the same position on the part."""
CROP_FACTOR = 2.0
CROP_SIDE_RANGE = (48, 256)


def compute_digest(pixels: Array) -> str:
    return sha256(pixels.tobytes()).hexdigest()


def build_crops(
    view: View, anomaly_map: Array, references: Iterable[tuple[Path, View]]
) -> list[tuple[str, Array]]:
    """Return the captions and pixels of the strongest anomaly and of its nearest reference patch.

    The reference is turned and scaled to the pose and the exposure of `view`.
    """
    position, start, stop = (item * view.pixels.shape[:2] for item in find_region(anomaly_map))
    size = np.array(view.pixels.shape[:2])
    side = min(int(np.clip(CROP_FACTOR * (stop - start).max(), *CROP_SIDE_RANGE)), size.min())
    center = (start + stop) / 2 if (stop - start).max() <= side else position
    top, left = (center - side / 2).clip(0, size - side).astype(int)
    center = (top, left) + (side - size) / 2
    crops = [("The most unfamiliar region", view.pixels[top : top + side, left : left + side])]

    def sample_square(source: View, center: Array, side: float, count: int) -> Array:
        points = center + get_cell_centers((count, count), (side, side))
        points = source.pose.to_photo(view.pose.to_template(points)) + (size - 1) / 2
        planes = [
            map_coordinates(plane, points.T, np.float32, order=1, mode="nearest")
            for plane in np.moveaxis(source.pixels, 2, 0)
        ]
        return np.stack(planes, 1).reshape(count, count, -1) * (source.gain / view.gain)

    patch, best = sample_square(view, center, side, SEARCH_SIDE)[::-1, ::-1, ::-1], math.inf
    for path, source in references:
        area = sample_square(source, center, 2 * side, 2 * SEARCH_SIDE)
        norms = fftconvolve(area**2, np.ones_like(patch), "valid")
        errors = (norms - 2 * fftconvolve(area, patch, "valid"))[..., 0]
        if errors.min() < best:
            best, offset = errors.min(), np.unravel_index(errors.argmin(), errors.shape)
            found = center + (np.array(offset) / SEARCH_SIDE - 0.5) * side
            pixels = sample_square(source, found, side, side).round().clip(0, 255)
            crops[1:] = [(f"The nearest training patch, in {path.name}", pixels.astype(np.uint8))]
    return crops
