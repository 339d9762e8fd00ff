"""Feedback on the incidents of a series."""

from typing import Any

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.kinds.series.rows import _move_index_to_column
from oddbits.kinds.table.feedback import TableAdapter


class SeriesAdapter(FeedbackAdapter):
    kind_name = "series"
    context_length = 256
    noise_level = 2.5

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        if result.input_indices is not None:
            indices = result.input_indices[indices]
        for column in self.kind.reader.table.schema.columns:
            data = _move_index_to_column(data, column.name)
        adapter = TableAdapter(self.kind.reader.table)
        records = adapter.read_records(data, options, result, np.sort(indices))
        return [records[rank] for rank in indices.argsort().argsort().tolist()]

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        return batch["changes"].reshape(len(batch), -1).astype(np.float64)
