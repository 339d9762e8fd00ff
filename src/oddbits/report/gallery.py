"""Rendering of sample previews in bounded space, shaded by the code length of each part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy.ndimage import binary_erosion

from oddbits.core.kind import Preview
from oddbits.core.result import ARRAY_FIELDS, Result
from oddbits.core.space import Array
from oddbits.io.images.color import to_pil_image
from oddbits.numerics.resampling import resize_map

MAX_IMAGE_SIZE = 96
MAX_PHOTO_SIZE = 320
CROP_SIZE = 224
MAP_RANGE = (1.0, 2.0)
"""The values of an anomaly map at the ends of its palette. 95% of inliers stay below the first."""
MAP_OPACITY = 0.25
MAX_CELL_COUNT = 10
MAX_PART_LENGTH = 40
MAX_TEXT_LENGTH = 400
"""A text of few parts may use this many characters, even if a part exceeds `MAX_PART_LENGTH`."""
TEXT_SHADE_COUNT = 10
MAX_BITS = 1e30
PALETTES = {
    "image": colormaps["inferno"](np.linspace(0, 1, 64), bytes=True)[:, :3],
    "map": colormaps["autumn_r"](np.linspace(0, 1, 64), bytes=True)[:, :3],
    "text": np.linspace((255, 255, 255), (255, 128, 32), TEXT_SHADE_COUNT).astype(np.uint8),
}
"""RGB colors by layout, from the lowest code length to the highest."""


@dataclass(frozen=True)
class ColorScale:
    """The code lengths, in bits, at the ends of a palette. A gallery's samples share one scale."""

    low: int
    high: int

    @classmethod
    def from_previews(cls, previews: Sequence[Preview]) -> Self | None:
        """Return the scale, or None if no preview has code lengths."""
        ranges = [
            np.quantile(_clip_bits(preview.bits), [0.1, 0.98])
            for preview in previews
            if preview.bits is not None and preview.bits.size
        ]
        if not ranges:
            return None
        lows, highs = np.transpose(ranges)
        low = math.floor(lows.min())
        return cls(low, max(math.ceil(np.quantile(highs, 0.9, method="lower")), low + 1))

    def quantize(self, bits: Array, count: int) -> Array:
        """Map code lengths to indices into a palette of `count` colors."""
        indices = np.interp(_clip_bits(bits), (self.low, self.high), (0, count - 1))
        return indices.round().astype(int)


def render_image(preview: Preview, scale: ColorScale | None) -> dict[str, Any]:
    """Return the image and its heat map as image files."""
    if preview.anomaly_map is not None:
        return render_photo(preview, preview.anomaly_map)
    heat_map, palette = None, PALETTES["image"]
    if scale and preview.bits is not None:
        heat_map = encode_png(palette[scale.quantize(preview.bits, len(palette))])
    return {"image": encode_png(preview.parts), "heat_map": heat_map}


def render_photo(preview: Preview, anomaly_map: Array) -> dict[str, Any]:
    """Return the photo with its overlay, and its enlarged crops with their captions."""
    image = to_pil_image(preview.parts)
    image.thumbnail((MAX_PHOTO_SIZE, MAX_PHOTO_SIZE))
    size, method = (CROP_SIZE, CROP_SIZE), Image.Resampling.BICUBIC
    crops = [
        (caption, encode_jpeg(to_pil_image(pixels).resize(size, method)))
        for caption, pixels in preview.crops
    ]
    return {"image": encode_jpeg(draw_overlay(image, anomaly_map)), "crops": crops}


def draw_overlay(image: Image.Image, anomaly_map: Array) -> Image.Image:
    """Outline and tint the parts of `image` in which a calibrated map exceeds its limit."""
    values, palette = resize_map(anomaly_map, image.size[::-1]), PALETTES["map"]
    is_inside = values > MAP_RANGE[0]
    colors = palette[np.interp(values, MAP_RANGE, (0, len(palette) - 1)).round().astype(int)]
    interior = binary_erosion(is_inside, iterations=max(image.size) // 400 + 1)
    opacity = np.where(interior, np.uint8(255 * MAP_OPACITY), np.uint8(255) * is_inside)
    return Image.composite(Image.fromarray(colors), image.convert("RGB"), Image.fromarray(opacity))


def render_row(preview: Preview, scale: ColorScale | None) -> dict[str, Any]:
    """Return (label, value, bits, fraction of the maximum) of the highest code lengths."""
    has_bits, count = preview.bits is not None, len(preview.parts)
    bits = np.zeros(count) if preview.bits is None else _clip_bits(preview.bits)
    fractions = bits.clip(min=0) / bits.max(initial=1)
    cells = [
        (preview.labels[i], preview.parts[i], bits[i] if has_bits else None, fractions[i])
        for i in np.argsort(-bits, kind="stable")[:MAX_CELL_COUNT]
    ]
    return {"cells": cells, "omitted_count": count - len(cells)}


def render_text(preview: Preview, scale: ColorScale | None) -> dict[str, Any]:
    """Return (shade index, text) spans. The kind has already limited the number of parts."""
    shades = np.zeros(len(preview.parts), int)
    if scale and preview.bits is not None:
        shades = scale.quantize(preview.bits, TEXT_SHADE_COUNT)
    max_length = max(MAX_PART_LENGTH, MAX_TEXT_LENGTH // max(len(shades), 1))
    parts = (truncate_text(str(part), max_length) for part in preview.parts)
    spans = groupby(zip(shades, parts, strict=True), itemgetter(0))
    return {"spans": [(shade, "".join(part for _, part in span)) for shade, span in spans]}


RENDERERS = {"image": render_image, "row": render_row, "text": render_text}
"""The renderer of each layout. `macros.html` and `style.css` use the same keys."""


@dataclass(frozen=True)
class Gallery:
    """Samples of one kind. Each has the columns of a result, and a `view` if it has a preview."""

    samples: list[dict[str, Any]]
    layout: str
    scale: ColorScale | None
    map_range: tuple[float, float] | None
    """The ends of the color scale, if the samples have anomaly maps."""

    @classmethod
    def from_result(cls, result: Result) -> Self:
        previews = [preview for preview in result.preview if preview]
        layout, scale = "image", ColorScale.from_previews(previews)
        if previews and previews[0].parts.ndim == 1:
            layout = "row" if len(previews[0].labels) else "text"
        samples = [
            {name: getattr(result, name)[index] for name in ARRAY_FIELDS}
            | {"segment": None if result.segment is None else result.segment[index]}
            | {"view": preview and RENDERERS[layout](preview, scale)}
            for index, preview in enumerate(result.preview)
        ]
        has_maps = any(preview.anomaly_map is not None for preview in previews)
        return cls(samples, layout, scale, MAP_RANGE if has_maps else None)


def encode_png(pixels: Array) -> bytes:
    """Encode H×W×C pixels, reduced to at most `MAX_IMAGE_SIZE` on each side."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
    image.save(stream := BytesIO(), "png")
    return stream.getvalue()


def encode_jpeg(image: Image.Image) -> bytes:
    image.save(stream := BytesIO(), "jpeg", quality=85)
    return stream.getvalue()


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def _clip_bits(bits: Array) -> Array:
    """Clip to ±`MAX_BITS`. NaN, like a probability of zero, becomes the maximum."""
    return np.fmin(bits, MAX_BITS, dtype=np.float64).clip(min=-MAX_BITS)
