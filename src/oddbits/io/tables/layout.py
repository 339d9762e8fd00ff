"""Detection of the header, the first data row and the footer, around the block of typed rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from oddbits.io.tables.block import Block, Row, count_filled
from oddbits.io.tables.names import get_default_name, normalize_name
from oddbits.io.tables.parsing import CellType, classify_cell, is_missing, is_value
from oddbits.io.units import is_unit

HEAD_ROW_COUNT = 400
MAX_FOOTER_ROW_COUNT = 200
_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_NOTE = re.compile(r"[#(*©]|[^:]+: ")


@dataclass(frozen=True)
class Layout:
    """The column names of a table, and where its rows start and end."""

    block: Block
    names: list[str]
    header_index: int | None
    data_start: int
    """The index of the first data row."""

    @property
    def skipped_indices(self) -> list[int]:
        """The indices of the titles, comments and units above the data."""
        return [index for index in range(self.data_start) if index != self.header_index]

    def count_footer_rows(self, last_rows: Iterable[Row]) -> int:
        """Count the totals, notes and blank rows at the start of `last_rows`, which is reversed.

        Below a blank row, any rows without the types of the data are notes.
        """
        footer_count = 0
        for count, row in enumerate(islice(last_rows, MAX_FOOTER_ROW_COUNT), 1):
            cells = [cell.strip() for cell in row if cell.strip()]
            if not cells or (footer_count == count - 1 and self._is_footnote(row, cells)):
                footer_count = count
            elif not (self._is_footnote(row, cells) or self._is_untyped(row, cells)):
                break
        return footer_count

    def _is_footnote(self, row: Row, cells: list[str]) -> bool:
        """Return whether `row` is a total or a remark. A label that recurs is a category."""
        label, *others = cells
        if others:
            return (
                _TOTAL_LABEL.fullmatch(label) is not None
                and all(map(is_value, others))
                and not any(label in map(str.strip, other) for other in self.block.rows[:-1])
            )
        is_prose = _NOTE.match(label) or (" " in label and 0 in self.block.column_types)
        is_short = len(row) < len(self.names) or self.block.filled_count > 2
        return label == "```" or bool(is_prose and is_short and self._is_untyped(row, cells))

    def _is_untyped(self, row: Row, cells: list[str]) -> bool:
        match_count, mismatch_count = self.block.compare_types(row)
        width = len(self.names)
        is_short = len(row) <= width / 2 or (len(cells) == 1 and self.block.filled_count > 2)
        has_words = CellType.WORD in map(classify_cell, cells) or cells[0].endswith("s)")
        return width > 1 and has_words and (is_short or mismatch_count >= max(match_count, 1))


def detect_layout(
    block: Block, known_names: Sequence[str] = (), is_aligned: bool = False
) -> Layout:
    """Return the layout around `block`, whose header may hold `known_names`.

    If spaces separate the cells, `is_aligned` requires exactly one name for each column.

    >>> rows = [["Report"], ["x", "y"], ["m", "kg"], ["1", "2"], ["3", "4"]]
    >>> (layout := detect_layout(Block.find(rows))).names, layout.data_start
    (['x', 'y'], 3)
    """
    rows = [[cell.strip() for cell in row] for row in block.rows]
    match_counts = count_known_names(rows, known_names)
    if any(match_counts):
        index = match_counts.index(max(match_counts))
    elif (found := _find_header(block, rows, is_aligned)) is not None:
        index = found
    else:
        return _create_headerless_layout(block, rows)
    start = _skip_annotations(block, rows, index + 1)
    header = _align_header(rows[index], body := rows[start:], is_aligned)
    header = [*header, *[""] * (block.width - len(header) if index < block.start else 0)]
    width = len(header)
    while width > 1 and not any(row[width - 1] for row in (header, *body) if len(row) >= width):
        width -= 1
    # pandas gives the same names to unnamed columns.
    names = [name or f"Unnamed: {column}" for column, name in enumerate(header[:width])]
    return Layout(block, names, index, start)


def count_known_names(rows: Sequence[Row], known_names: Sequence[str]) -> list[int]:
    """Count the known names in each row, up to the first row that has most of them.

    Names that could be data, such as years, do not count.
    """
    keys = {normalize_name(name) for name in known_names if not is_value(name)}
    counts = []
    for row in rows:
        counts.append(len(keys.intersection(map(normalize_name, row))) if keys else 0)
        if counts[-1] > len(keys) / 2 and len(row) >= len(known_names):
            break
    # A single match is probably a category that is spelled like a column name.
    return [count * (count > 1 or len(keys) < 3) for count in counts]


def _find_header(block: Block, rows: Sequence[Row], is_aligned: bool) -> int | None:
    """Return the index of the row nearest to the data that has about the most distinct names."""
    start, body = block.start, rows[block.start :]
    if not block.column_types:
        if len(body) > 2 and count_filled(body[0]) < count_filled(body[1]) == block.width:
            start += not block.find_recurrences(start + 1) and bool(body[0][0])
        is_data = any(map(is_value, rows[start])) or block.find_recurrences(start)
        return None if is_data else start
    scores: dict[int, float] = {}
    is_below_sample = False
    for index, row in enumerate(rows[: start + 1]):
        if len(row) >= block.width - 1 and _is_numbered_header(row, rows[index + 1 :]):
            return index
        names = _align_header(row, body, is_aligned)
        is_wide = len(names) >= block.filled_count - (block.width > 3)
        if is_aligned:
            is_wide = len(names) - (names[-1] == "") == block.filled_count
        is_title = len(names) >= block.width and not block.is_full(names)
        if _is_sample(block, names, index) or index == start:
            is_below_sample = is_below_sample or block.compare_types(names)[0] > 0
        elif is_wide and not is_title:
            if is_below_sample:  # The earlier names were those of the metadata.
                scores, is_below_sample = {}, False
            is_terse = _is_terse(names, rows[index - 1]) and index - 1 in scores
            score = 0 if is_terse else _count_names(names[: block.width])
            scores[index] = score / (2 if row[0].startswith("#") else 1)
    best = [index for index in scores if scores[index] >= 0.75 * max(scores.values())]
    if len(block.column_types) == 1 and best == [0, 1] and scores[0] >= scores[1]:
        return 0  # One word in the only typed column may be an invalid cell of the first sample.
    return best[-1] if best else None


def _count_names(row: Row) -> float:
    """Count the distinct names. Units count against a row, and so does a lone date."""
    types = Counter(map(classify_cell, distinct := set(row) - {""}))
    name_count = len(distinct) - types[CellType.NUMBER] - (types[CellType.DATE] == 1)
    return max(name_count - 2 * sum(map(is_unit, distinct)), 0.1 * len(distinct))


def _is_terse(row: Row, above: Row) -> bool:
    """Return whether `row` has only distinct symbols, such as `Nm`, below a full row of words."""
    is_below_words = len(above) == len(row) and all(
        classify_cell(c) == CellType.WORD for c in above
    )
    is_shorter = max(map(len, row)) <= 3 < max(map(len, above))
    return is_below_words and is_shorter and len(set(row)) > 1


def _align_header(row: Row, body: Sequence[Row], is_aligned: bool) -> Row:
    """Remove a comment mark that spaces made a cell, and add an empty name above row names."""
    if is_aligned and row[0] in ("#", "%") and len(row) > len(body[0] if body else row):
        return row[1:]
    return ["", *row] if _has_row_names(row, body) else row


def _is_sample(block: Block, row: Row, index: int) -> bool:
    """Return whether a row above the block is data, by its types or by cells that recur."""
    match_count, mismatch_count = block.compare_types(row)
    if match_count > mismatch_count:
        return True
    recurrences = block.find_recurrences(index)
    has_placeholder = any(i in block.column_types for i in recurrences)
    return has_placeholder or len(recurrences) >= (count_filled(row) / 2 if mismatch_count else 1)


def _skip_annotations(block: Block, rows: Sequence[Row], start: int) -> int:
    """Return the index of the first data row, below any rows of units, types or descriptions.

    One or two rows of words without any unit may be invalid samples, so they are data.
    """
    stop = start
    while stop < block.start and not _is_sample(block, rows[stop], stop):
        match_count, mismatch_count = block.compare_types(rows[stop])
        if match_count > mismatch_count / 2 or not (
            mismatch_count or any(map(is_unit, rows[stop]))
        ):
            break
        stop += 1
    cells = [cell for row in rows[start:stop] for cell in row if not is_missing(cell)]
    has_units = stop > start and (
        any(map(is_unit, cells)) or _is_terse(rows[start], rows[start - 1])
    )
    return stop if has_units or stop > start + 2 else start


def _has_row_names(header: Row, body: Sequence[Row]) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as in R."""
    rows = [row for row in body if len(row) == len(header) + 1]
    names = [row[0] for row in rows]
    if len(header) == 1 and names[:2] != ["1", "2"]:  # A single cell is more likely a title.
        return False
    has_trailing_separator = sum(bool(row[-1]) for row in rows) <= len(rows) / 10
    is_unique = len(set(names)) == len(names) > 0.8 * len(body)
    return all(header) and is_unique and not has_trailing_separator


def _create_headerless_layout(block: Block, rows: Sequence[Row]) -> Layout:
    samples = (
        index
        for index, row in enumerate(rows[: block.start])
        if block.is_full(row) and not row[0].startswith("#") and _is_sample(block, row, index)
    )
    start = next(samples, block.start)
    body = rows[start:]
    lengths = Counter(map(len, body))
    width = max([block.width, *(n for n in lengths if lengths[n] > max(2, len(body) / 10))])
    if len(body) >= 20 and width > 1 and not any(any(row[width - 1 :]) for row in body):
        width -= 1
    return Layout(block, list(map(get_default_name, range(width))), None, start)


def _is_numbered_header(row: Row, body: Sequence[Row]) -> bool:
    """Return whether the names are evenly spaced integers, such as years or wavelengths."""
    values = [cell for cell in row if is_value(cell)]
    if len(values) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in values):
        return False
    numbers = list(map(int, values))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    if len(steps) > 1 or 0 in steps:
        return False
    cells = {cell for other in body for cell in other[-2:]}
    has_fractions = any("." in cell for cell in cells)
    if numbers[0] == 0 and steps == {1}:
        return len(numbers) > 5 or has_fractions
    if not 1900 <= numbers[0] <= 2100 or abs(steps.pop()) > 10:
        return has_fractions and len(numbers) >= (4 if len(values) < len(row) else 8)
    return not any(re.fullmatch(r"(19|20)\d\d", c) for c in cells)
