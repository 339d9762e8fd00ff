"""Feedback on lines and reads."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record, select_items
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import TextChunk
from oddbits.numerics.hashing import mix_bits
from oddbits.numerics.ragged import pack
from oddbits.numerics.sphere import normalize_rows

BUCKET_COUNT = 512


class SequenceAdapter(FeedbackAdapter):
    """The features are the square roots of the frequencies of hashed n-grams."""

    has_common_scale = True
    ngram_length: ClassVar[int] = 4

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        chunks = self.kind.read_texts(data, self.kind._resolve_column(data, options), False)
        return [[text.strip()] for text in select_items(map(self.get_texts, chunks), indices)]

    def get_texts(self, chunk: TextChunk) -> Sequence[str]:
        """Return the samples as they were written."""
        return chunk.texts

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        return normalize_rows(np.sqrt(self.count_ngrams(batch)))

    def count_ngrams(self, batch: Batch) -> Array:
        """Return N×`BUCKET_COUNT` counts. The first n-grams of a sample are padded."""
        symbols, offsets = pack(batch)
        rows = np.repeat(np.arange(len(batch)), np.diff(offsets))
        positions, codes = np.arange(len(rows)) - offsets[rows], np.zeros(len(rows), np.uint64)
        for lag in range(self.ngram_length):
            codes = codes * 257 + (np.roll(symbols, lag).astype(np.uint64) + 1) * (positions >= lag)
        cells = rows * BUCKET_COUNT + (mix_bits(codes) % BUCKET_COUNT).astype(np.int64)
        return np.bincount(cells, minlength=len(batch) * BUCKET_COUNT).reshape(len(batch), -1)
