"""The kernel of the adaptive code. A test holds it equal to array operations."""

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.kinds.image.adaptive.tables import (
    BIN_COUNT,
    CONTEXT_COUNT,
    CONTEXT_LIMITS,
    MAGNITUDE_BINS,
    compute_log_rising_factorials,
)
from oddbits.numerics.compiled import subroutine, unchecked

RUN_STARTS = np.flatnonzero(np.diff(MAGNITUDE_BINS, prepend=-1, append=-1)).astype(np.uint16)
"""The bounds of the runs of consecutive residuals that share a bin."""


def compute_statistics(images: Batch) -> Array:
    """Return each image's log-probability, then its features."""
    count, height, width, channel_count = images.shape
    planes = np.zeros((count, channel_count, height + 1, width + 1), np.uint8)
    planes[..., 1:, 1:] = np.moveaxis(images, 3, 1)
    log_probs, bins = np.zeros(count), np.zeros((count, channel_count, CONTEXT_COUNT, BIN_COUNT))
    _encode_planes(
        planes.reshape(count, channel_count, -1),
        width,
        *compute_log_rising_factorials(height * width),
        np.zeros((2, height * (width + 1) - 1), np.uint16),
        np.zeros(CONTEXT_COUNT * 256, np.uint32),
        log_probs,
        bins,
    )
    return np.column_stack([log_probs, np.sqrt(bins.reshape(count, -1) / (height * width))])


@unchecked
def _encode_planes(
    planes: Array,
    width: int,
    symbol_table: Array,
    total_table: Array,
    buffers: Array,
    counts: Array,
    log_probs: Array,
    bins: Array,
) -> None:
    """Add to `log_probs` and to the counts in `bins`. `buffers` and `counts` are scratch space.

    Each plane is flat, with a row of zeros above it and a column of zeros to its left.
    """
    symbols, residuals = buffers[0], buffers[1]
    for image in range(len(planes)):
        for channel in range(planes.shape[1]):
            plane = planes[image, channel]
            _compute_symbols(plane, plane[width + 1 :], channel > 0, residuals, symbols)
            for start in range(0, len(symbols), width + 1):
                for column in range(width):
                    counts[symbols[np.uintp(start + column)]] += 1
            for context in range(CONTEXT_COUNT):
                total, log_prob = 0, 0.0
                for run in range(len(RUN_STARTS) - 1):
                    run_total = 0
                    for residual in range(RUN_STARTS[run], RUN_STARTS[run + 1]):
                        symbol = np.uintp(256 * context + residual)
                        run_total += counts[symbol]
                        log_prob += symbol_table[counts[symbol], np.uintp(residual)]
                        counts[symbol] = 0
                    bins[image, channel, context, MAGNITUDE_BINS[RUN_STARTS[run]]] += run_total
                    total += run_total
                log_probs[image] += log_prob - total_table[total]


@subroutine
def _compute_symbols(
    upper: Array, lower: Array, has_previous: bool, residuals: Array, symbols: Array
) -> None:
    """Write each value's context and residual as one symbol. `lower` is one row below `upper`.

    `residuals` holds those of the previous channel, and receives those of this one. The casts keep
    the arithmetic in 16-bit lanes.
    """
    for index in range(len(symbols)):
        corner, above = np.int16(upper[index]), np.int16(upper[index + 1])
        left, value = np.int16(lower[index]), np.int16(lower[index + 1])
        prediction = min(max(np.int16(left + above - corner), min(left, above)), max(left, above))
        gradient = np.int16(abs(np.int16(left - corner)) + abs(np.int16(above - corner)))
        context = 0
        for limit in CONTEXT_LIMITS:
            context += int(gradient > limit)
        previous = residuals[index] * has_previous
        residuals[index] = value - prediction
        symbols[index] = 256 * context + ((value - prediction - previous) & 255)
