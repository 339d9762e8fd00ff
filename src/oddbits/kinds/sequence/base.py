"""The base class of the sequence kinds."""

__lazy_modules__ = [
    "oddbits.io.tables.column",
    "oddbits.kinds.sequence.spans",
]

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from oddbits.core.counting import SampleCounter
from oddbits.core.errors import OddbitsError
from oddbits.core.finding import Finding
from oddbits.core.kind import Chunk, Kind, TrainingSet
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.progress import report_progress
from oddbits.core.score import Evidence, compute_bits
from oddbits.core.space import Array, Batch, Space
from oddbits.io.sequences.fastx import Format, split_raw_records
from oddbits.io.sequences.partition import can_partition, partition_records
from oddbits.io.sequences.sources import TextChunk, is_table, read_cells, read_text_chunks
from oddbits.io.sequences.subset import write_record_subset
from oddbits.io.sources import resolve_sources
from oddbits.io.tables.column import write_column_subset
from oddbits.io.text import open_text
from oddbits.kinds.sequence.duplicates import group_duplicates
from oddbits.kinds.sequence.spans import find_max_subarrays
from oddbits.numerics.ragged import get_lengths, get_offsets, to_object_array
from oddbits.numerics.sampling import find_first_indices, sample_reservoir

MAX_SAMPLE_COUNT = 50_000
MAX_SYMBOL_COUNT = 20_000_000
MAX_TRAINING_LENGTH = 10_000
"""A training sample is truncated to this many symbols."""
SIMPLE_BITS_RATIO = 2 / 3
"""A sample is "simpler than usual" below this fraction of the median reference code length."""
MAX_PREVIEW_LENGTH = 400


class FragmentChunk(TextChunk):
    """A chunk in which long records were cut into fragments, each with the id of its record."""


@dataclass(eq=False)
class SequenceKind(Kind):
    """A kind whose samples are `bytes`. A subclass defines the encoding and the reasons."""

    form = "sequence"
    reference = "repeats"
    reads_sources = True
    option_names: ClassVar[tuple[str, ...]] = (*TABLE_FILE_OPTION_NAMES, "column", "group")
    has_file_batches = True
    symbol_count: ClassVar[int]
    span_penalty: ClassVar[float]
    """The surprisal, in nats, above which a symbol extends the span that a reason quotes."""
    max_span_length: ClassVar[int]

    column: str | None = None
    """The column that held the training samples, if they came from a table."""
    id_column: str | None = None
    length_range: tuple[int, int] = (0, 0)
    """The 5% and 95% quantiles of the training lengths, in symbols."""

    @abstractmethod
    def encode_texts(self, chunk: TextChunk) -> tuple[Batch, Any]:
        """Return the encoded texts and `Chunk.raw_values`. Set an error on an invalid text."""

    @abstractmethod
    def compute_surprisals(self, evidence: Evidence) -> Array:
        """Return the surprisal of every symbol in nats, concatenated over the samples."""

    @abstractmethod
    def describe_spans(self, batch: Batch, raw_values: Array, spans: Array) -> Iterable[Finding]:
        """Return each sample's finding, given the N×2 bounds of the spans of highest surprisal."""

    def read_texts(self, data: Any, options: ReadOptions, is_training: bool) -> Iterator[TextChunk]:
        """Read the samples of `data` as strings."""
        return read_text_chunks(data, options)

    @staticmethod
    def detect_record_format(lines: Iterable[str]) -> Format:
        """Return the record format of a file that starts with `lines`."""
        return "lines"

    @classmethod
    def group_samples(cls, batch: Batch) -> Array:
        """Return an index for each training sample that is equal for near duplicates."""
        return group_duplicates(batch, batch, shingle_length=4, min_similarity=0.4)

    @classmethod
    def create_reader(cls, data: Any, options: ReadOptions) -> Self:
        """Return an instance with the settings that reading the training data depends on."""
        return cls(options.column, options.id if options.column else None)

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        if options.group and not options.column:
            raise OddbitsError(f"--group takes a table whose --column holds the {cls.name} data")
        kind = cls.create_reader(data, options)
        chunks = kind._read_training_rows(data, options)
        first_rows = next(chunks)
        count_limit = int(MAX_SYMBOL_COUNT / (1 + get_lengths(first_rows[:, 0]).mean()))
        max_count = options.sample or min(MAX_SAMPLE_COUNT, count_limit)
        rows, total_count = sample_reservoir(
            chain([first_rows], chunks), max_count, options.seed, np.concatenate
        )
        batch, keys, ids, is_fragmented, *segments = rows.T.copy()
        groups = find_first_indices(keys if options.group else cls.group_samples(batch).tolist())
        ids = ids if is_fragmented.any() else None
        min_length, max_length = np.quantile(get_lengths(batch), [0.05, 0.95]).round().tolist()
        return (
            replace(kind, length_range=(int(min_length), int(max_length))),
            TrainingSet(batch, groups, total_count, ids=ids, segments=next(iter(segments), None)),
        )

    def _read_training_rows(self, data: Any, options: ReadOptions) -> Iterator[Array]:
        """Yield rows of a sample, its group key, its id, whether it is a fragment, any segment."""
        group_cells = read_cells(data, options, options.group) if options.group else repeat(None)
        counter = SampleCounter()
        for texts in self.read_texts(data, options, is_training=True):
            chunk = self._encode_chunk(texts)
            keys = to_object_array(islice(group_cells, len(chunk.ids)))[chunk.readable]
            counter.add_samples(chunk.ids, chunk.errors)
            report_progress("reading", counter.sample_count)
            if len(keys):
                batch = np.array(chunk.batch)
                for row in np.flatnonzero(get_lengths(batch) > MAX_TRAINING_LENGTH):
                    batch[row] = batch[row][:MAX_TRAINING_LENGTH]
                is_fragmented = np.full(len(keys), isinstance(texts, FragmentChunk))
                columns = [batch, keys, chunk.ids[chunk.readable], is_fragmented]
                segments = chunk.readable_segments
                yield np.stack(columns if segments is None else [*columns, segments], 1)
        counter.report_errors()

    def _encode_chunk(self, texts: TextChunk) -> Chunk:
        batch, raw_values = self.encode_texts(texts)
        chunk = Chunk(texts.ids, batch, texts.errors, raw_values, segments=texts.segments)
        if not chunk.errors:
            return chunk
        return replace(chunk, batch=batch[chunk.readable], raw_values=raw_values[chunk.readable])

    @property
    def space(self) -> Space:
        return Space("sequence", levels=np.array([self.symbol_count]))

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        options = self._resolve_column(data, options)
        if self.id_column and not options.id and _has_column(data, options, self.id_column):
            options = replace(options, id=self.id_column)
        return map(self._encode_chunk, self.read_texts(data, options, is_training=False))

    def _resolve_column(self, data: Any, options: ReadOptions) -> ReadOptions:
        if self.column and not options.column and is_table(data):
            return replace(options, column=self.column)
        return options

    def describe(self) -> dict[str, str]:
        return {"column": self.column} if self.column else {}

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[Any]:
        batch, surprisals = chunk.batch[rows], self.compute_surprisals(evidence)
        spans = find_max_subarrays(
            surprisals, get_offsets(batch), self.span_penalty, self.max_span_length
        )
        findings = to_object_array(self.describe_spans(batch, chunk.raw_values[rows], spans))
        bits = compute_bits(evidence, self.reference)
        median_bits = float(np.median(compute_bits(baseline, self.reference)))
        is_simple = bits < SIMPLE_BITS_RATIO * median_bits
        template = "simpler than usual: {value:.2f} bits a symbol against {expected:.2f}"
        findings[is_simple] = to_object_array(
            Finding("simple", template, value=value, expected=median_bits)
            for value in bits[is_simple].tolist()
        )
        return list(findings)

    def write_subset(
        self, data: Any, options: ReadOptions, keep: Array, targets: Sequence[Path]
    ) -> None:
        options = self._resolve_column(data, options)
        if options.column:
            write_column_subset(data, options, keep, targets[0])
        else:
            files = list(zip((data, options.mate), targets, strict=False))
            write_record_subset(
                files, options.encoding, self._split_records, keep, options.training_encoding
            )

    def _split_records(self, lines: Iterator[str]) -> Iterator[Iterable[str]]:
        head = list(islice(lines, 100))
        return split_raw_records(chain(head, lines), self.detect_record_format(head))

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        sources = resolve_sources(data, strings_are_samples=True)
        if options.mate or self._resolve_column(data, options).column or not sources:
            return [data]
        path = sources.files[0].path
        if sources.is_pipe or sources.is_collection:
            return [data]
        if not can_partition(path, options.encoding, options.training_encoding):
            return [data]
        return self._partition_file(path)

    def _partition_file(self, path: Path) -> Sequence[Any]:
        with open_text(path, "utf-8") as stream:
            file_format = self.detect_record_format(stream.read(10_000).splitlines())
        return list(partition_records(path, file_format))


def select_preview_slice(length: int, terms: Array | None) -> slice:
    """Return at most `MAX_PREVIEW_LENGTH` positions, centered on the least likely symbol."""
    center = 0 if terms is None else int(terms.argmin())
    start = max(0, min(center - MAX_PREVIEW_LENGTH // 2, length - MAX_PREVIEW_LENGTH))
    return slice(start, start + MAX_PREVIEW_LENGTH)


def _has_column(data: Any, options: ReadOptions, name: str) -> bool:
    if not options.column or not is_table(data):
        return False
    try:
        next(read_cells(data, options, name), None)
    except OddbitsError:  # Any other cause is raised again when the samples are read.
        return False
    return True
