"""Location of the names and bases of well-formed FASTQ records, without an object for each."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked

_LINE_FEED, _TAB, _BLANK, _AT, _PLUS = b"\n\t @+"


@unchecked
def extract_names(data: Array, line_ends: Array) -> Array:
    """Return the first word of each header and a line feed, or nothing if a record is malformed.

    Args:
        data: The bytes of the records.
        line_ends: The index of the line feed after each of their lines, four for each record.
    """
    names, length, start = np.empty(len(data), np.uint8), 0, 0
    for line in range(0, len(line_ends) - 3, 4):
        header_end, bases_end = line_ends[line], line_ends[line + 1]
        plus_end, quality_end = line_ends[line + 2], line_ends[line + 3]
        is_valid = data[start] == _AT and data[bases_end + 1] == _PLUS
        if plus_end - bases_end > 2:  # The third line may repeat the header.
            is_valid &= plus_end - bases_end - 1 == header_end - start
            for offset in range(1, (header_end - start) * is_valid):
                is_valid &= data[start + offset] == data[bases_end + 1 + offset]
        if not is_valid or bases_end - header_end != quality_end - plus_end:
            return names[:0]
        index = start + 1
        while data[np.uint64(index)] > _BLANK:
            names[np.uint64(length)], length, index = data[np.uint64(index)], length + 1, index + 1
        if data[index] not in (_LINE_FEED, _TAB, _BLANK):
            return names[:0]
        names[length], length, start = _LINE_FEED, length + 1, quality_end + 1
    return names[:length]
