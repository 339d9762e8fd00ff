"""The DNA alphabet, in which A, C, G and T are the symbols 0 to 3."""

UNKNOWN = 4
MATE = 5
"""The separator between the two reads of a pair."""
SYMBOL_COUNT = 6
SKIPPED, INVALID = 0xFE, 0xFF
"""The entries of an encoding table for white space, and for a letter that is not DNA."""

_COMPLEMENT = bytes.maketrans(bytes([0, 1, 2, 3]), bytes([3, 2, 1, 0]))


def reverse_complement(symbols: bytes) -> bytes:
    """Return the symbols of the opposite strand.

    >>> list(reverse_complement(bytes([0, 0, 1, UNKNOWN])))
    [4, 2, 3, 3]
    """
    return symbols[::-1].translate(_COMPLEMENT)
