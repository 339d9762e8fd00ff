"""The base class of the line-based table formats."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from oddbits.core.errors import OddbitsError
from oddbits.io.partition import find_spans, is_splittable
from oddbits.io.tables.file import TableFile, TablePartition
from oddbits.io.text import Span, detect_encoding, open_text

MAX_LINE_LENGTH = 1 << 24
BLOCK_LENGTH = 1 << 21
"""The length of a block, in characters."""
PARTITION_SIZE = 1 << 23
"""In bytes."""


class TextFile(TableFile):
    """A file that is read in blocks of complete lines."""

    def read_header(self, known_names: Sequence[str]) -> None:
        self.encoding = self.partition.encoding or detect_encoding(
            self.path, self.options.encoding, self.options.training_encoding
        )

    def open_stream(self, span: Span | None = None) -> AbstractContextManager[TextIO]:
        return open_text(self.path, self.encoding, newline="", span=span)

    def read_line(self, stream: TextIO) -> str:
        if len(line := stream.readline(MAX_LINE_LENGTH + 1)) > MAX_LINE_LENGTH:
            raise OddbitsError(f"{self.name} has a line of over {MAX_LINE_LENGTH:,} characters")
        return line

    def read_block(self, stream: TextIO, length: int | None = None) -> str:
        return stream.read(length or BLOCK_LENGTH) + self.read_line(stream)

    def validate_target(self, target: Path) -> None:
        if self.hive_columns:
            raise OddbitsError(
                f"cannot write {target}: the column {self.names[min(self.hive_columns)]} exists "
                "only in directory names and would be lost"
            )

    def split(self) -> list[TablePartition]:
        is_bytewise = self.encoding in ("utf-8", "utf-8-sig", "cp1252")
        if is_bytewise and is_splittable(self.path, PARTITION_SIZE):
            spans = find_spans(self.path, PARTITION_SIZE)
            if self.are_spans_independent(spans):
                return [replace(self.partition, span=s, encoding=self.encoding) for s in spans]
        return [self.partition]

    def are_spans_independent(self, spans: Sequence[Span]) -> bool:
        """Return whether no record crosses a boundary between `spans`, which start at lines."""
        return True
