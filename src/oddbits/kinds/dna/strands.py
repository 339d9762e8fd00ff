"""Encoding of DNA letters as the symbols of the canonical strand."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.bases import MATE, SKIPPED, UNKNOWN
from oddbits.numerics.compiled import subroutine, unchecked


@unchecked
def encode_strands(
    letters: Array, starts: Array, ends: Array, table: Array
) -> tuple[Array, Array, Array]:
    """Encode reads, each mate as the strand that sorts first.

    Args:
        letters: A buffer of letters.
        starts: The index at which each of the N reads starts. Reads must not overlap.
        ends: The index at which each read ends.
        table: The symbol of each of the 256 bytes, or `SKIPPED` or `INVALID`.

    Returns:
        The symbols, their N + 1 offsets, and the largest symbol of each read.
    """
    symbols, symbol_offsets = np.empty(len(letters), np.uint8), np.zeros(len(starts) + 1, np.int64)
    maxima = np.zeros(len(starts), np.uint8)
    for read in range(len(maxima)):
        source, start = letters[starts[read] : ends[read]], symbol_offsets[read]
        target = symbols[start : start + len(source)]
        for index in range(len(source)):
            target[index] = table[source[index]]
        length, maximum = len(target), np.uint8(0)
        for index in range(len(target)):
            maximum = max(maximum, target[index])
        mate_start = 0
        if maximum >= MATE:
            length, maximum = 0, np.uint8(0)
            for symbol in target:
                if symbol == MATE:
                    _canonicalize_strand(target[mate_start:length])
                    mate_start = length + 1
                if symbol != SKIPPED:
                    target[length], length, maximum = symbol, length + 1, max(maximum, symbol)
        _canonicalize_strand(target[mate_start:length])
        symbol_offsets[read + 1], maxima[read] = start + length, maximum
    return symbols[: symbol_offsets[-1]], symbol_offsets, maxima


@subroutine
def _canonicalize_strand(read: Array) -> None:
    """Replace `read` with its reverse complement if that sorts first."""
    last, index = len(read) - 1, 0
    while index < last and read[index] == _complement(read[last - index]):
        index += 1
    if index <= last and read[index] > _complement(read[last - index]):
        for left in range((len(read) + 1) // 2):
            right = np.uint64(last - left)
            read[left], read[right] = _complement(read[right]), _complement(read[left])


@subroutine
def _complement(symbol: int) -> int:
    return symbol ^ (3 if symbol < UNKNOWN else 0)
