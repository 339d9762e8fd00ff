"""DNA reads, read pairs and genomes."""

__lazy_modules__ = ["oddbits.kinds.dna.strands"]

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np

from oddbits.core.finding import Finding
from oddbits.core.kind import Chunk, Corruption, Preview, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.files import get_suffix
from oddbits.io.sequences.fastx import (
    MATE_SEPARATOR,
    Format,
    detect_format,
    pair_reads,
    parse_records,
)
from oddbits.io.sequences.sources import AsciiSlices, TextChunk, read_head, read_text_chunks
from oddbits.kinds.dna.corruptions import READ_CORRUPTIONS, substitute_bases
from oddbits.kinds.dna.strands import encode_strands
from oddbits.kinds.sequence.base import FragmentChunk, SequenceKind, select_preview_slice
from oddbits.kinds.sequence.duplicates import group_duplicates
from oddbits.numerics import bases
from oddbits.numerics.bases import reverse_complement
from oddbits.numerics.ragged import PackedBatch, pack, to_object_array

SUFFIXES = {".fa", ".fas", ".fasta", ".ffn", ".fna", ".fq", ".fastq"}
READ_PATTERN = re.compile("[ACGTUN]{12,}", re.IGNORECASE)
GAP_PATTERN = re.compile("N{10,}", re.IGNORECASE)

_MATE, _SKIPPED = bytes([bases.MATE]), bytes([bases.SKIPPED])
_SYMBOL_BY_LETTER = dict.fromkeys("NRYKMSWBDHVX.-", bases.UNKNOWN) | {
    **{"A": 0, "C": 1, "G": 2, "T": 3, "U": 3, MATE_SEPARATOR: bases.MATE},
    **dict.fromkeys(" \t\r\n", bases.SKIPPED),
}
ENCODING_TABLE = bytes(
    _SYMBOL_BY_LETTER.get(chr(byte).upper(), bases.INVALID) for byte in range(256)
)
DECODING_TABLE = bytes.maketrans(
    bytes(range(bases.SYMBOL_COUNT)), f"ACGTN{MATE_SEPARATOR}".encode()
)

MAX_SCORED_LENGTH = 1_000_000
MAX_TRAINING_RECORD_LENGTH = 8_000_000
"""A FASTA record above its limit is subsampled to evenly spaced windows."""
MIN_FRAGMENT_LENGTH, MAX_FRAGMENT_LENGTH = 50, 2_000


@dataclass(eq=False)
class Dna(SequenceKind, tag="kind.dna"):
    """A read is encoded as its canonical strand, the one that sorts first, so both score alike."""

    name = "dna"
    model = "codon"
    fits_in_one_pass = True
    option_names = (*SequenceKind.option_names, "mate")
    explanation_statistics = ("codon.terms", "repeats.terms")
    symbol_count = bases.SYMBOL_COUNT
    span_penalty = 0.0
    max_span_length = 30

    gc_fraction: float = 0.5
    """The mean GC content of the training reads."""

    @classmethod
    def match_input(cls, data: Any) -> int:
        name, lines = read_head(data)
        if get_suffix(Path(name)) in SUFFIXES:
            return 3
        read_count = sum(READ_PATTERN.fullmatch(line) is not None for line in lines)
        return 3 * (read_count > len(lines) / (2 if detect_format(lines) == "lines" else 8))

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        kind, training_set = super().fit(data, options)
        gc_fraction = float(_compute_gc_fractions(training_set.batch).mean())
        return replace(kind, gc_fraction=gc_fraction), training_set

    def read_texts(self, data: Any, options: ReadOptions, is_training: bool) -> Iterator[TextChunk]:
        max_length = MAX_TRAINING_RECORD_LENGTH if is_training else MAX_SCORED_LENGTH
        parse = partial(parse_records, max_length=max_length)
        chunks = read_text_chunks(data, options, parse, SUFFIXES)
        if options.mate:
            return pair_reads(chunks, read_text_chunks(options.mate, options, parse, SUFFIXES))
        if is_training and not options.group:
            return map(partial(_fragment_records, rng=np.random.default_rng(options.seed)), chunks)
        return chunks

    def encode_texts(self, chunk: TextChunk) -> tuple[Batch, AsciiSlices]:
        texts = AsciiSlices.from_texts(chunk.texts)
        letters, table = (np.frombuffer(data, np.uint8) for data in (texts.content, ENCODING_TABLE))
        symbols, offsets, maxima = encode_strands(letters, texts.starts, texts.ends, table)
        for index in np.flatnonzero((maxima == bases.INVALID) | (np.diff(offsets) == 0)).tolist():
            chunk.set_error(index, _describe_invalid_read(chunk.texts[index]))
        reads = PackedBatch.from_symbols(symbols, offsets)
        if (is_pair := maxima == bases.MATE).any():
            reads = np.array(reads)
            mates = map(sorted, map(bytes.split, reads[is_pair], repeat(_MATE)))
            reads[is_pair] = to_object_array(map(_MATE.join, mates))
        return reads, texts

    @staticmethod
    def detect_record_format(lines: Iterable[str]) -> Format:
        return detect_format(lines)

    @classmethod
    def group_samples(cls, batch: Batch) -> Array:
        """Compare both strands, because a sequencing error can change which one is canonical."""
        strands = to_object_array(read + reverse_complement(read) for read in batch)
        return group_duplicates(batch, strands, shingle_length=12, min_similarity=0.25)

    def describe(self) -> dict[str, str]:
        lengths = "mostly {:,} to {:,} bases".format(*self.length_range)
        return super().describe() | {"reads": f"{lengths}; {self.gc_fraction:.0%} G and C"}

    def get_corruptions(self) -> Sequence[Corruption]:
        return READ_CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return substitute_bases(batch, rng, rate)

    def compute_surprisals(self, evidence: Evidence) -> Array:
        """Subtract the reference's surprisal, so that a repeat is quoted even if it is likely."""
        model_terms, reference_terms = (
            np.concatenate(evidence[key].tolist()) for key in self.explanation_statistics
        )
        return reference_terms - model_terms

    def describe_spans(self, batch: Batch, raw_values: Array, spans: Array) -> Iterable[Finding]:
        percents = (100 * _compute_gc_fractions(batch)).round().astype(int).tolist()
        quotes = map(
            _quote_span, batch, map(_encode_letters, raw_values), *spans.T.tolist(), strict=True
        )
        template = f"most surprising: {{value}}; GC {{gc}}%, usually {self.gc_fraction:.0%}"
        return (
            Finding("unfamiliar", template, value=quote, details={"gc": percent})
            for quote, percent in zip(quotes, percents, strict=True)
        )

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        row_terms = [None] * len(rows) if terms is None else terms
        batch, originals = chunk.batch[rows], map(_encode_letters, chunk.raw_values[rows])
        return list(map(_build_preview, batch, originals, row_terms, strict=True))

    def decode(self, batch: Batch) -> list[str]:
        return [_decode_symbols(read).replace(MATE_SEPARATOR, " ") for read in batch]


def _encode_letters(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(ENCODING_TABLE).replace(_SKIPPED, b"")


def _decode_symbols(symbols: bytes) -> str:
    return symbols.translate(DECODING_TABLE).decode()


def _describe_invalid_read(text: str) -> str:
    index = text.encode("ascii", "replace").translate(ENCODING_TABLE).find(bases.INVALID)
    return "an empty read" if index < 0 else f"not DNA: holds {text[index]!r}"


def _canonicalize_strand(read: bytes) -> bytes:
    return min(read, reverse_complement(read))


def _compute_gc_fractions(batch: Batch) -> Array:
    """Return the fraction of G and C among the known bases of each read."""
    symbols, offsets = pack(batch)
    masks = (symbols == 1) | (symbols == 2), symbols < bases.UNKNOWN
    gc_counts, base_counts = (np.add.reduceat(mask, offsets[:-1], dtype=np.int32) for mask in masks)
    return gc_counts / np.maximum(base_counts, 1)


def _quote_span(sample: bytes, original: bytes, start: int, end: int) -> str:
    """Return the bases of a span of `sample`, on the strand of the input."""
    span = sample[start:end]
    if bases.MATE in span:
        span = max(span.split(_MATE), key=len)
    is_input_strand = sample == original or (bases.MATE in sample and span in original)
    return _decode_symbols(span if is_input_strand else reverse_complement(span))


def _fragment_records(chunk: TextChunk, rng: np.random.Generator) -> TextChunk:
    """Cut long records into fragments of many lengths, to calibrate reads of any length."""
    if chunk.is_raw_read or max(map(len, chunk.texts)) <= MAX_FRAGMENT_LENGTH:
        return chunk
    ids, texts = [], []
    for record_id, text in zip(chunk.ids.tolist(), chunk.texts, strict=True):
        fragments = [text]
        if len(text) > MAX_FRAGMENT_LENGTH:
            contigs = GAP_PATTERN.split(text)
            fragments = [fragment for contig in contigs for fragment in _cut_contig(contig, rng)]
        ids += [record_id] * len(fragments)
        texts += fragments
    return FragmentChunk(to_object_array(ids), texts)


def _cut_contig(contig: str, rng: np.random.Generator) -> list[str]:
    """Draw lengths from the density L^−1.5, which gives many fragments and enough long ones."""
    max_count = len(contig) // MIN_FRAGMENT_LENGTH
    lengths = rng.uniform(MAX_FRAGMENT_LENGTH**-0.5, MIN_FRAGMENT_LENGTH**-0.5, max_count) ** -2
    ends = lengths.astype(int).cumsum()
    return [contig[start:end] for start, end in pairwise([0, *ends[ends <= len(contig)].tolist()])]


def _build_preview(sample: bytes, original: bytes, terms: Array | None) -> Preview:
    """Map the `terms` of the canonical strand back to the strand and mate order of the input."""
    if terms is not None:
        mate_terms: list[Any] = []
        for read in original.split(_MATE):
            start = sample.index(canonical := _canonicalize_strand(read))
            step = 1 if canonical == read else -1
            mate_terms += [terms[start : start + len(read)][::step], [0.0]]
        terms = np.concatenate(mate_terms)[:-1]
    window = select_preview_slice(len(original), terms)
    letters = to_object_array(_decode_symbols(original[window]))
    return Preview(letters, None if terms is None else -terms[window] / np.log(2))
