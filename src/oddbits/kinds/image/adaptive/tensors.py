"""The adaptive code as array operations, for a GPU."""

import math
from typing import Any

import numpy as np

from oddbits.kinds.image.adaptive.tables import (
    BIN_COUNT,
    CONTEXT_COUNT,
    CONTEXT_LIMITS,
    MAGNITUDE_BINS,
    compute_log_rising_factorials,
)

CONTEXT_OFFSETS = np.searchsorted(CONTEXT_LIMITS, np.arange(511)).astype(np.int16) * 256
SYMBOL_COUNT = CONTEXT_COUNT * 256
BIN_INDICATORS = np.eye(BIN_COUNT, dtype=np.float32)[MAGNITUDE_BINS]


def compute_tensor_statistics(images: Any, xp: Any) -> Any:
    """Return each image's log-probability, then its features. `xp` is NumPy or torch."""
    counts, pixel_count = _count_residuals(images, xp), math.prod(images.shape[1:3])
    tables = *compute_log_rising_factorials(pixel_count), BIN_INDICATORS
    symbol_table, total_table, bins = (xp.asarray(table, device=images.device) for table in tables)
    indices = counts * 256 + xp.arange(256, device=images.device)
    log_probs = symbol_table.take(indices).sum(1) - total_table[counts.sum(1)]
    fractions = (xp.asarray(counts, dtype=xp.float32) @ bins).reshape(len(images), -1) / pixel_count
    return xp.column_stack([log_probs.reshape(len(images), -1).sum(1), xp.sqrt(fractions)])


def _count_residuals(images: Any, xp: Any) -> Any:
    """Return a row of 256 residual counts for each image, channel and context."""
    count, height, width, channel_count = images.shape
    shape = count, channel_count, height + 1, width + 1
    planes = xp.zeros(shape, dtype=xp.int16, device=images.device)
    planes[..., 1:, 1:] = xp.moveaxis(images, 3, 1)
    left, above, corner = planes[..., 1:, :-1], planes[..., :-1, 1:], planes[..., :-1, :-1]
    prediction = xp.clip(left + above - corner, xp.minimum(left, above), xp.maximum(left, above))
    residuals = planes[..., 1:, 1:] - prediction
    residuals[:, 1:] = residuals[:, 1:] - residuals[:, :-1]
    gradients = xp.asarray(abs(left - corner) + abs(above - corner), dtype=xp.int64)
    symbols = (residuals & 255) + xp.asarray(CONTEXT_OFFSETS, device=images.device).take(gradients)
    symbols = symbols.reshape(-1, height * width)
    bin_indices = symbols + SYMBOL_COUNT * xp.arange(len(symbols), device=images.device)[:, None]
    return xp.bincount(bin_indices.ravel(), minlength=SYMBOL_COUNT * len(symbols)).reshape(-1, 256)
