"""Lossless image formats as reference models."""

__lazy_modules__ = ["PIL", "imagecodecs"]

import io
import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from imagecodecs import jpegxl_encode
from PIL import Image

from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.numerics.blocks import map_blocks

BLOCK_SIZE = 64


@dataclass(eq=False)
class Codec(Model):
    """log r(x) = −(the compressed length in bits) · log 2, which sums to less than one.

    Compressed sizes change between encoder releases, which would invalidate the calibration. A
    fitted codec stores the sizes of some test patterns, and fails to load if they differ.
    """

    forms = ("image",)
    quick = True
    statistic_names = ("log_prob",)
    likelihood_type = Likelihood.LOWER_BOUND
    is_trained = False

    shape: tuple[int, ...] = learned()
    pattern_lengths: Array = learned()

    def __post_init__(self) -> None:
        if (
            self.pattern_lengths is not None
            and (
                self._compute_lengths(_generate_test_patterns(self.shape)) != self.pattern_lengths
            ).any()
        ):
            raise OddbitsError(
                f"the {self.name} encoder here gives other lengths than when this model was "
                "calibrated; fit again, or install the same release of its library"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # a worker may have another encoder release

    @abstractmethod
    def encode(self, pixels: Array) -> bytes:
        """Compress H×W or H×W×3 pixels."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return replace(
            self,
            shape=space.shape,
            pattern_lengths=self._compute_lengths(_generate_test_patterns(space.shape)),
        )

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"log_prob": -8 * math.log(2) * map_blocks(self._compute_lengths, batch, BLOCK_SIZE)}

    def _compute_lengths(self, images: Batch) -> Array:
        images = np.ascontiguousarray(images[..., 0] if images.shape[3] == 1 else images)
        return np.array([len(self.encode(pixels)) for pixels in images])


@dataclass(eq=False)
class Png(Codec, tag="model.png"):
    """The length of the image as a PNG file, for the complexity method."""

    name = "png"

    def encode(self, pixels: Array) -> bytes:
        return _encode_with_pillow(pixels, "PNG", compress_level=9)


@dataclass(eq=False)
class Webp(Codec, tag="model.webp"):
    """The length of the image as a lossless WebP file, for the complexity method."""

    name = "webp"

    def encode(self, pixels: Array) -> bytes:
        return _encode_with_pillow(pixels, "WEBP", lossless=True, method=2, quality=50)


@dataclass(eq=False)
class JpegXl(Codec, tag="model.jpeg-xl"):
    """The length of the image as a lossless JPEG XL file, for the complexity method."""

    name = "jpeg-xl"

    def encode(self, pixels: Array) -> bytes:
        return bytes(jpegxl_encode(pixels, lossless=True, effort=5, numthreads=1))

    def _compute_lengths(self, images: Batch) -> Array:
        require_module("imagecodecs", "codecs", "the jpeg-xl codec")
        return super()._compute_lengths(images)


def _encode_with_pillow(pixels: Array, image_format: str, **settings: Any) -> bytes:
    Image.fromarray(pixels).save(stream := io.BytesIO(), image_format, **settings)
    return stream.getvalue()


def _generate_test_patterns(shape: tuple[int, ...]) -> Batch:
    """Return ramps and rings with increasing noise, by integer arithmetic that is reproducible."""
    row, column, channel = np.indices(shape, np.int64)
    noise = (np.arange(row.size).reshape(shape) * 40_503 % 65_521) ** 2 // 257
    ramp, rings = 3 * row + 2 * column + 40 * channel, (row**2 + column**2) // 8 * (row % 16 < 9)
    images = [
        base + noise % amplitude for base in (ramp, rings) for amplitude in (1, 2, 5, 17, 65, 256)
    ]
    return (np.array(images) % 256).astype(np.uint8)
