"""Feedback on lines and reads."""

from collections.abc import Sequence
from typing import Any

from oddbits.core.feedback import FeedbackAdapter, Record, select_items
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.sequences.sources import TextChunk


class SequenceAdapter(FeedbackAdapter):
    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        chunks = self.kind.read_texts(data, self.kind._resolve_column(data, options), False)
        return [[text.strip()] for text in select_items(map(self.get_texts, chunks), indices)]

    def get_texts(self, chunk: TextChunk) -> Sequence[str]:
        """Return the samples as they were written."""
        return chunk.texts
