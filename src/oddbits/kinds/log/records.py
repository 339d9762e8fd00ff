"""The reader of logs and sessions. It groups lines into records, so a stack trace is one sample."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, islice, pairwise, tee
from pathlib import Path
from typing import Any, Literal

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.segments import join_segment_names
from oddbits.core.space import Array
from oddbits.io.partition import find_spans
from oddbits.io.pipes import is_ready
from oddbits.io.sequences import partition
from oddbits.io.sequences.sources import (
    CHUNK_SIZE,
    TextChunk,
    TextPartition,
    find_main_source,
    is_stdin,
    read_text_chunks,
    reject_long_texts,
)
from oddbits.io.sequences.streams import read_blocks, split_lines
from oddbits.io.timestamps import find_timestamps
from oddbits.kinds.log.fragments import join_fragments
from oddbits.kinds.log.parser import TRACE_PATTERN, LineParser, ParsedLines
from oddbits.kinds.log.times import parse_record_times
from oddbits.numerics.ragged import to_object_array

type Continuation = Literal["trace", "any"]
"""Which lines without a header continue a record: those of a stack trace, or all of them."""

MAX_RECORD_LINE_COUNT = 2_000
MAX_RECORD_LENGTH = 1 << 20
"""A record takes no further lines once it has this many lines or characters."""
IDLE_TIMEOUT_SECONDS = 0.2
"""The last record of standard input ends if no line follows within this time."""
JSON_DOCUMENT_PATTERN = re.compile(r'\s*(?:(\[)\s*\{|\{ *\n)\s*"')


@dataclass(frozen=True, kw_only=True)
class RecordChunk(TextChunk):
    """Records in canonical form. See `ParsedLines` for the other arrays."""

    timestamps: Array
    originals: Array
    session_ids: Array
    seconds: Array = field(default_factory=lambda: np.zeros(0))
    """The Unix time of each record, or NaN. `RecordReader.read` sets it."""


@dataclass
class RecordBoundary:
    """Decides for each non-blank line without a header whether it continues the current record."""

    continuation: Continuation
    line_count: int = 0
    """It is 0 if no line can continue the record."""
    length: int = 0
    has_header: bool = False
    has_trace: bool = False

    def add_header(self, line: str) -> None:
        self.line_count, self.length, self.has_header = 1, len(line), True

    def add_line(self, line: str) -> bool:
        """Return whether `line` starts a record."""
        is_indented, is_trace = line[0] in " \t", TRACE_PATTERN.match(line) is not None
        if self.has_header:
            is_continued = is_indented or is_trace or self.line_count > 1
            is_continued |= self.continuation == "any"
        else:  # Only a stack trace is joined, or else a log without headers would be one record.
            is_continued = is_indented + is_trace + self.has_trace >= 2
        is_open = 0 < self.line_count < MAX_RECORD_LINE_COUNT and self.length < MAX_RECORD_LENGTH
        if is_continued and is_open:
            self.line_count, self.length = self.line_count + 1, self.length + len(line)
            self.has_trace = True
            return False
        self.has_header &= self.line_count > 1
        self.line_count, self.length = 1, len(line)
        self.has_trace = is_trace
        return True


@dataclass(frozen=True)
class RecordReader:
    """Reads, filters and partitions a log, with the same record boundaries."""

    parser: LineParser = field(default_factory=LineParser)
    continuation: Continuation = "trace"

    def read(
        self, data: Any, options: ReadOptions, previous_time: float = math.nan
    ) -> Iterator[RecordChunk]:
        """Read the records of a log. A string of a list and a cell of a table are one record each.

        `previous_time` is the Unix time at which an earlier part of the same log ended.
        """
        parse = partial(self.parse_blocks, is_live=is_stdin(data))
        for texts in read_text_chunks(data, options, parse, parses_json=True):
            chunk = texts if isinstance(texts, RecordChunk) else self._parse_strings(texts)
            seconds = parse_record_times(
                chunk.timestamps.tolist(), chunk.texts, options.dates, previous_time
            )
            previous_time = previous_time if math.isnan(seconds[-1]) else seconds[-1]
            yield replace(chunk, seconds=seconds)

    def parse_blocks(self, blocks: Iterable[str], is_live: bool = False) -> Iterator[RecordChunk]:
        r"""Yield records as lines joined by line feeds, with their first line numbers as ids.

        >>> chunks = RecordReader().parse_blocks(["INFO a\n  b\n\nINFO c"])
        >>> [(chunk.ids.tolist(), chunk.texts) for chunk in chunks]
        [([1], ['INFO a\nb']), ([4], ['INFO c'])]
        """
        boundary, line_number = RecordBoundary(self.continuation), 1
        held = ParsedLines.from_texts(to_object_array([]), len(self.parser.segment_fields))
        for lines in chain.from_iterable(
            batched(x, CHUNK_SIZE, strict=False) for x in join_fragments(split_lines(blocks))
        ):
            if line_number == 1 and (match := JSON_DOCUMENT_PATTERN.match("\n".join(lines[:5]))):
                form, query = ("a JSON array", "'.[]'") if match[1] else ("indented JSON", ".")
                raise OddbitsError(
                    f"the log is {form}; write one record on each line, as `jq -c {query}` does"
                )
            parsed = self.parser.parse_lines(lines)
            parsed = ParsedLines.concatenate(
                [held, parsed._replace(rows=parsed.rows + line_number)]
            )
            records = _join_continuations(parsed, len(held.rows), boundary)
            line_number += len(lines)
            is_last = is_live and len(lines) < CHUNK_SIZE
            if is_last and not is_ready(sys.stdin.buffer, IDLE_TIMEOUT_SECONDS):
                boundary.line_count = 0
            count = len(records.rows) - bool(boundary.line_count)
            held = records.select(slice(count, None))
            if count:
                yield _create_chunk(records.select(slice(count)))
        if len(held.rows):
            yield _create_chunk(held)

    def split_raw_records(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Yield the unchanged lines of each record, with the blank lines between them."""
        raw_lines, copies = tee(lines)
        terminated = (line.rstrip("\r\n") + "\n" for line in copies)
        chunks = self.parse_blocks(map("".join, batched(terminated, CHUNK_SIZE, strict=False)))
        starts = chain.from_iterable(chunk.ids.tolist() for chunk in chunks)
        line_number = 1
        for start, stop in pairwise(chain(starts, [sys.maxsize])):
            if start == stop:
                raise OddbitsError(
                    f"filter copies whole lines, but line {start:,} holds a batch of records; "
                    "use score to list the flagged ones"
                )
            record = list(islice(raw_lines, start - line_number, stop - line_number))
            while record[-1].isspace():
                record.pop()
            line_number = stop
            yield record

    def partition_file(self, path: Path) -> list[TextPartition]:
        """Return partitions of complete records, for a file that `can_partition` accepts."""
        chunks = self.parse_blocks(read_blocks(path, "utf-8"))
        starts = np.concatenate([*(chunk.ids for chunk in chunks), [sys.maxsize]])
        partitions: list[TextPartition] = []
        line_count = 0
        for span in find_spans(path, partition.PARTITION_SIZE):
            record_count = int(starts.searchsorted(line_count + 1))
            if not partitions or starts[record_count] == line_count + 1:
                partitions.append(TextPartition(path, span, line_count - record_count))
            else:
                partitions[-1] = replace(partitions[-1], span=(partitions[-1].span[0], span[1]))
            line_count += sum(block.count("\n") for block in read_blocks(path, "utf-8", span))
        return partitions

    def fit_continuation(self, data: Any, options: ReadOptions) -> Continuation:
        """Return `any` if the head of a file has continuation lines besides stack traces."""
        if options.column or not (source := find_main_source(data)):
            return "trace"
        head = next(read_blocks(source.path, options.encoding), "").rpartition("\n")[0]
        traces, records = (
            [text for chunk in reader.parse_blocks([head]) for text in chunk.originals]
            for reader in (RecordReader(self.parser), RecordReader(self.parser, "any"))
        )
        # If headers are rare, most records may have one that is not recognized. That is unlikely
        # if they all start alike and have a time.
        starts = Counter(re.sub(r"\d", "0", text[:4]) for text in records)
        is_regular = 5 * max(starts.values(), default=0) > 4 * len(records)
        is_regular = is_regular and all(find_timestamps(records[-2:]))
        max_ratio = 20 if is_regular else 4
        return "any" if len(records) < len(traces) < max_ratio * len(records) else "trace"

    def _parse_strings(self, chunk: TextChunk) -> RecordChunk:
        """Convert each string as one record, even if it has several lines or holds a batch."""
        lines: Sequence[str] = list(map(str.strip, chunk.texts))
        rows = np.arange(len(lines))
        if "\n" in "".join(lines):
            parts = [text.split("\n", 1) for text in lines]
            lines, rows = list(chain.from_iterable(parts)), rows.repeat(list(map(len, parts)))
        parsed = self.parser.parse_lines(lines)
        if len(parsed.rows) > len(chunk.ids):
            is_start = np.diff(rows[parsed.rows], prepend=-1) > 0
            parsed = _merge_entries(parsed, is_start, ~is_start)
        records = _create_chunk(parsed)
        segments = records.segments if chunk.segments is None else chunk.segments
        return replace(records, ids=chunk.ids, errors=chunk.errors, segments=segments)


def _join_continuations(parsed: ParsedLines, start: int, boundary: RecordBoundary) -> ParsedLines:
    """Return the records. `boundary` has seen the entries before `start`."""
    texts, is_start = parsed.texts.tolist(), parsed.is_header.copy()
    is_start[:start], is_continuation = True, np.zeros(len(texts), bool)
    # Only the last of consecutive headers affects the boundary, so the others skip it.
    for index in [*(~is_start).nonzero()[0].tolist(), len(texts)]:
        if start < index:
            boundary.add_header(texts[index - 1])
        start = index + 1
        if index < len(texts) and texts[index].strip():
            is_start[index] = boundary.add_line(texts[index])
            is_continuation[index] = not is_start[index]
    return _merge_entries(parsed, is_start, is_continuation)


def _merge_entries(parsed: ParsedLines, is_start: Array, is_continuation: Array) -> ParsedLines:
    """Append each continuation to the last start before it, and drop the other entries."""
    records = parsed.select(is_start)
    indices = is_continuation.nonzero()[0]
    rows, offsets = np.unique(is_start.cumsum()[indices] - 1, return_index=True)
    bounds = pairwise([*offsets.tolist(), len(indices)])
    tails = list(map(str.strip, parsed.texts[indices].tolist()))
    for row, (start, stop) in zip(rows.tolist(), bounds, strict=True):
        tail = "\n".join(tails[start:stop])
        for column in records.texts, records.originals:
            column[row] = f"{column[row].rstrip()}\n{tail}"
    return records


def _create_chunk(records: ParsedLines) -> RecordChunk:
    columns = records.segment_values.T.tolist()
    chunk = RecordChunk(
        records.rows,
        list(map(str.strip, records.texts.tolist())),
        timestamps=records.timestamps,
        originals=records.originals,
        session_ids=records.session_ids,
        segments=join_segment_names(columns) if columns else None,
    )
    return reject_long_texts(chunk)
