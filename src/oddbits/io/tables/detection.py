"""Detection of whether an input is a table."""

import glob
import os
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from oddbits.io.files import get_suffix, is_path_input, is_pipe
from oddbits.io.formats import detect_file_format, is_table_path
from oddbits.io.tables.arrays import find_table_member, has_table_shape
from oddbits.io.tables.block import MAX_TYPED_COLUMN_COUNT
from oddbits.io.tables.frames import is_frame
from oddbits.io.tables.sniffing import (
    count_comments,
    detect_separator,
    measure_consistency,
    read_layout,
)
from oddbits.io.text import open_text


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
    try:
        if isinstance(data, list | tuple):
            return 3 * all(is_table_path(path) and path.is_file() for path in map(Path, data[:20]))
        return 0 if is_pipe(data) else _match_path(Path(data))
    except ValueError, OSError:
        return 0


def _match_path(path: Path) -> int:
    if not path.is_file():
        pattern = str(Path(glob.escape(str(path)), "**") if path.is_dir() else path)
        matches = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207
        inputs = (f for f in matches if f.is_file() and f.name[0] != "_")
        files = list(islice(inputs, 50))
        tables = list(filter(is_table_path, files))
        if files and not tables and not path.is_dir():
            return _match_path(files[0])
        return _match_path(tables[0]) if tables and 2 * len(tables) >= len(files) else 0
    if get_suffix(path) == ".npz":
        return 3 * bool(find_table_member(path))
    if get_suffix(path) == ".npy":
        with path.open("rb") as stream:
            return 3 * has_table_shape(stream)
    if is_table_path(path) or detect_file_format(path) == "Parquet":
        return 3
    return 2 * (get_suffix(path) != ".log" and _is_delimited(path))


def _is_delimited(path: Path) -> bool:
    """Return whether the lines have equally many short cells, unlike prose or a log."""
    with open_text(path, newline="") as stream:
        lines = stream.read(1 << 17).splitlines(keepends=True)
    if not "".join(lines := lines[count_comments(lines) :]).strip():
        return False
    layout = read_layout(lines, separator := detect_separator(lines), (), str(path))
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
