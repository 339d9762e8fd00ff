"""Feedback on the incidents of a series."""

from typing import Any

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.kinds.series.rows import _move_index_to_column
from oddbits.kinds.table.feedback import TableAdapter


class SeriesAdapter(FeedbackAdapter):
    kind_name = "series"
    context_length = 256

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        if (input_indices := getattr(result, "input_indices", None)) is not None:
            indices = input_indices[indices]
        for column in self.kind.reader.table.schema.columns:
            data = _move_index_to_column(data, column.name)
        adapter = TableAdapter(self.kind.reader.table)
        records = adapter.read_records(data, options, result, np.sort(indices))
        return [records[rank] for rank in indices.argsort().argsort().tolist()]
