"""Opening of image files: limits, errors, header fields, and samples of more than 8 bits."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from oddbits.core.space import Array
from oddbits.io.images.values import ImageError

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
MAX_PIXEL_COUNT = 150_000_000
MAX_PIXEL_COUNTS = dict.fromkeys(("WEBP", "AVIF", "JPEG2000"), 64_000_000)
"""Lower limits for the formats whose decoders hold several copies of the image."""
DEEP_COLOR_RAW_MODE = re.compile(r"RGB[AX]?;16[BLN]")

type ImageInput = Path | Image.Image | Array
"""A file, a PIL image, or an H×W×C array with 1 to 4 channels."""
type Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


class ImageMetadata(NamedTuple):
    """The properties of an image after orientation and before resizing."""

    height: float
    width: float
    jpeg_quantization: float = 0.0
    """The mean step of a JPEG's luma quantization table, or 0 for another format."""


@contextmanager
def suppress_pillow_warnings() -> Iterator[None]:
    """Ignore Pillow's warnings about damaged metadata and about sizes within our own limits.

    Warning filters are process-wide, so enter this once around a thread pool, not in its tasks.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


@contextmanager
def open_image(source: Path | Image.Image) -> Iterator[Image.Image]:
    """Open `source` without decoding it. Any failure inside the block raises `ImageError`."""
    try:
        if isinstance(source, Image.Image):
            yield source
            return
        with Image.open(source, formats=FORMATS) as image:
            max_count = MAX_PIXEL_COUNTS.get(image.format or "", MAX_PIXEL_COUNT)
            if image.width * image.height > max_count:
                raise ImageError(f"it has more than {max_count:,} pixels")
            yield image
    except UnidentifiedImageError as error:
        raise ImageError("it is empty, or not in a known image format") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        raise ImageError(str(error) or type(error).__name__) from error


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied, or 1 if it is absent or invalid."""
    if image.format == "TIFF":  # Pillow applies it to both the size and the pixels
        return 1
    try:
        # The PNG override of `getexif` decodes every pixel in search of a trailing chunk.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged metadata does not make the pixels unreadable
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def get_metadata(image: Image.Image) -> ImageMetadata:
    """Return the metadata of an open image, from its header alone."""
    height, width = image.size if get_orientation(image) > 4 else image.size[::-1]
    steps = getattr(image, "quantization", {}).get(0, [0])
    return ImageMetadata(height, width, sum(steps) / len(steps))


def is_deep_gray(image: Image.Image) -> bool:
    """Return whether Pillow holds `image` with more than 8 bits, which `convert` would clip."""
    return image.mode.startswith("I") or image.mode == "F"


def load_deep_samples(
    image: Image.Image, source: Path | Image.Image
) -> Callable[[Box], Array] | None:
    """Return a reader of H×W×C regions of `image`, or None if its samples have at most 8 bits.

    The samples have the type that the file declares, and larger values are brighter.
    """
    if is_deep_gray(image):
        return lambda box: _interpret_samples(image, np.asarray(image.crop(box)))[..., None]
    tiles = getattr(image, "tile", None)
    path = source if isinstance(source, Path) else getattr(image, "filename", None)
    if not (path and tiles and DEEP_COLOR_RAW_MODE.fullmatch(str(_get_raw_mode(tiles[0])))):
        return None
    high, low = (_load_byte_plane(path, is_low) for is_low in (False, True))
    return lambda box: np.asarray(high.crop(box), np.uint16) << 8 | np.asarray(low.crop(box))


def _interpret_samples(image: Image.Image, samples: Array) -> Array:
    """Apply the header fields that Pillow ignores for grayscale samples of more than 8 bits."""
    if image.format == "PPM" and image.mode == "I":
        return samples.astype(np.uint16)
    tags = getattr(image, "tag_v2", {})
    bit_depth = tags.get(ExifTags.Base.BitsPerSample)
    if bit_depth == (12,):
        samples = (samples * (65_535 / 4_095)).round().astype(np.uint16)
    elif bit_depth == (32,) and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        samples = samples.view(np.uint32)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # WhiteIsZero
        return (1 if image.mode == "F" else 65_535) - samples
    return samples


def _get_raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _load_byte_plane(path: Path | str, is_low: bool) -> Image.Image:
    """Decode one byte of each 16-bit color sample.

    Pillow keeps only the high byte, so the low one is read by declaring the opposite byte order.
    """
    with Image.open(path, formats=FORMATS) as image:
        for index, tile in enumerate(image.tile if is_low else ()):
            raw_mode = _get_raw_mode(tile)
            swapped = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
            args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            image.tile[index] = tile._replace(args=args)
        image.load()
        return image
