"""Conversion of pixel values of any numeric type to `uint8`."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array

UNIT_TOLERANCE = 1e-3
"""How far floats may exceed [0, 1] through rounding."""


class ImageError(Exception):
    """One image is unreadable. It gets an error row, and the other images are still read."""


class ValueRange(NamedTuple):
    """The values that a model maps to 0 and 255, in the units of its training images."""

    black: float
    white: float
    full_scale: float = 0.0
    """The nominal maximum in those units, such as 65,535, or 0 if they have none."""


class ValueSummary(NamedTuple):
    """The finite values of all arrays of one type in an input. The bounds always include 0."""

    dtype: np.dtype
    minimum: float = 0.0
    maximum: float = 0.0
    is_integral: bool = True

    @classmethod
    def from_arrays(cls, dtype: np.dtype, arrays: Iterable[Array]) -> Self:
        """Summarise `arrays`, which are not read if `dtype` determines the full scale."""
        if dtype.kind not in "biuf":
            raise OddbitsError(f"images must hold numbers, not {dtype}")
        minimum, maximum, is_integral = 0.0, 0.0, True
        for array in () if get_dtype_scale(dtype) else arrays:
            finite = array[np.isfinite(array)]
            minimum = min(minimum, float(finite.min(initial=0)))
            maximum = max(maximum, float(finite.max(initial=0)))
            is_integral = is_integral and bool((finite == finite.round()).all())
        return cls(dtype, minimum, maximum, is_integral)

    @property
    def full_scale(self) -> int:
        """The nominal value of white: 1, 255 or 65,535, or 0 if the values imply none."""
        if scale := get_dtype_scale(self.dtype):
            return scale
        is_unit = self.minimum > -UNIT_TOLERANCE and self.maximum < 1 + UNIT_TOLERANCE
        if self.dtype.kind == "f" and is_unit:
            return 1
        return 255 if self.is_integral and self.minimum >= 0 and self.maximum <= 255 else 0

    def validate(self) -> None:
        """Raise `OddbitsError` if the values imply no full scale."""
        if not self.full_scale:
            raise OddbitsError(
                f"cannot infer the pixel range of {self.dtype} images with min={self.minimum:g} "
                f"and max={self.maximum:g}; this model expects uint8, uint16, floats in [0, 1] "
                "or integers in [0, 255]"
            )


def get_dtype_scale(dtype: np.dtype) -> int:
    """Return the value of white for `bool`, `uint8` and `uint16`, and 0 for other types."""
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(np.iinfo(dtype).max)
    return int(dtype.kind == "b")


def quantize_values(values: Array, value_range: ValueRange | None, full_scale: int = 0) -> Array:
    """Map pixel values linearly to `uint8`.

    Args:
        values: Pixels with 1 to 4 channels on the last axis. The last of 2 or 4 is alpha.
        value_range: The model's range, to which values are clipped. None means 0 to full scale.
        full_scale: The `ValueSummary.full_scale` of the input, if it is known. Without it and
            without `value_range`, floats must be in [0, 1] and wide integers in [0, 255].

    Raises:
        ImageError: If a value is not finite, or the scale of the values is unknown.
    """
    dtype_scale, is_float = get_dtype_scale(values.dtype), values.dtype.kind == "f"
    if is_float and not np.isfinite(values).all():
        raise ImageError("it has NaN or infinite pixel values")
    scale: float = dtype_scale or full_scale
    if value_range is None:
        black, white = 0.0, scale or _validate_default_scale(values, 1 if is_float else 255)
        scale = white
    else:
        black, white, training_scale = value_range
        if not training_scale and dtype_scale in (1, 255):
            raise ImageError(
                f"it has 8-bit values, but the model expects values from {black:g} to {white:g}"
            )
        # Other values, such as counts in a wider type, are in the units of the training images.
        if training_scale and (dtype_scale or scale == 1):
            black, white = black * scale / training_scale, white * scale / training_scale
        else:
            scale = training_scale or white
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    scaled = values.astype(np.float64 if black else np.float32).clip(black, white)
    scaled -= black
    scaled *= 255 / (white - black)
    if values.shape[-1] in (2, 4):
        scaled[..., -1] = (values[..., -1] / scale).clip(0, 1) * 255
    return scaled.round().astype(np.uint8)


def _validate_default_scale(values: Array, scale: int) -> int:
    if values.min() <= -UNIT_TOLERANCE or values.max() >= scale + UNIT_TOLERANCE:
        raise ImageError(f"it has {values.dtype} values outside the expected range [0, {scale}]")
    return scale
