"""Selected rows of a table as JSON objects, with all of their columns."""

import math
from collections.abc import Sequence
from typing import Any

from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.io.tables import open_tables
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import get_column


def read_rows(
    data: Any, options: ReadOptions, known_names: Sequence[str], indices: Array
) -> list[Any]:
    """Return the rows at the ascending `indices`: objects, or arrays if there is no header."""
    rows: list[Any] = []
    offset = 0
    for source in open_tables(data, options, known_names):
        columns = range(len(source.names))
        for chunk in source.read_chunks(columns):
            start, stop = indices.searchsorted([offset, offset + len(chunk.cells)])
            cells = chunk.cells[indices[start:stop] - offset]
            values = (map(_to_json_value, get_column(cells, index)) for index in columns)
            rows += [
                dict(zip(source.names, row, strict=True)) if source.has_header else list(row)
                for row in zip(*values, strict=True)
            ]
            offset += len(chunk.cells)
    return rows


def _to_json_value(cell: Any) -> Any:
    is_number = type(cell) is int or (type(cell) is float and math.isfinite(cell))
    return cell if is_number else format_cell(cell) or None
