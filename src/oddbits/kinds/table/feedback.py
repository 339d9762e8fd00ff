"""Feedback on the rows of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.tables.parsing import format_cell, normalize_text
from oddbits.io.tables.records import read_rows
from oddbits.io.tables.source import get_column


class TableAdapter(FeedbackAdapter):
    kind_name = "table"

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        options = self.kind._apply_stored_options(data, options)
        return [[row] for row in read_rows(data, options, self.kind.schema.expected_names, indices)]

    def describe_unseen_values(self, chunk: Chunk, rows: Array) -> Sequence[str]:
        schema, is_invalid = self.kind.schema, np.isinf(chunk.batch[rows])
        texts = np.full(len(rows), "", object)
        for feature in np.flatnonzero(is_invalid.any(0)).tolist():
            mask, (column, _) = is_invalid[:, feature], schema.features[feature]
            cells = get_column(chunk.raw_values[rows[mask]], schema.column_indices[column])
            texts[mask] += [f"{feature}={normalize_text(format_cell(cell))}\n" for cell in cells]
        return list(texts)
