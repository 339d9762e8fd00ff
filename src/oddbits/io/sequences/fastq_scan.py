"""Location of the names and bases of well-formed FASTQ records, without an object for each."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked

FAULTS = (
    "the header does not start with @",
    "the third line does not start with +",
    "the third line differs from the header",
    "the bases and the qualities differ in length",
)
_LINE_FEED, _BLANK, _AT, _PLUS = b"\n @+"


@unchecked
def extract_names(data: Array, line_ends: Array) -> tuple[Array, int]:
    """Return the first word of each header and a line feed, up to the first malformed record.

    Args:
        data: The bytes of the records.
        line_ends: The index of the line feed after each of their lines, four for each record.

    Returns:
        The names, and the index into `FAULTS` for the malformed record, or −1 if there is none.
    """
    names, length, start = np.empty(len(data), np.uint8), 0, 0
    for line in range(0, len(line_ends) - 3, 4):
        header_end, bases_end = line_ends[line], line_ends[line + 1]
        plus_end, quality_end = line_ends[line + 2], line_ends[line + 3]
        if data[start] != _AT:
            return names[:length], 0
        if data[bases_end + 1] != _PLUS:
            return names[:length], 1
        if plus_end - bases_end > 2:  # The third line may repeat the header.
            is_equal = plus_end - bases_end - 1 == header_end - start
            for offset in range(1, (header_end - start) * is_equal):
                is_equal &= data[start + offset] == data[bases_end + 1 + offset]
            if not is_equal:
                return names[:length], 2
        if bases_end - header_end != quality_end - plus_end:
            return names[:length], 3
        index = start + 1
        while data[np.uint64(index)] > _BLANK:
            names[np.uint64(length)], length, index = data[np.uint64(index)], length + 1, index + 1
        names[length], length, start = _LINE_FEED, length + 1, quality_end + 1
    return names[:length], -1
