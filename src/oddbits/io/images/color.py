"""Conversion of 8-bit images to opaque sRGB or grayscale."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from oddbits.core.space import Array

GREY_MODES = ("1", "L", "LA", "La")


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None = None) -> Image.Image:
    """Return `image` in mode L or RGB, with `icc_profile` applied and transparency over white."""
    mode, alpha = "L" if image.mode in GREY_MODES else "RGB", None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
        alpha = image.getchannel("A")
    profile_mode = "CMYK" if image.mode == "CMYK" else mode
    if icc_profile and (transform := _build_transform(icc_profile, profile_mode)):
        image = transform.apply(image.convert(profile_mode))
        if alpha:
            image.putalpha(alpha)
    if alpha:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == mode else image.convert(mode)


def to_pil_image(pixels: Array) -> Image.Image:
    """Wrap H×W×C `uint8` pixels, with 1 to 4 channels."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def is_grayscale(pixels: Array) -> bool:
    """Return whether all channels, on the last axis, are equal."""
    return pixels.shape[-1] == 1 or bool((pixels == pixels[..., :1]).all())


def convert_channels(pixels: Array, channel_count: int) -> Array:
    """Repeat one channel as three, or reduce three to their ITU-R 601 luma as Pillow does."""
    if pixels.shape[-1] == channel_count:
        return pixels
    if channel_count == 3:
        return pixels.repeat(3, -1)
    luma = pixels @ np.array([19595, 38470, 7471], np.uint32)
    return ((luma + 0x8000) >> 16).astype(np.uint8)[..., None]


@lru_cache(maxsize=16)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the profile is invalid or equivalent to sRGB."""
    try:
        # Without its one-pixel cache, a transform can be shared between threads.
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except OSError, ImageCms.PyCMSError:
        return None
    color_grid = (np.indices((16, 16, 16), np.uint8) * 17).reshape(3, 64, 64).transpose(1, 2, 0)
    probe = Image.fromarray(color_grid).convert(mode)
    error = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(error).max() > 1 else None
