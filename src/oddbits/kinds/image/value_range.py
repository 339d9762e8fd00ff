"""Inference of the range of pixel values from training images of more than 8 bits."""

import math
from collections import Counter
from contextlib import suppress
from itertools import islice

import numpy as np

from oddbits.core.space import Array
from oddbits.io.images.opening import (
    ImageInput,
    load_deep_samples,
    open_image,
    suppress_pillow_warnings,
)
from oddbits.io.images.sources import ImageSource, iter_images
from oddbits.io.images.values import ImageError, ValueRange, ValueSummary

MAX_IMAGE_COUNT = 100
MAX_PIXEL_COUNT = 2**16
"""The approximate number of pixels that are sampled from each image."""
MIN_DEEP_FRACTION = 0.9
PIXEL_TRIM_FRACTION = 0.001
IMAGE_TRIM_FRACTION = 0.02
MARGIN = 0.25
"""The fraction of the range that is added at each end, so that more extreme values stay visible."""


def fit_value_range(source: ImageSource) -> ValueRange | None:
    """Return the values to map to 0 and 255, or None if each type's default scale is suitable.

    The range covers the training values, except for defective pixels and a few extreme images,
    with a margin. If that is at least half of the type's full scale, the full scale is used.
    """
    if [summary.dtype for summary in source.summaries] == [np.uint8]:
        return None
    images = islice(iter_images(source), 0, None, len(source) // MAX_IMAGE_COUNT + 1)
    samples = []
    with suppress_pillow_warnings():
        for image in images:
            with suppress(ImageError):
                samples.append(_sample_values(image))
    deep_samples = [values for values in samples if values is not None]
    if not deep_samples or len(deep_samples) < MIN_DEEP_FRACTION * len(samples):
        return None
    dtype = Counter(values.dtype for values in deep_samples).most_common(1)[0][0]
    deep_samples = [values for values in deep_samples if values.dtype == dtype]
    summary = next((summary for summary in source.summaries if summary.dtype == dtype), None)
    full_scale = (summary or ValueSummary.from_arrays(dtype, deep_samples)).full_scale
    if full_scale and all(_is_8_bit(values, full_scale) for values in deep_samples):
        # Without a range, a floating-point file is read as [0, 1]: no file sets its own scale.
        return ValueRange(0.0, 255.0, 255.0) if dtype.kind == "f" and full_scale == 255 else None
    black, white = _estimate_bounds(deep_samples)
    if not full_scale:
        return ValueRange(black, white)
    black, white = max(black, 0.0), min(white, float(full_scale))
    if 0 < white - black < full_scale / 2:
        return ValueRange(black, white, float(full_scale))
    return None if full_scale == 1 else ValueRange(0.0, float(full_scale), float(full_scale))


def _sample_values(source: ImageInput) -> Array | None:
    """Return the color values of evenly spaced rows, sorted, or None for an 8-bit image."""
    if isinstance(source, np.ndarray):
        if source.dtype.itemsize == 1 and source.dtype.kind != "i":
            return None
        values = source[:: _get_row_step(*source.shape[:2])]
    else:
        with open_image(source) as image:
            if not (read_samples := load_deep_samples(image, source)):
                return None
            rows = range(0, image.height, _get_row_step(image.height, image.width))
            values = np.concatenate([read_samples((0, row, image.width, row + 1)) for row in rows])
    if not (values.size and np.isfinite(values).all()):
        raise ImageError("it is empty or has values that are not finite")
    return np.sort(values[..., : 1 if values.shape[2] < 3 else 3], axis=None)


def _get_row_step(height: int, width: int) -> int:
    return height * width // MAX_PIXEL_COUNT + 1


def _is_8_bit(values: Array, full_scale: int) -> bool:
    """Return whether every value is one of the 256 levels, up to float16 rounding."""
    levels = values.astype(np.float64) * (255 / full_scale)
    tolerance = 0.07 if values.dtype == np.float16 else 1e-3
    return bool(np.abs(levels - levels.round()).max() < tolerance)


def _estimate_bounds(samples: list[Array]) -> tuple[float, float]:
    """Return the trimmed bounds of each image's sorted values, widened by `MARGIN`."""
    trim_counts = [min(math.ceil(PIXEL_TRIM_FRACTION * len(v)) + 1, len(v) // 4) for v in samples]
    lows, highs = np.array(
        [(v[count], v[-1 - count]) for v, count in zip(samples, trim_counts, strict=True)], float
    ).T
    low = float(np.quantile(lows, IMAGE_TRIM_FRACTION, method="higher"))
    high = float(np.quantile(highs, 1 - IMAGE_TRIM_FRACTION, method="lower"))
    if low >= high:  # sparse images, whose whole signal was trimmed
        low, high = min(float(v[0]) for v in samples), max(float(v[-1]) for v in samples)
    margin = MARGIN * (high - low) or 1.0
    return low - margin, high + margin
