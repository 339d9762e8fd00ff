"""One column of a table as text, for the sequence kinds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.io.tables import open_tables, write_table_subset
from oddbits.io.tables.names import resolve_column
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.segments import format_segment_names
from oddbits.io.tables.source import get_column


def read_text_column(
    data: Any, options: ReadOptions, name: str | None = None
) -> Iterator[list[str | None]]:
    """Yield chunks of the column `name` or `options.column`, with None for an unreadable row."""
    return (texts for texts, _ in read_segmented_column(data, replace(options, segment=()), name))


def read_segmented_column(
    data: Any, options: ReadOptions, name: str | None = None
) -> Iterator[tuple[list[str | None], Array | None]]:
    """Like `read_text_column`, but yield each chunk with its segment names, if there are any."""
    incremental = not (options.id or options.group)  # Each of those reads the input again.
    for source in open_tables(data, options, _get_known_names(options), incremental):
        names = [name or options.column or "1", *options.segment]
        indices = [resolve_column(item, source.names, source.name) for item in names]
        for chunk in source.read_chunks(indices):
            cells, *columns = (get_column(chunk.cells, index) for index in range(len(indices)))
            texts = [None if i in chunk.errors else format_cell(x) for i, x in enumerate(cells)]
            yield texts, format_segment_names(columns) if columns else None


def write_column_subset(data: Any, options: ReadOptions, keep: Array, target: Path) -> None:
    """Write the rows that `keep`, a mask over the cells of `read_text_column`, selects."""
    write_table_subset(data, options, _get_known_names(options), keep, target)


def _get_known_names(options: ReadOptions) -> list[str]:
    return [options.column] if options.column else []
