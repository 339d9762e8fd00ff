"""The base class of the table file formats."""

__lazy_modules__ = ["polars"]

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.tables.block import Row
from oddbits.io.tables.layout import Layout
from oddbits.io.tables.names import match_columns, truncate_text
from oddbits.io.tables.source import (
    CellChunk,
    TableSource,
    build_frame,
    to_frame,
    validate_column_count,
)
from oddbits.io.text import Span


@dataclass(frozen=True)
class TablePartition:
    """A file, or the range of its bytes or rows that one worker reads."""

    path: Path
    hive_values: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that its directories define with names such as `city=Oslo`."""
    span: Span | None = None
    encoding: str | None = None
    """The encoding of the file, if it is already detected."""


class TableFile(TableSource):
    """A table file, with its Hive partition values as additional columns."""

    def __init__(
        self, name: str, partition: TablePartition, options: ReadOptions, known_names: Sequence[str]
    ) -> None:
        self.name, self.partition, self.options = name, partition, options
        self.path, self.span = partition.path, partition.span
        self.is_first_partition = not (self.span and self.span[0])
        self.warnings: list[str] = []
        self.layout: Layout | None = None
        """The layout, if it was detected from the first rows."""
        self.has_skipped_footer = False
        self.read_header(known_names)
        self.hive_columns: dict[int, str | None] = {}
        for key, value in partition.hive_values.items():
            if self.has_header and not match_columns([key], self.names)[0]:
                self.hive_columns[len(self.names)] = value
                self.names = [*self.names, key]
        validate_column_count(len(self.names), name)

    @abstractmethod
    def read_header(self, known_names: Sequence[str]) -> None:
        """Set `names`. The table is expected to have `known_names`, which is empty at fit."""

    @abstractmethod
    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        """Like `read_chunks`, for columns that are stored in the file."""

    @classmethod
    @abstractmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        """Write the rows that the mask `keep` selects from `files`, which have equal columns."""

    def validate_target(self, target: Path) -> None:
        """Raise `OddbitsError` if the content of this file cannot be copied to `target`."""

    def split(self) -> list[TablePartition]:
        """Return partitions that can be read in parallel."""
        return [self.partition]

    def read_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        if not self.hive_columns:
            yield from self.read_stored_chunks(indices)
            return
        stored_indices = [index for index in indices if index not in self.hive_columns]
        for chunk in self.read_stored_chunks(stored_indices or [0]):
            stored_columns = iter(to_frame(chunk.cells))
            columns = [
                pl.repeat(self.hive_columns[index], len(chunk.cells), dtype=pl.String, eager=True)
                if index in self.hive_columns
                else next(stored_columns)
                for index in indices
            ]
            yield CellChunk(build_frame(columns), chunk.errors)

    def apply_layout(self, layout: Layout) -> None:
        """Set the column names, and record a warning about the skipped rows."""
        self.names, self.has_header = layout.names, layout.header_index is not None
        self.layout, rows = layout, layout.block.rows
        if skipped := layout.skipped_indices:
            first = truncate_text(" ".join(rows[skipped[0]]))
            more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
            self.warnings.append(f"skipped a line{more} above the data of {self.name}: {first}")

    def warn_of_footer(self, rows: Sequence[Row]) -> None:
        """Warn, once for each file, that its last non-blank `rows` are skipped."""
        if rows and not self.has_skipped_footer:
            noun = f"{len(rows)} lines" if len(rows) > 1 else "line"
            warn(f"skipped the last {noun} of {self.name}: {truncate_text(' '.join(rows[0]))}")
            self.has_skipped_footer = True
