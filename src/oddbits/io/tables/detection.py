"""Detection of whether an input is a table."""

import os
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.io.files import is_path_input
from oddbits.io.formats import detect_storage_format, is_table_path
from oddbits.io.sources import Source, resolve_sources
from oddbits.io.tables.arrays import find_table_member, has_table_shape
from oddbits.io.tables.block import MAX_TYPED_COLUMN_COUNT
from oddbits.io.tables.frames import is_frame
from oddbits.io.tables.sniffing import (
    count_comments,
    detect_separator,
    measure_consistency,
    read_layout,
)


def match_table_input(data: Any) -> int:
    """Return how well `data` matches a table, from 0 (no match) to 3 (certain)."""
    if isinstance(data, np.ndarray):
        return 3 * (data.ndim == (1 if data.dtype.names else 2))
    if isinstance(data, list | tuple) and data and not isinstance(data[0], str | os.PathLike):
        row = data[0]
        if isinstance(row, list | tuple | np.ndarray):
            return 3 * (np.iterable(row) and len(row) > 0 and np.ndim(row[0]) == 0)
        return 3 * isinstance(row, dict)
    if not is_path_input(data):
        return 3 * (len(getattr(data, "shape", ())) == 2 or is_frame(data))
    is_list = isinstance(data, list | tuple)
    try:
        sources = resolve_sources(data[:20] if is_list else data)
        files = sources.select() if sources and not sources.is_pipe else []
    except OddbitsError, ValueError, OSError:  # A list of strings may be samples of text.
        return 0
    tables = [file for file in files if is_table_path(file.path)]
    if not files or 0 < len(tables) < len(files) / 2:
        return 0
    try:
        return _match_file((tables or files)[0])
    except ValueError, OSError:
        return 0


def _match_file(file: Source) -> int:
    if file.suffix == ".npz":
        return 3 * bool(find_table_member(file.path))
    if file.suffix == ".npy":
        with file.open() as stream:
            return 3 * has_table_shape(stream)
    if is_table_path(file.path) or detect_storage_format(file.path) == "Parquet":
        return 3
    return 2 * (file.suffix != ".log" and _is_delimited(file))


def _is_delimited(file: Source) -> bool:
    """Return whether the lines have equally many short cells, unlike prose or a log."""
    lines = file.head_lines
    if not "".join(lines := lines[count_comments(lines) :]).strip():
        return False
    layout = read_layout(lines, separator := detect_separator(lines), (), file.name)
    block, width = layout.block, min(len(layout.names), MAX_TYPED_COLUMN_COUNT)
    rows = [row[:width] for row in block.rows[layout.data_start :] if len(row) == block.width]
    if width < 2 or len(rows) < max(2, len(block.rows) / 4) or measure_consistency(layout) < 0.85:
        return False
    typed_count = len(block.column_types)
    if separator == " ":
        return typed_count >= (0.5 if layout.header_index is not None else 0.8) * width
    word_count = max(
        np.mean([len(cell.split()) for cell in cells]) for cells in zip(*rows, strict=True)
    )
    has_short_cells = word_count < 3 and (typed_count or width > 2)
    return bool(has_short_cells or (typed_count > 2 and 2 * typed_count >= width))
