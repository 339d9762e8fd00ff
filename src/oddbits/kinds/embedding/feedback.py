"""Feedback on vectors."""

from typing import Any

from oddbits.core.feedback import FeedbackAdapter, Record, select_items
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.kinds.embedding.reading import VectorReader


class EmbeddingAdapter(FeedbackAdapter):
    kind_name = "embedding"
    has_common_scale = True

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        chunks = VectorReader(options, self.kind.columns, self.kind.id_column).read(data)
        vectors: list[Any] = select_items((chunk.vectors for chunk in chunks), indices)
        return [[vector.tolist()] for vector in vectors]

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        return batch
