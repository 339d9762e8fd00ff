"""The mask that restricts the inspected region of photos."""

import math
from pathlib import Path

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch
from oddbits.io.images.decoding import DecodeOptions, decode_image
from oddbits.io.images.values import ImageError
from oddbits.numerics.resampling import resize_planes

MAX_ASPECT_CHANGE = 0.05


def read_mask(mask: Path | Array, shape: tuple[int, int]) -> Array:
    """Return where an image or an array exceeds half of its maximum, resized to `shape`."""
    try:
        values = decode_image(mask, DecodeOptions())[0] if isinstance(mask, Path) else mask
    except ImageError as error:
        raise OddbitsError(f"cannot read the mask {mask}: {error}") from error
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or not values.size:
        raise OddbitsError("mask must be a path, a PIL image, or a numeric H×W or H×W×C array")
    height, width = values.shape[:2]
    if abs(math.log(height / width * shape[1] / shape[0])) > MAX_ASPECT_CHANGE:
        raise OddbitsError(
            f"the mask is {width}×{height}, but the photos have the aspect ratio of "
            f"{shape[1]}×{shape[0]}"
        )
    levels = np.atleast_3d(values)[..., :3].max(2, keepdims=True)
    is_inspected = resize_planes(np.uint8(255) * (levels > levels.max() / 2), shape)[..., 0] > 127
    if not is_inspected.any():
        raise OddbitsError("the mask selects no pixel; it must be white where photos are inspected")
    return is_inspected


def apply_mask(batch: Batch, mask: Array) -> Batch:
    """Fill each photo outside `mask` with its mean inside, so that no statistic depends on it."""
    output = batch.copy()
    for pixels in output:
        pixels[~mask] = pixels[mask].mean(0).round()
    return output
