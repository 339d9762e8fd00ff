"""Any input of a sequence kind as chunks of strings with their ids."""

__lazy_modules__ = ["oddbits.io.tables.column"]

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain, islice, pairwise, tee
from pathlib import Path
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.formats import FORMATS, is_table_path
from oddbits.io.sequences.streams import (
    BLOCK_LENGTH,
    MAX_LINE_LENGTH,
    STDIN,
    read_blocks,
    split_lines,
)
from oddbits.io.sources import Source, Sources, resolve_sources
from oddbits.io.tables.column import read_segmented_column, read_text_column
from oddbits.io.text import CorruptFileError, Span
from oddbits.numerics.ragged import get_lengths, get_offsets, to_object_array

CHUNK_SIZE = 16_384
HEAD_LINE_COUNT = 40


@dataclass(frozen=True)
class AsciiSlices(Sequence[str]):
    """Strings that are slices of one buffer, and are created only on access."""

    content: bytes
    starts: Array
    ends: Array

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> AsciiSlices:
        """Concatenate `texts`, with a question mark for each character that is not ASCII."""
        if isinstance(texts, AsciiSlices):
            return texts
        offsets = get_offsets(texts)
        return cls("".join(texts).encode("ascii", "replace"), offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[str]:
        slices = map(slice, self.starts.tolist(), self.ends.tolist(), strict=True)
        return map(bytes.decode, map(self.content.__getitem__, slices))

    def __getitem__(self, rows: Any) -> Any:
        """Return a string for an integer, and otherwise an object array of strings."""
        starts, ends = self.starts[rows], self.ends[rows]
        if not starts.ndim:
            return self.content[starts:ends].decode()
        return to_object_array(AsciiSlices(self.content, starts, ends))


@dataclass(frozen=True)
class TextChunk:
    """Consecutive samples. An unreadable one has an error message, and is empty in a list."""

    ids: Array
    texts: Sequence[str]
    errors: dict[int, str] = field(default_factory=dict)
    is_raw_read: bool = False
    """Whether these are reads from a sequencer, of any length, and not assembled sequences."""
    segments: Array | None = None
    """`Chunk.segments`."""

    def set_error(self, index: int, message: str) -> None:
        """Mark the sample at `index` as unreadable. Its first error message is kept."""
        self.errors.setdefault(index, message)
        if isinstance(self.texts, list):
            self.texts[index] = ""


@dataclass(frozen=True)
class TextPartition:
    """A byte range of a UTF-8 file that holds complete records."""

    path: Path
    span: Span
    blank_count: int
    """The number of earlier blank lines, which have a line number but are not samples."""


type Parser = Callable[[Iterator[str]], Iterator[TextChunk]]
"""Converts the text blocks of a file to chunks."""


def read_numbered_lines(blocks: Iterator[str]) -> Iterator[TextChunk]:
    """Yield the non-blank lines, with their line numbers as ids."""
    line_number = 1
    for lines in split_lines(blocks):
        for start in range(0, len(lines), CHUNK_SIZE):
            stripped = list(map(str.strip, lines[start : start + CHUNK_SIZE]))
            if len(indices := np.flatnonzero(get_lengths(stripped))):
                ids = indices + line_number + start
                yield reject_long_texts(TextChunk(ids, list(filter(None, stripped))))
        line_number += len(lines)


def read_text_chunks(
    data: Any,
    options: ReadOptions,
    parse: Parser = read_numbered_lines,
    suffixes: Collection[str] = (),
    parses_json: bool = False,
) -> Iterator[TextChunk]:
    """Read the sources, partition, table column or iterable of strings that `data` is.

    Args:
        data: The input.
        options: The read options.
        parse: The parser for files and standard input.
        suffixes: If a directory has files with these suffixes, its other files are skipped.
        parses_json: Whether the caller parses JSON Lines, so that such a file needs no warning.
    """
    if isinstance(data, TextPartition):
        chunks = parse(read_blocks(data.path, "utf-8", data.span))
        if not data.blank_count:
            return chunks
        return (replace(chunk, ids=chunk.ids + data.blank_count) for chunk in chunks)
    if options.column:
        return _read_column(data, options, options.column)
    if not (sources := resolve_sources(data, strings_are_samples=True)):
        return _chunk_strings([_iterate_entries(data)])
    if sources.is_collection:
        return _read_collection(sources, options, parse, suffixes)
    (source,) = sources.files
    if is_table_path(source.path) and not (parses_json and "JSON" in FORMATS[source.suffix]):
        warn(f"{source} is read as whole lines; --column picks one of its columns.")
    return parse(_read_blocks(source, options))


def is_stdin(data: Any) -> bool:
    """Return whether `data` names standard input."""
    return isinstance(data, str | os.PathLike) and os.fspath(data) == STDIN


def is_table(data: Any) -> bool:
    """Return whether `data` is a data frame, a list of dictionaries, or names table files."""
    if sources := _find_sources(data):
        return any(is_table_path(file.path) for file in sources.files if not file.is_auxiliary)
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return hasattr(data, "columns")


def find_main_source(data: Any) -> Source | None:
    """Return the file that represents `data`. The largest is the least likely to be a README."""
    if not (sources := _find_sources(data)) or sources.is_pipe:
        return None
    files = islice((file for file in sources.files if not file.is_auxiliary), HEAD_LINE_COUNT)
    return max(files, key=lambda file: file.path.stat().st_size, default=None)


def read_cells(data: Any, options: ReadOptions, column: str) -> Iterator[str | None]:
    """Yield the cells of a table column as text, with None for an unreadable row."""
    return chain.from_iterable(read_text_column(data, options, column))


def read_head(data: Any) -> tuple[str, list[str]]:
    """Return the lower-case name and first lines of a file, or the first strings of a list.

    Both are empty where they do not apply. A corrupt file raises `CorruptFileError`.
    """
    if source := find_main_source(data):
        try:
            lines = filter(None, map(str.strip, source.head_lines))
            return source.path.name.lower(), list(islice(lines, HEAD_LINE_COUNT))
        except CorruptFileError:
            if source.origin == "file":
                raise
            return source.path.name.lower(), []
    if isinstance(data, list | tuple) or len(getattr(data, "shape", ())) == 1:
        entries = list(islice(data, HEAD_LINE_COUNT))
        strings = [entry.strip() for entry in entries if isinstance(entry, str)]
        if 2 * len(strings) > len(entries):
            return "", strings
    return "", []


def _find_sources(data: Any) -> Sources | None:
    """Return None for a missing path too, which the reader reports."""
    try:
        return resolve_sources(data, strings_are_samples=True)
    except OddbitsError, OSError, ValueError:
        return None


def _read_blocks(source: Source, options: ReadOptions) -> Iterator[str]:
    path = STDIN if is_stdin(source) and source.origin == "pipe" else source.path
    return read_blocks(path, options.encoding, training_encoding=options.training_encoding)


def _read_column(data: Any, options: ReadOptions, column: str) -> Iterator[TextChunk]:
    parts = read_segmented_column(data, options, column)
    parts, copies = tee(parts) if options.segment else (parts, iter(()))
    chunks = _chunk_strings(texts for texts, _ in parts)
    if options.segment:
        names = chain.from_iterable(segments for _, segments in copies if segments is not None)
        chunks = (
            replace(chunk, segments=to_object_array(islice(names, len(chunk.ids))))
            for chunk in chunks
        )
    if not options.id:
        return chunks
    ids = (cell or "" for cell in read_cells(data, options, options.id))
    return (replace(chunk, ids=to_object_array(islice(ids, len(chunk.ids)))) for chunk in chunks)


def _iterate_entries(data: Any) -> Iterator[Any]:
    if hasattr(data, "columns"):
        raise OddbitsError("name the column that holds the sequences or the text, with `column`")
    if isinstance(data, bytes | dict | set) or not isinstance(data, Iterable):
        raise OddbitsError(f"expected a path or a list of strings, not {type(data).__name__}")
    if (ndim := getattr(data, "ndim", 1)) != 1:
        raise OddbitsError(f"expected a path or a list of strings, not an array of {ndim} axes")
    return iter(data)


def _chunk_strings(parts: Iterable[Iterable[Any]]) -> Iterator[TextChunk]:
    """No chunk spans two parts, so the rows of a pipe do not wait for later ones."""
    offset, size = 0, CHUNK_SIZE // 4
    for batch in chain.from_iterable(batched(entries, size, strict=False) for entries in parts):
        texts, is_plain = list(batch), set(map(type, batch)) == {str}
        if not is_plain:
            texts = [str(entry) if isinstance(entry, str) else "" for entry in batch]
        # A chunk holds about one block of characters at most.
        starts = [0]
        if sum(map(len, texts)) > BLOCK_LENGTH:
            blocks = get_offsets(texts)[:-1] // BLOCK_LENGTH
            starts = np.unique(blocks, return_index=True)[1].tolist()
        for start, stop in pairwise([*starts, len(batch)]):
            chunk = TextChunk(np.arange(offset + start, offset + stop), texts[start:stop])
            for index, entry in enumerate(() if is_plain else batch[start:stop]):
                if not isinstance(entry, str):
                    message = "no text" if entry is None else f"not text: {entry!r:.40}"
                    chunk.set_error(index, message)
            yield reject_long_texts(chunk)
        offset += len(batch)


def _read_collection(
    sources: Sources, options: ReadOptions, parse: Parser, suffixes: Collection[str]
) -> Iterator[TextChunk]:
    for source in sources.select(lambda file: file.suffix in suffixes, "sequence files"):
        for chunk in parse(_read_blocks(source, options)):
            ids = (f"{source.name}:{id}" for id in chunk.ids.tolist())
            yield replace(chunk, ids=to_object_array(ids))


def reject_long_texts[T: TextChunk](chunk: T) -> T:
    """Set an error on each text of `chunk` that exceeds `MAX_LINE_LENGTH`, and return `chunk`."""
    if max(map(len, chunk.texts)) > MAX_LINE_LENGTH:
        for index, text in enumerate(chunk.texts):
            if len(text) > MAX_LINE_LENGTH:
                chunk.set_error(index, f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
    return chunk
