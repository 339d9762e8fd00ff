"""The reasons given for flagged images."""

from collections.abc import Sequence

import numpy as np

from oddbits.core.finding import Finding
from oddbits.core.space import Array, Batch
from oddbits.io.images.opening import ImageMetadata
from oddbits.numerics.blocks import map_blocks

BLOCK_VALUE_COUNT = 2**17
TYPICAL_QUANTILES = (0.025, 0.975)
UNFAMILIAR_CONTENT = Finding("unfamiliar", "unfamiliar content")
UNSEEN_COLOR = Finding("unseen", "it has color, where training images are grayscale", "color")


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
) -> Finding:
    """Compare an image's reference code length and sharpness with their typical ranges."""
    # A difference that rounding would hide is too small to be the reason.
    bits, low, high = round(bits, 1), round(bits_range[0], 1), round(bits_range[1], 1)
    code_length = "{value:.1f} bits/dim, where {low:.1f} to {high:.1f} is usual"
    bits_fields = "code length", bits, low, high
    sharpness_fields = "sharpness", sharpness, sharpness_range[0], sharpness_range[1]
    if bits < low:
        return Finding(
            "simple", f"simpler than usual: it compresses to {code_length}", *bits_fields
        )
    if sharpness < sharpness_range[0]:
        return Finding("simple", "simpler than usual: smoother or more blurred", *sharpness_fields)
    if bits > high:
        return Finding("noisy", f"noisier than usual: it takes {code_length}", *bits_fields)
    if sharpness > sharpness_range[1]:
        return Finding("noisy", "noisier than usual: more grain or hard edges", *sharpness_fields)
    return UNFAMILIAR_CONTENT


def describe_metadata(metadata: ImageMetadata, typical: ImageMetadata) -> list[Finding]:
    """List the differences in size and compression, which alone can cause a flag."""
    findings = []
    if not 0.7 < metadata.height * metadata.width / (typical.height * typical.width) < 1.4:
        size, usual = ([round(item.width), round(item.height)] for item in (metadata, typical))
        template = "it is {value[0]}×{value[1]}, where training images are about "
        template += "{expected[0]}×{expected[1]}"
        findings.append(Finding("mismatch", template, "size", size, expected=usual))
    if (step := metadata.jpeg_quantization) > 1.3 * (high := typical.jpeg_quantization):
        template = "it has heavier JPEG compression than training images"
        findings.append(Finding("high", template, "JPEG quantization", step, high=high))
    return findings
