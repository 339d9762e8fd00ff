"""Decoding of one image to the 8-bit sRGB pixels that a viewer shows, with optional resizing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from oddbits.core.space import Array
from oddbits.io.images.color import convert_to_srgb, to_pil_image
from oddbits.io.images.opening import (
    Box,
    ImageInput,
    ImageMetadata,
    get_metadata,
    get_orientation,
    is_deep_gray,
    load_deep_samples,
    open_image,
)
from oddbits.io.images.values import ImageError, ValueRange, quantize_values

REDUCING_GAP = 8
"""Box reduction stops at this multiple of the output size, where its effect is negligible."""
STRIP_PIXEL_COUNT = 2**21
LARGE_PIXEL_COUNT = 2**24
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The operation that makes an image upright, by EXIF orientation."""


@dataclass(frozen=True)
class DecodeOptions:
    """The settings that determine an image's decoded pixels."""

    shape: tuple[int, int] | None = None
    """The output height and width. None keeps the image's own."""
    value_range: ValueRange | None = None
    """The values that become 0 and 255. None means 0 and the full scale."""
    full_scales: Mapping[np.dtype, int] = field(default_factory=dict)
    """The `ValueSummary.full_scale` of the input's arrays, by type."""
    is_legacy: bool = False
    """Decode as for model formats 1 and 2: without ICC profiles, TIFF sample tags or the low byte
    of 16-bit color, and with 65,535 as white in every integer mode."""

    def quantize(self, values: Array) -> Array:
        """Map values with channels on the last axis to `uint8`, or raise `ImageError`."""
        return quantize_values(values, self.value_range, self.full_scales.get(values.dtype, 0))


def is_large_image(source: ImageInput, options: DecodeOptions) -> bool:
    """Return whether `decode_image` would hold more than `LARGE_PIXEL_COUNT` pixels in memory."""
    if isinstance(source, np.ndarray):
        return False
    with suppress(ImageError), open_image(source) as image:
        _select_draft_scale(image, source, options)
        return image.width * image.height > LARGE_PIXEL_COUNT
    return False


def decode_image(source: ImageInput, options: DecodeOptions) -> tuple[Array, ImageMetadata]:
    """Decode the first frame of `source`, upright, opaque and in sRGB.

    Args:
        source: The image.
        options: The output size and the mapping of values.

    Returns:
        H×W×3 `uint8` pixels, or H×W×1 if the image is stored as grayscale, and its metadata.

    Raises:
        ImageError: If the image cannot be decoded, for any reason.
    """
    if isinstance(source, np.ndarray):
        if not source.size:
            raise ImageError("it has no pixels")
        metadata = ImageMetadata(*source.shape[:2])

        def read_slice(box: Box) -> Image.Image:
            region = source[box[1] : box[3], box[0] : box[2]]
            return convert_to_srgb(to_pil_image(options.quantize(region)))

        return _render_image(read_slice, source.shape[1::-1], 1, options.shape), metadata
    with open_image(source) as image:
        metadata, orientation = get_metadata(image), get_orientation(image)
        _select_draft_scale(image, source, options)
        read_region = _create_region_reader(image, source, options)
        return _render_image(read_region, image.size, orientation, options.shape), metadata


def _select_draft_scale(image: Image.Image, source: ImageInput, options: DecodeOptions) -> None:
    """Let the JPEG decoder reduce a file that is much larger than `options.shape`."""
    if options.shape and isinstance(source, Path):
        image.draft(None, (REDUCING_GAP * max(options.shape),) * 2)


def _create_region_reader(
    image: Image.Image, source: Path | Image.Image, options: DecodeOptions
) -> Callable[[Box], Image.Image]:
    """Return a function that converts a region of `image` to mode L or RGB."""
    icc_profile = None if options.is_legacy else image.info.get("icc_profile")
    read_samples = None if options.is_legacy else load_deep_samples(image, source)

    def read_region(box: Box) -> Image.Image:
        if read_samples:
            return convert_to_srgb(to_pil_image(options.quantize(read_samples(box))), icc_profile)
        region = image if box == (0, 0, *image.size) else image.crop(box)
        if is_deep_gray(region):  # only with `is_legacy`
            values, white = np.atleast_3d(np.asarray(region)), 1 if region.mode == "F" else 65_535
            if not (values.min() >= 0 and values.max() <= white):
                raise ImageError(f"it has values outside the expected range [0, {white:,}]")
            return to_pil_image(quantize_values(values, None, white))
        region = convert_to_srgb(region, icc_profile)
        if options.value_range:
            return to_pil_image(options.quantize(np.atleast_3d(np.asarray(region))))
        return region

    return read_region


def _render_image(
    read_region: Callable[[Box], Image.Image],
    size: tuple[int, ...],
    orientation: int,
    shape: tuple[int, int] | None,
) -> Array:
    """Convert, orient and reduce an image in strips, so that it is never copied at full size.

    The result equals that of `Image.resize` with `REDUCING_GAP` on the upright image.
    """
    width, height = size[::-1] if orientation > 4 else size
    output_height, output_width = shape or (height, width)
    x_factor = max(width // (output_width * REDUCING_GAP), 1)
    y_factor = max(height // (output_height * REDUCING_GAP), 1)
    strip_height = y_factor * max(STRIP_PIXEL_COUNT // (width * y_factor), 1)

    def read_strip(top: int) -> Image.Image:
        start, stop = top, min(top + strip_height, height)
        if orientation in (3, 4, 7, 8):
            start, stop = height - stop, height - start
        strip = read_region((start, 0, stop, width) if orientation > 4 else (0, start, width, stop))
        if orientation != 1:
            strip = strip.transpose(TRANSPOSITIONS[orientation])
        if x_factor * y_factor == 1:
            return strip
        # A JPEG 2000 file shadows the method with an attribute of the same name.
        return Image.Image.reduce(strip, (x_factor, y_factor))

    reduced = read_strip(0)
    if height > strip_height:
        reduced = reduced.crop((0, 0, reduced.width, -(-height // y_factor)))
        for top in range(strip_height, height, strip_height):
            reduced.paste(read_strip(top), (0, top // y_factor))
    box = 0, 0, width / x_factor, height / y_factor
    if (output_width, output_height) != (width, height):
        reduced = reduced.resize((output_width, output_height), Image.Resampling.BICUBIC, box)
    return np.asarray(reduced).reshape(output_height, output_width, -1)
