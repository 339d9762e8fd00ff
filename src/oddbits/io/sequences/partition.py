"""Partitions of files of lines, FASTA records and FASTQ records."""

import re
from collections.abc import Iterator
from pathlib import Path

from oddbits.io.partition import LINE_START, find_spans, is_splittable
from oddbits.io.sequences.fastx import Format
from oddbits.io.sequences.sources import TextPartition
from oddbits.io.sequences.streams import read_blocks, split_lines
from oddbits.io.text import detect_encoding

PARTITION_SIZE = 1 << 22
"""The size of a partition, in bytes."""
RECORD_STARTS = {
    "lines": LINE_START,
    "fasta": re.compile(rb"\n(?=>)"),
    # A quality line may also start with @, but then the second line after it holds bases.
    "fastq": re.compile(rb"\n(?=@.*\n.*\n\+)"),
}


def can_partition(path: Path, encoding: str | None, training_encoding: str | None = None) -> bool:
    """Return whether `path` is a large, uncompressed UTF-8 file."""
    return (
        is_splittable(path, PARTITION_SIZE)
        and detect_encoding(path, encoding, training_encoding) == "utf-8"
    )


def partition_records(path: Path, record_format: Format) -> Iterator[TextPartition]:
    """Yield the partitions of a file that `can_partition` accepts."""
    blank_count = 0
    for span in find_spans(path, PARTITION_SIZE, RECORD_STARTS[record_format]):
        yield TextPartition(path, span, blank_count)
        if record_format == "lines":
            for lines in split_lines(read_blocks(path, "utf-8", span)):
                blank_count += list(map(str.strip, lines)).count("")
