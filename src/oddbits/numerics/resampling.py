"""Resizing of images and of anomaly maps."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from oddbits.core.space import Array


def resize_planes(
    planes: Array, shape: Sequence[int], method: Image.Resampling = Image.Resampling.BILINEAR
) -> Array:
    """Resize H×W×C `uint8` or `float32` values to `shape` (height, width), with antialiasing."""
    size = int(shape[1]), int(shape[0])
    if planes.shape[1::-1] == size:
        return planes
    if planes.dtype == np.uint8 and planes.shape[2] == 3:
        return np.asarray(Image.fromarray(planes).resize(size, method))
    images = map(Image.fromarray, np.moveaxis(planes, 2, 0))
    return np.dstack([np.asarray(image.resize(size, method)) for image in images])


def resize_map(
    values: Array,
    shape: Sequence[int],
    margins: Iterable[float] = (0, 0),
    offsets: Iterable[float] = (0, 0),
) -> Array:
    """Interpolate a 2-D map linearly to `shape`, as `float32`.

    `margins` are the fractions of the output's height and width that the map does not cover, before
    its first row and column and after its last. The outermost values are repeated there. `offsets`
    move the map down and right, also in fractions of the output.

    >>> resize_map(np.array([[0.0, 4.0]]), (1, 4))
    array([[0., 1., 3., 4.]], dtype=float32)
    """
    for length, margin, offset in zip(shape, margins, offsets, strict=True):
        centres = ((np.arange(length) + 0.5) / length - offset - margin) / (1 - 2 * margin)
        positions = (centres * len(values) - 0.5).clip(0, len(values) - 1)
        lower = positions.astype(int)
        weights = (positions - lower).astype(np.float32)[:, None]
        upper_values = values.take(lower + 1, 0, mode="clip")
        values = ((1 - weights) * values[lower] + weights * upper_values).T
    return np.ascontiguousarray(values, np.float32)


def blur_map(values: Array, sigma: float) -> Array:
    """Smooth the last two axes with a Gaussian of `sigma` cells. A constant map stays constant."""
    for _ in range(2):
        indices = np.arange(values.shape[-2], dtype=np.float32)
        weights = np.exp(-0.5 * np.minimum(((indices[:, None] - indices) / sigma) ** 2, 50))
        values = (weights / weights.sum(1, keepdims=True) @ values).mT
    return values
