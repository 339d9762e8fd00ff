"""The embedding kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from statistics import mode
from typing import Any, Self

import numpy as np

from oddbits.core.counting import track_training_chunks
from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.finding import Finding
from oddbits.core.kind import Chunk, Corruption, DriftFeature, Kind, Preview, TrainingSet
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.io import tables
from oddbits.io.files import is_path_input
from oddbits.io.tables.names import format_list
from oddbits.io.tables.vectors import has_vector_column, select_readable
from oddbits.kinds.embedding import corruptions
from oddbits.kinds.embedding.exemplars import Exemplars
from oddbits.kinds.embedding.reading import RESOLUTION, VectorReader, encode_chunks
from oddbits.numerics.duplicates import merge_groups
from oddbits.numerics.sampling import compute_content_keys, find_first_indices, sample_reservoir

MAX_DIMENSION_COUNT = 16_384
MAX_TRAINING_COUNT = 20_000
MAX_TRAINING_VALUE_COUNT = 1 << 24
HEAD_ROW_COUNT = 1_000
"""The dimension count is the most common vector length among this many rows."""
MAX_DUPLICATE_COUNT = 10
MAX_DRIFT_FEATURE_COUNT = 128
PREVIEW_VALUE_COUNT = 6


@dataclass(eq=False)
class Embeddings(Kind, tag="kind.embedding"):
    """Vectors that are compared by direction, from arrays or from a column of a table.

    A batch is a table of rounded unit vectors, so every model of tables accepts it.
    """

    name = "embedding"
    form = "table"
    model = "directional"
    reference = "marginal"
    reads_sources = True
    vector_meaning = "invalid"
    option_names = (*TABLE_FILE_OPTION_NAMES, "column", "decimal", "ignore", "group", "segment")
    has_file_batches = True

    exemplars: Exemplars
    columns: list[str]
    """The column of vectors, or the column of each coordinate. Empty for unnamed data."""
    id_column: str | None
    is_subsampled: bool
    """Whether `exemplars` omits some readable training samples."""

    @classmethod
    def claims_input(cls, data: Any, options: ReadOptions) -> bool:
        return has_vector_column(data, options)

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        reader = VectorReader(options)
        head_chunks, chunks = tee(reader.read(data))
        rows = chain.from_iterable(chunk.vectors for chunk in head_chunks)
        vectors: list[Array | str] = list(islice(rows, HEAD_ROW_COUNT))
        del head_chunks, rows  # `tee` would otherwise keep every chunk.
        if not (lengths := list(map(len, select_readable(vectors)))):
            cause = vectors[0] if vectors else "the data is empty"
            hint = "; if a delimited file was split at the wrong character, use --separator"
            hint *= is_path_input(data)
            raise OddbitsError(f"found no vector in the first rows: {cause}{hint}")
        dimension_count = validate_integer(
            "the vector length", mode(lengths), 2, MAX_DIMENSION_COUNT
        )
        max_count = min(MAX_TRAINING_COUNT, MAX_TRAINING_VALUE_COUNT // dimension_count)
        records = _iterate_records(encode_chunks(chunks, dimension_count))
        samples, total_count = sample_reservoir(
            records, options.sample or max_count, options.seed, np.concatenate
        )
        batch = np.ascontiguousarray(samples["vector"])
        groups = find_first_indices(compute_content_keys(batch))
        # A very frequent vector recurs in new data too, so its copies are independent samples.
        is_frequent = np.bincount(groups)[groups] > max(MAX_DUPLICATE_COUNT, len(batch) / 20)
        groups = np.where(is_frequent, np.arange(len(batch)), groups)
        if options.group:
            pairs = np.column_stack([find_first_indices(samples["group"]), np.arange(len(batch))])
            groups = merge_groups(groups, pairs)
        stored = np.sort(np.random.default_rng(options.seed).permutation(len(batch))[:max_count])
        exemplars = Exemplars.fit(batch[stored], samples["index"][stored])
        kind = cls(exemplars, reader.columns, reader.id_column, len(stored) < total_count)
        segments = samples["segment"].copy() if options.segment else None
        return kind, TrainingSet(batch, groups, total_count, segments=segments)

    @property
    def dimension_count(self) -> int:
        return int(self.exemplars.codes.shape[1])

    @property
    def space(self) -> Space:
        count = self.dimension_count
        return Space("table", (count,), np.zeros(count, np.int64), np.full(count, RESOLUTION))

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        reader = VectorReader(options, self.columns, self.id_column)
        return encode_chunks(reader.read(data, incremental=True), self.dimension_count)

    def describe(self) -> dict[str, str]:
        source = f", from {format_list(self.columns, 3)}" if self.columns else ""
        return {"vectors": f"{self.dimension_count:,} dimensions{source}; compared by direction"}

    def get_corruptions(self) -> Sequence[Corruption]:
        return corruptions.CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return corruptions.mutate(batch, rng, rate)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[Finding]:
        median, pool = self.exemplars.median_similarity, "stored " * self.is_subsampled
        digits = 2 if median < 0.95 else 3
        template = (
            f"the nearest {pool}training sample is index {{index}}, at cosine similarity "
            f"{{value:.{digits}f}} (the training median is {{expected:.{digits}f}})"
        )
        indices, similarities = self.exemplars.find_nearest(chunk.batch[rows])
        return [
            Finding(
                "unfamiliar" if similarity < median else "rare",
                template + "; its direction is rare despite that neighbor" * (similarity >= median),
                "cosine similarity",
                similarity,
                expected=median,
                details={"index": index},
            )
            for index, similarity in zip(indices.tolist(), similarities.tolist(), strict=True)
        ]

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        suffix = ", …" * (self.dimension_count > PREVIEW_VALUE_COUNT)
        heads = chunk.batch[rows, :PREVIEW_VALUE_COUNT]
        texts = (f"[{', '.join(map('{:.3f}'.format, values))}{suffix}]" for values in heads)
        return [Preview(np.array([text], object)) for text in texts]

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        count = min(self.dimension_count, MAX_DRIFT_FEATURE_COUNT)
        return [DriftFeature(f"dimension {index}") for index in range(count)]

    def compute_drift_features(self, batch: Batch) -> Array:
        return batch[:, :MAX_DRIFT_FEATURE_COUNT]

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        return tables.partition_tables(data, options, self.columns)

    def write_subset(
        self, data: Any, options: ReadOptions, keep: Array, targets: Sequence[Path]
    ) -> None:
        tables.write_table_subset(data, options, self.columns, keep, targets[0])


def _iterate_records(chunks: Iterator[Chunk]) -> Iterator[Array]:
    """Yield the readable rows as structured arrays, and then report the unreadable ones."""
    offset = 0
    for chunk in track_training_chunks(chunks):
        fields = [("vector", float, chunk.batch.shape[1:]), ("index", int), ("group", object)]
        records = np.empty(len(chunk.batch), [*fields, ("segment", object)])
        records["segment"] = chunk.readable_segments
        records["vector"], records["group"] = chunk.batch, chunk.raw_values
        records["index"] = offset + np.flatnonzero(chunk.readable)
        yield records
        offset += len(chunk.ids)
