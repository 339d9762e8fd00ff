"""Encoding of color images for a model that was fitted on grayscale images."""

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.io.images.color import convert_channels

CHROMA_TOLERANCE = 6
"""The channel difference that lossy compression can add to a grayscale image."""
CHROMA_GAIN = 16


def encode_chroma(batch: Batch, cell_side: int = 1) -> tuple[Batch, Array]:
    """Reduce a batch to one channel, and encode its color as a checkerboard.

    The luma alone would hide color from the model. The checkerboard's amplitude grows with each
    pixel's chroma, so every model sees a pattern that its training images lack, at the position of
    the color. Grayscale pixels are unchanged. `cell_side` is the side of a square in pixels.

    Returns:
        The N×H×W×1 batch, and the mask of the images that have color.
    """
    luma = convert_channels(batch, 1)
    if batch.shape[3] == 1:
        return luma, np.zeros(len(batch), bool)
    red, green, blue = np.moveaxis(batch, 3, 0)
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    amplitude = (chroma.astype(np.int16) - CHROMA_TOLERANCE).clip(min=0) * CHROMA_GAIN
    signs = ((np.indices(batch.shape[1:3]) // cell_side).sum(0) % 2 * 2 - 1).astype(np.int16)
    encoded = (luma + (amplitude * signs)[..., None]).clip(0, 255).astype(np.uint8)
    return encoded, np.asarray(amplitude.any((1, 2)))
