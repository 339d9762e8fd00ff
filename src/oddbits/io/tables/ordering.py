"""The order in time of the files of one table."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Array
from oddbits.io.tables.block import MAX_TYPED_COLUMN_COUNT
from oddbits.io.tables.file import TableFile, TablePartition
from oddbits.io.tables.names import match_columns
from oddbits.io.tables.parsing import CellType, classify_cell, format_cell
from oddbits.io.tables.source import get_column
from oddbits.io.timestamps import DEFAULT_YEAR, parse_timestamps
from oddbits.io.timestamps.order import infer_date_order

HEAD_ROW_COUNT = 50


def sort_by_time(
    partitions: list[TablePartition],
    open_file: Callable[[TablePartition], TableFile],
    options: ReadOptions,
) -> list[TablePartition]:
    """Sort files by the times of their first rows, if those rows are sorted in every file.

    If the rows are newest first, so are the files. Any other files keep their order.
    """
    with suppress(OddbitsError), use_reporter(WarningCollector()):
        columns = _read_head(open_file(partitions[0]))
        names = [options.time_column] if options.time_column in columns else list(columns)
        if not (name := next((name for name in names if _holds_times(columns[name])), None)):
            return partitions
        heads = [columns[name]]
        heads += (_read_head(open_file(other), name).get(name, []) for other in partitions[1:])
        texts = [text for head in heads for text in head]
        times = _parse_times(texts, options.dates or infer_date_order(texts))
        file_times = np.split(times, np.cumsum(list(map(len, heads)))[:-1])
        signs = np.concatenate([np.sign(np.diff(part)) for part in file_times])
        if not np.isnan(times).any() and abs(signs.sum()) >= 0.9 * np.count_nonzero(signs):
            keys = [np.median(part[:3]) if len(part) else 0 for part in file_times]
            order = np.argsort(np.multiply(keys, np.sign(signs.sum()) or 1), kind="stable")
            return [partitions[index] for index in order]
    return partitions


def _read_head(file: TableFile, name: str | None = None) -> dict[str, list[str]]:
    """Return the first cells that are not empty, of the column `name` or else of all columns."""
    indices = {key: index for index, key in enumerate(file.names[:MAX_TYPED_COLUMN_COUNT])}
    if name:
        indices = dict(zip([name], match_columns([name], file.names)[0], strict=False))
    if file.layout:
        rows = file.layout.block.rows[file.layout.block.start :][:HEAD_ROW_COUNT]
        rows = [row for row in rows if not file.layout.block.compare_types(row)[1]]
        columns = [[row[i] for row in rows if i < len(row)] for i in indices.values()]
    elif indices and (chunk := next(file.read_chunks(list(indices.values())), None)):
        columns = [get_column(chunk.cells[:HEAD_ROW_COUNT], i) for i in range(len(indices))]
    else:
        return {}
    texts = (list(filter(None, map(format_cell, cells))) for cells in columns)
    return dict(zip(indices, texts, strict=True))


def _holds_times(texts: Sequence[str]) -> bool:
    if not texts or not classify_cell(texts[0]).is_value():
        return False
    times = _parse_times(texts, infer_date_order(texts) or "day-first")
    if classify_cell(texts[0]) == CellType.NUMBER and not 9e8 < times[0] < 2e9:
        return False
    signs = np.sign(np.diff(times))
    return bool(np.isfinite(times[0]) and abs(signs.sum()) >= 0.9 * np.count_nonzero(signs))


def _parse_times(texts: Sequence[str], order: str | None) -> Array:
    timestamps = parse_timestamps(texts, DEFAULT_YEAR)
    return timestamps.get_local_times(order) - np.nan_to_num(timestamps.offsets)
