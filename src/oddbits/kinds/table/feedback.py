"""Feedback on the rows of a table."""

from typing import Any

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.tables.records import read_rows


class TableAdapter(FeedbackAdapter):
    kind_name = "table"

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        options = self.kind._apply_stored_options(data, options)
        return [[row] for row in read_rows(data, options, self.kind.schema.expected_names, indices)]
