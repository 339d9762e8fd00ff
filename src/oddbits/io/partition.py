"""Splitting of large text files at record boundaries, for parallel reading."""

import mmap
import re
from itertools import pairwise
from pathlib import Path

from oddbits.io.text import Span, open_binary

LINE_START = re.compile(rb"\n(?=\S)")


def is_splittable(path: Path, partition_size: int) -> bool:
    """Return whether `path` is an uncompressed file of at least two partitions."""
    if not path.is_file() or path.stat().st_size < 2 * partition_size:
        return False
    with path.open("rb") as raw, open_binary(path) as decompressed:
        return raw.read(64) == decompressed.read(64)


def find_spans(
    path: Path, partition_size: int, record_start: re.Pattern[bytes] = LINE_START
) -> list[Span]:
    """Return byte ranges of about `partition_size` that cover the file.

    Each range but the first starts at the end of a match of `record_start`.
    """
    offsets = [0]
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while match := record_start.search(content, offsets[-1] + partition_size):
            offsets.append(match.end())
        return list(pairwise([*offsets, len(content)]))
