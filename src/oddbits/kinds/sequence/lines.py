"""The base class of the kinds whose samples are lines: text and logs."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from operator import contains
from typing import ClassVar
from unicodedata import normalize
from zlib import crc32

import numpy as np

from oddbits.core.finding import Finding
from oddbits.core.kind import Chunk, Corruption, Preview
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import TextChunk
from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.sequence.base import SequenceKind, select_preview_slice
from oddbits.kinds.sequence.corruptions import (
    LINE_CORRUPTIONS,
    decode_line,
    substitute_words,
)
from oddbits.numerics.ragged import find_indices, to_object_array

UNDECODED_PATTERN = re.compile("[\0\ud800-\udfff]")
SEGMENT_LENGTH = 500
SEGMENT_PATTERN = re.compile(rf".{{1,{SEGMENT_LENGTH}}}(?: |$)|.{{{SEGMENT_LENGTH}}}")
MAX_WORD_LENGTH = 24
"""The number of bytes by which a quoted span may grow at each end to include whole words."""


@dataclass(eq=False)
class LineKind(SequenceKind):
    """A kind whose samples are lines in UTF-8 and NFC, with single spaces and a final line feed."""

    model = "context"
    option_names: ClassVar[tuple[str, ...]] = (*SequenceKind.option_names, "segment")
    explanation_statistics = ("context.terms",)
    mutation_rate = 0.5  # The word replacement rate of Gangal et al. (2020).
    string_is_ambiguous = True
    symbol_count = 256
    max_span_length = 48

    @abstractmethod
    def encode_lines(self, lines: Sequence[str]) -> Batch:
        """Encode lines that hold no line break, without the parts that the models ignore."""

    @abstractmethod
    def unmask_indices(self, lines: Sequence[str], indices: Array) -> Array:
        """Map N×K character indices of the encoded samples to indices of their N `lines`."""

    def encode_texts(self, chunk: TextChunk) -> tuple[Batch, Array]:
        lines = list(map(str.strip, chunk.texts))
        if is_normalized(lines):
            return self.encode_lines(lines), to_object_array(lines)
        for index in find_indices(map(str.isprintable, chunk.texts), False):
            visible = INVISIBLE_PATTERN.sub("", chunk.texts[index]).strip("\0")
            lines[index] = " ".join(visible.split())
            if UNDECODED_PATTERN.search(visible):
                chunk.set_error(index, "holds bytes that are not text; is --encoding needed?")
                lines[index] = ""
        for index in find_indices(map(contains, lines, repeat("  "))):
            lines[index] = " ".join(lines[index].split())
        for index in find_indices(map(str.isascii, lines), False):
            lines[index] = _normalize_unicode(lines[index])
        return self.encode_lines(lines), to_object_array(lines)

    def compute_tokens(self, batch: Batch) -> tuple[Array, Array]:
        """Return the checksum of each distinct word of a line."""
        words = list(map(dict.fromkeys, map(bytes.split, batch)))
        tokens = np.fromiter(map(crc32, chain.from_iterable(words)), np.int64)
        return np.arange(len(batch)).repeat(list(map(len, words))), tokens

    def describe(self) -> dict[str, str]:
        return super().describe() | {"lines": "mostly {} to {} bytes".format(*self.length_range)}

    def decode(self, batch: Batch) -> list[str]:
        return list(map(decode_line, batch))

    def get_corruptions(self) -> Sequence[Corruption]:
        return LINE_CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return substitute_words(batch, rng, rate)

    def compute_surprisals(self, evidence: Evidence) -> Array:
        return -np.concatenate(evidence["context.terms"].tolist())

    def describe_spans(self, batch: Batch, raw_values: Array, spans: Array) -> Iterable[Finding]:
        lines = raw_values.tolist()
        bounds = list(map(_widen_span, batch, *spans.T.tolist(), strict=True))
        starts, ends = self.unmask_indices(lines, np.array(bounds)).T
        ends = np.minimum(ends, starts + 3 * self.max_span_length)
        return (
            Finding("unfamiliar", 'most surprising: "{value}"', value=escape_text(line[start:end]))
            if line
            else Finding("missing", "empty")
            for line, start, end in zip(lines, starts.tolist(), ends.tolist(), strict=True)
        )

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        row_terms = [None] * len(rows) if terms is None else terms
        batch, lines = chunk.batch[rows], chunk.raw_values[rows]
        return list(map(self._build_preview, batch, lines, row_terms, strict=True))

    def _build_preview(self, sample: bytes, line: str, terms: Array | None) -> Preview:
        window = select_preview_slice(len(sample), terms)
        lead_indices = np.flatnonzero(np.frombuffer(sample[:-1][window], np.uint8) & 0xC0 != 0x80)
        if not len(lead_indices):
            return Preview(to_object_array([""]))
        first = _count_characters(sample[: window.start + int(lead_indices[0])])
        (bounds,) = self.unmask_indices([line], first + np.arange(len(lead_indices) + 1)[None])
        parts = to_object_array(escape_text(line[start:end]) for start, end in pairwise(bounds))
        if terms is None:
            return Preview(parts)
        bits = -np.add.reduceat(terms[window], lead_indices, dtype=float) / np.log(2)
        return Preview(parts, bits)


def is_normalized(lines: Sequence[str]) -> bool:
    """Return whether all `lines` are printable ASCII with single spaces, as most are."""
    if not (content := "|".join(lines)).isascii():
        return False
    if len(content) < 1_000:  # NumPy is faster only on longer text.
        return content.isprintable() and "  " not in content
    symbols = np.frombuffer(content.encode(), np.uint8)
    is_space = symbols == ord(" ")
    return not ((symbols - ord(" ") > 94).any() or (is_space[1:] & is_space[:-1]).any())


def escape_text(text: str) -> str:
    """Replace each unprintable character with its backslash escape."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def _normalize_unicode(line: str) -> str:
    """Apply NFC in segments, because its run time is quadratic in a run of combining marks."""
    if len(line) <= SEGMENT_LENGTH:
        return normalize("NFC", line)
    return "".join(normalize("NFC", segment) for segment in SEGMENT_PATTERN.findall(line))


def _widen_span(sample: bytes, start: int, end: int) -> tuple[int, int]:
    """Return the character indices of the whole words around a span of bytes.

    Surprisal peaks where a word diverges from the known ones, which is not at its start.
    """
    min_start = max(0, start - MAX_WORD_LENGTH)
    start = sample.rfind(b" ", min_start, start + (sample[start] != ord(" "))) + 1 or min_start
    space_index = sample.find(b" ", end - 1, end + MAX_WORD_LENGTH)
    end = min(space_index if space_index > start else end + MAX_WORD_LENGTH, len(sample) - 1)
    if sample.isascii():
        return start, end
    return _count_characters(sample[:start]), _count_characters(sample[:end])


def _count_characters(prefix: bytes) -> int:
    return len(prefix.decode(errors="ignore"))
