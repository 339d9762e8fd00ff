"""Parsing of FASTA and FASTQ."""

__lazy_modules__ = ["oddbits.io.sequences.fastq_scan"]

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, groupby, islice, tee
from operator import ne
from typing import Any, Literal

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.io.sequences.fastq_scan import FAULTS, extract_names
from oddbits.io.sequences.sources import AsciiSlices, TextChunk, read_numbered_lines
from oddbits.io.sequences.streams import MAX_LINE_LENGTH, split_lines
from oddbits.numerics.ragged import find_indices, to_object_array

type Format = Literal["fasta", "fastq", "lines"]

COMMENT_PREFIXES = ("#", ";")
MATE_SEPARATOR = "&"
WINDOW_LENGTH = 10_000


def detect_format(lines: Iterable[str]) -> Format:
    """Return the record format of a file that starts with `lines`."""
    content = (line for line in lines if line.strip() and not line.startswith(COMMENT_PREFIXES))
    first = next(content, "")
    return "fasta" if first.startswith(">") else "fastq" if first.startswith("@") else "lines"


def parse_records(blocks: Iterator[str], max_length: int) -> Iterator[TextChunk]:
    """Parse the text blocks of a file. FASTA records are subsampled to `max_length` bases."""
    head = ""
    while not head.strip() and (block := next(blocks, None)) is not None:
        head += block
    record_format, blocks = detect_format(io.StringIO(head[:WINDOW_LENGTH])), chain([head], blocks)
    if record_format == "lines":
        return read_numbered_lines(blocks)
    return _parse_fasta(blocks, max_length) if record_format == "fasta" else _parse_fastq(blocks)


def split_raw_records(lines: Iterator[str], record_format: Format) -> Iterator[Iterable[str]]:
    """Yield the unchanged lines of each record."""
    if record_format == "fastq":
        return _group_fastq_lines(lines)
    if record_format == "lines":
        return ([line] for line in lines if line.strip())
    lines, lookahead = tee(lines)
    numbers = accumulate(int(line.startswith(">")) for line in lookahead)
    return (record for number, record in groupby(lines, lambda _: next(numbers)) if number)


def pair_reads(
    chunks: Iterator[TextChunk], mate_chunks: Iterator[TextChunk]
) -> Iterator[TextChunk]:
    """Join each read to its mate with `MATE_SEPARATOR`. Raise if names or counts differ."""
    mate_names: list[Any] = []
    mates: list[str] = []
    for chunk in chunks:
        while len(mates) < len(chunk.ids) and (mate_chunk := next(mate_chunks, None)):
            mate_names += mate_chunk.ids.tolist()
            mates += mate_chunk.texts
        names = chunk.ids.tolist()
        for index in find_indices(map(ne, names, mate_names, strict=False)):
            name, mate_name = names[index], mate_names[index]
            if not _are_mate_names(str(name), str(mate_name)):
                raise OddbitsError(f"the two files are out of step: {name} meets {mate_name}")
        if len(mates) < len(names):
            raise OddbitsError(f"the mate file ends before read {names[len(mates)]} has its mate")
        texts = list(map(MATE_SEPARATOR.join, zip(chunk.texts, mates, strict=False)))
        del mate_names[: len(names)], mates[: len(names)]
        yield replace(chunk, texts=texts)
    for name in chain(mate_names, (chunk.ids[0] for chunk in mate_chunks)):
        raise OddbitsError(f"the mate file has more reads than the first, from {name} on")


def _are_mate_names(name: str, mate_name: str) -> bool:
    """Return whether two names differ only in a final mate number, as in `r7/1` and `r7/2`."""
    return name[:-1] == mate_name[:-1] and {name[-1:], mate_name[-1:]} <= set("123")


@dataclass
class _SubsampledRecord:
    """Evenly spaced windows of a record of any length, with at most `max_length` bases in total."""

    max_length: int
    windows: list[str] = field(default_factory=list)
    remainder: str = ""
    window_count: int = 0
    stride: int = 1

    def add_lines(self, lines: list[str]) -> None:
        bases = self.remainder + "".join(lines).replace(" ", "")
        stop = len(bases) - len(bases) % WINDOW_LENGTH
        for start in range(0, stop, WINDOW_LENGTH):
            if self.window_count % self.stride == 0:
                self.windows.append(bases[start : start + WINDOW_LENGTH])
            if len(self.windows) * WINDOW_LENGTH > self.max_length:
                self.windows, self.stride = self.windows[::2], 2 * self.stride
            self.window_count += 1
        self.remainder = bases[stop:]

    def join_windows(self) -> str:
        return "".join(self.windows) + self.remainder


def _parse_fasta(blocks: Iterator[str], max_length: int) -> Iterator[TextChunk]:
    """No record is held whole, because it may be a chromosome."""
    name: str | None = None
    record = _SubsampledRecord(max_length)
    for lines in chain(split_lines(blocks, wrap=True), [[">"]]):
        names, texts = [], []
        sequence_lines: list[str] = []
        for line in lines:
            if line.startswith(">"):
                if name is not None:
                    record.add_lines(sequence_lines)
                    names.append(name)
                    texts.append(record.join_windows())
                name = (line[1:].split(None, 1) or [""])[0]
                if not name.isascii():  # An invalid byte could not be written to the results.
                    name = name.encode(errors="backslashreplace").decode()
                record, sequence_lines = _SubsampledRecord(max_length), []
            elif not line.startswith(COMMENT_PREFIXES):
                sequence_lines.append(line.strip())
        record.add_lines(sequence_lines)
        if names:
            yield TextChunk(to_object_array(names), texts)


def _parse_fastq(blocks: Iterator[str]) -> Iterator[TextChunk]:
    remainder = ""
    for block in chain(blocks, ["\n"]):
        try:
            chunk, remainder = _parse_complete_reads(remainder + block)
        except OddbitsError:  # The scan rejects blank lines and trailing spaces, which are rare.
            *lines, partial_line = (remainder + block).split("\n")
            cleaned = chain.from_iterable(_group_fastq_lines(map(str.rstrip, lines)))
            chunk, remainder = _parse_complete_reads("\n".join([*cleaned, partial_line]))
        if len(remainder) > 2 * MAX_LINE_LENGTH:
            raise OddbitsError(f"a FASTQ line is past the limit of {MAX_LINE_LENGTH:,} characters")
        if chunk.texts:
            yield chunk
    if remainder.strip():
        raise OddbitsError(f"the FASTQ data is cut short in record {_quote_header(remainder)}")


def _parse_complete_reads(text: str) -> tuple[TextChunk, str]:
    """Return the reads in all complete groups of four lines, and the remaining text."""
    content = text.encode("ascii", "backslashreplace")
    line_ends = np.flatnonzero((data := np.frombuffer(content, np.uint8)) == ord("\n"))
    end = len(text)
    for _ in range(len(line_ends) % 4 + 1):
        end = text.rfind("\n", 0, end)
    line_ends, remainder = line_ends[: len(line_ends) // 4 * 4], text[end + 1 :]
    if not len(line_ends):
        return TextChunk(to_object_array([]), []), remainder
    joined_names, fault = extract_names(data, line_ends)
    names = joined_names.tobytes().decode().split("\n")[:-1]
    if fault >= 0:
        record = text.split("\n", 4 * len(names))[-1]
        raise OddbitsError(f"bad FASTQ record {_quote_header(record)}: {FAULTS[fault]}")
    bases = AsciiSlices(content, line_ends[::4] + 1, line_ends[1::4].copy())
    return TextChunk(to_object_array(names), bases, is_raw_read=True), remainder


def _quote_header(record: str) -> str:
    return repr(record.lstrip()[:60].partition("\n")[0])


def _group_fastq_lines(lines: Iterator[str]) -> Iterator[list[str]]:
    """Drop blank lines between records. Within a record they are an empty read."""
    return ([line, *islice(lines, 3)] for line in lines if line.strip())
