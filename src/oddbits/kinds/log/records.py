"""The grouping of log lines into records, so that a stack trace is one sample."""

import io
import os
import re
import select
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.files import as_path, is_pipe, list_files
from oddbits.io.partition import find_spans
from oddbits.io.sequences import partition
from oddbits.io.sequences.sources import (
    CHUNK_SIZE,
    TextChunk,
    TextPartition,
    is_stdin,
    read_text_chunks,
    reject_long_texts,
)
from oddbits.io.sequences.streams import read_blocks, split_lines
from oddbits.kinds.log.levels import LEVEL_REGEX
from oddbits.numerics.ragged import find_indices

type Continuation = Literal["trace", "any"]
"""Which lines without a header continue a record: those of a stack trace, or all of them."""

MAX_RECORD_LINE_COUNT = 2_000
MAX_RECORD_LENGTH = 1 << 20
"""A record takes no further lines once it has this many lines or characters."""
IDLE_TIMEOUT_SECONDS = 0.2
"""The last record of standard input ends if no line follows within this time."""
HEADER_PATTERN = re.compile(
    rf"""(?![\ \t] | Caused\ by: | [a-zA-Z][\w$.]*? (?:Exception|Error):) (?:
          \{{" | \d{{6}}\ \d{{6}} | \W{{0,2}} 1\d{{9}} | \[\ *\d+\.\d+\]
        | .{{0,80}}? \d:\d\d:\d\d | [\w@.]++=\S*+\ [\w@.]++= | .{{0,40}}? \b {LEVEL_REGEX}\b
      ) | \ + \[? (?: {LEVEL_REGEX}\b | (?=\d) .{{0,30}}? \d:\d\d:\d\d )  # A right-aligned header.
    """,
    re.VERBOSE,
)
TRACE_PATTERN = re.compile(
    r"""Traceback\ \( | Caused\ by: | Suppressed: | During\ handling\ of | The\ above\ exception
      | Exception\ in\ thread | goroutine\ \d | [Ss]tack\ ?(?:back)?trace: | at\ \S | \.\.\.\ \d
      | \#\d+\ | (?:[\w$]+\.)* [\w$]* (?: Exception | Error | Throwable ) (?: : | $ )
    """,
    re.VERBOSE,
)
JSON_ARRAY_PATTERN = re.compile(r'\s*\[\s*\{\s*"')
RECORD_START_PATTERN = re.compile(
    rb'\n(?=\{"|\d{6} \d{6}|(?:[\d\[]|[A-Z][a-z]{2} |\w{1,9}=)[^\r\n]{0,60}?\d:\d\d:\d\d)'
)
"""A subset of the lines that `HEADER_PATTERN` matches, at which a file can be partitioned."""


class RecordSplitter:
    """Decides for each non-blank line, in input order, whether it starts a record."""

    def __init__(self, continuation: Continuation) -> None:
        self.continuation = continuation
        self.line_count = self.length = 0
        """The size of the current record. It is 0 if no line can continue that record."""

    def starts_record(self, line: str) -> bool:
        if HEADER_PATTERN.match(line):
            self.line_count, self.length = 1, len(line)
            return True
        is_indented = line[0] in " \t"
        is_open = 0 < self.line_count < MAX_RECORD_LINE_COUNT and self.length < MAX_RECORD_LENGTH
        is_trace = not is_indented and TRACE_PATTERN.match(line) is not None
        is_continued = self.line_count > 1 or self.continuation == "any"
        if is_open and (is_indented or is_trace or is_continued):
            self.line_count, self.length = self.line_count + 1, self.length + len(line)
            return False
        # Otherwise a file without any headers would become one record.
        self.line_count, self.length = int(is_trace or self.line_count > 1), len(line)
        return True


def read_records(
    data: Any, options: ReadOptions, continuation: Continuation
) -> Iterator[TextChunk]:
    """Read the records of a log. A string of a list and a cell of a table are one record each."""
    parse = partial(parse_records, continuation=continuation, is_live=is_stdin(data))
    return read_text_chunks(data, options, parse, parses_json=True)


def parse_records(
    blocks: Iterable[str], continuation: Continuation, is_live: bool = False
) -> Iterator[TextChunk]:
    """Yield records as lines joined by line feeds, with their first line numbers as ids.

    >>> [(c.ids.tolist(), c.texts) for c in parse_records(["INFO a\\n  b\\n\\nINFO c"], "trace")]
    [([1], ['INFO a\\nb']), ([4], ['INFO c'])]
    """
    splitter, line_number = RecordSplitter(continuation), 1
    ids: list[int] = []
    texts: list[str] = []
    for lines in chain.from_iterable(
        batched(x, CHUNK_SIZE, strict=False) for x in split_lines(blocks)
    ):
        if line_number == 1 and JSON_ARRAY_PATTERN.match(" ".join(lines[:5])):
            raise OddbitsError(
                "the log is a JSON array; write one record on each line, as `jq -c '.[]'` does"
            )
        # Only the last of consecutive headers affects the splitter, so the others skip it.
        start = 0
        for index in [*find_indices(map(HEADER_PATTERN.match, lines), False), len(lines)]:
            if start < index:
                ids += range(line_number + start, line_number + index)
                texts += map(str.strip, lines[start:index])
                splitter.starts_record(lines[index - 1])
            start = index + 1
            if index == len(lines) or not (text := lines[index].strip()):
                continue
            if splitter.starts_record(lines[index]):
                ids.append(line_number + index)
                texts.append(text)
            else:
                texts[-1] += f"\n{text}"
        line_number += len(lines)
        if is_live and len(lines) < CHUNK_SIZE and _is_stdin_idle():
            splitter.line_count = 0
        if (count := len(ids) - bool(splitter.line_count)) > 0:
            yield _create_chunk(ids[:count], texts[:count])
            del ids[:count], texts[:count]
    if ids:
        yield _create_chunk(ids, texts)


def split_raw_records(lines: Iterable[str], continuation: Continuation) -> Iterator[list[str]]:
    """Yield the unchanged lines of each record, with the blank lines between them."""
    splitter = RecordSplitter(continuation)
    record: list[str] = []
    blank_lines: list[str] = []
    for line in lines:
        if line.isspace():
            blank_lines += [line][: MAX_RECORD_LINE_COUNT - len(blank_lines)]
            continue
        if not splitter.starts_record(line.rstrip("\r\n")):
            record += blank_lines
        elif record:
            yield record
            record = []
        record.append(line)
        blank_lines.clear()
    if record:
        yield record


def partition_log(path: Path, continuation: Continuation) -> Iterator[TextPartition]:
    """Yield partitions of complete records, for a file that `can_partition` accepts."""
    skipped_count = 0
    for span in find_spans(path, partition.PARTITION_SIZE, RECORD_START_PATTERN):
        yield TextPartition(path, span, skipped_count)
        splitter = RecordSplitter(continuation)
        for lines in split_lines(read_blocks(path, "utf-8", span)):
            skipped_count += len(lines) - sum(map(splitter.starts_record, filter(str.strip, lines)))


def detect_continuation(data: Any, options: ReadOptions) -> Continuation:
    """Return `any` if the first block of a file has continuation lines besides stack traces."""
    if options.column or is_pipe(data) or not (path := as_path(data)):
        return "trace"
    files = list_files(path)[:1] if path.is_dir() else [path]
    blocks = [next(read_blocks(file, options.encoding), "").rpartition("\n")[0] for file in files]
    trace_count, any_count = (
        sum(len(chunk.ids) for chunk in parse_records(blocks, continuation))
        for continuation in ("trace", "any")
    )
    # If headers are rare, most records have one that `HEADER_PATTERN` does not match.
    return "any" if trace_count - 2 > any_count > trace_count / 4 else "trace"


def _create_chunk(ids: list[int], texts: list[str]) -> TextChunk:
    return reject_long_texts(TextChunk(np.array(ids), texts))


def _is_stdin_idle() -> bool:
    try:
        return os.name != "posix" or not select.select([sys.stdin], [], [], IDLE_TIMEOUT_SECONDS)[0]
    except io.UnsupportedOperation:
        return False
