"""The reasons given for flagged images."""

from collections.abc import Sequence

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.io.images.opening import ImageMetadata
from oddbits.numerics.blocks import map_blocks

BLOCK_VALUE_COUNT = 2**17
TYPICAL_QUANTILES = (0.025, 0.975)
UNFAMILIAR_CONTENT = "unfamiliar content"


def compute_sharpness(batch: Batch) -> Array:
    """Return each image's RMS second difference over its contrast. Blur lowers it."""

    def compute_block(images: Batch) -> Array:
        planes = np.moveaxis(images, 3, 1).astype(np.float32, order="C")
        detail = sum(np.square(np.diff(planes, 2, axis)).sum((1, 2, 3)) for axis in (2, 3))
        return np.sqrt(detail / images[0].size / (planes.var((2, 3)).mean(1) + 1))

    return map_blocks(compute_block, batch, max(1, BLOCK_VALUE_COUNT // batch[0].size))


def fit_sharpness_range(batch: Batch) -> Array:
    """Return the `TYPICAL_QUANTILES` of the sharpness of a subsample."""
    return np.quantile(compute_sharpness(batch[:: len(batch) // 1_000 + 1]), TYPICAL_QUANTILES)


def describe_content(
    bits: float, bits_range: Sequence[float], sharpness: float, sharpness_range: Sequence[float]
) -> str:
    """Compare an image's reference code length and sharpness with their typical ranges."""
    # A difference that rounding would hide is too small to be the reason.
    bits, low, high = round(bits, 1), round(bits_range[0], 1), round(bits_range[1], 1)
    code_length = f"{bits:.1f} bits/dim, where {low:.1f} to {high:.1f} is usual"
    if bits < low:
        return f"simpler than usual: it compresses to {code_length}"
    if sharpness < sharpness_range[0]:
        return "simpler than usual: smoother or more blurred"
    if bits > high:
        return f"noisier than usual: it takes {code_length}"
    if sharpness > sharpness_range[1]:
        return "noisier than usual: more grain or hard edges"
    return UNFAMILIAR_CONTENT


def describe_metadata(metadata: ImageMetadata, typical: ImageMetadata) -> list[str]:
    """List the differences in size and compression, which alone can cause a flag."""
    differences = []
    if not 0.7 < metadata.height * metadata.width / (typical.height * typical.width) < 1.4:
        differences.append(
            f"it is {metadata.width:.0f}×{metadata.height:.0f}, where training images are about "
            f"{typical.width:.0f}×{typical.height:.0f}"
        )
    if metadata.jpeg_quantization > 1.3 * typical.jpeg_quantization:
        differences.append("it has heavier JPEG compression than training images")
    return differences
