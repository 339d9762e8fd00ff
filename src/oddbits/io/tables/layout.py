"""Detection of the header and the first data row among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from oddbits.io.tables.names import get_default_name, normalize_name
from oddbits.io.tables.parsing import is_missing, is_value, normalize_text

type Row = Sequence[str]

HEAD_ROW_COUNT = 200
_UNIT = re.compile(r"[(\[].*[)\]]|[^\s\d]\S{0,7}")
_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """The column names of a table, and where its rows start."""

    names: list[str]
    header_index: int | None
    data_start: int
    """The index of the first data row."""

    @property
    def skipped_indices(self) -> list[int]:
        """The indices of the titles, comments and units above the data."""
        return [index for index in range(self.data_start) if index != self.header_index]


def detect_layout(rows: Sequence[Row], known_names: Sequence[str] = ()) -> Layout:
    """Return the layout of the non-blank `rows`, whose header may hold `known_names`.

    >>> detect_layout([["Report"], ["x", "y"], ["1", "2"], ["3", "4"]])
    Layout(names=['x', 'y'], header_index=1, data_start=2)
    >>> detect_layout([["1", "a"], ["3", "b"]])
    Layout(names=['column 1', 'column 2'], header_index=None, data_start=0)
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    match_counts = count_known_names(rows, known_names)
    if any(match_counts):
        index = match_counts.index(max(match_counts))
    else:
        index = _skip_titles(rows)
        if not _is_header(rows[index], rows[index + 1 :]):
            return _create_headerless_layout(rows, index)
        index += _is_group_header(rows[index], rows[index + 1 :])
    header, body = rows[index], rows[index + 1 :]
    if _has_row_names(header, body):
        header = ["", *header]
    width = len(header)
    while width > 1 and not any(row[width - 1] for row in (header, *body) if len(row) >= width):
        width -= 1
    # pandas gives the same names to unnamed columns.
    names = [name or f"Unnamed: {column}" for column, name in enumerate(header[:width])]
    return Layout(names, index, index + 1 + _starts_with_units(body))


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


def is_footer(row: Row, head: Sequence[Row]) -> bool:
    """Return whether the last row of a file is a row of totals or the end of a Markdown block.

    A label that recurs among the first rows, `head`, is a category.

    >>> is_footer(["", "Total", "12"], [["1", "a", "5"]])
    True
    """
    label, *cells = [cell.strip() for cell in row if cell.strip()] or [""]
    if not cells:
        return label == "```"
    return (
        _TOTAL_LABEL.fullmatch(label) is not None
        and all(map(is_value, cells))
        and not any(label in map(str.strip, other) for other in head[:-1])
    )


def get_typical_width(rows: Sequence[Row]) -> int:
    """Return the most frequent number of cells. Rows of one cell count half."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width] * (1 + (width > 1)), width))


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_value(cell))


def _is_title(row: Row, width: int, filled_count: int) -> bool:
    if len(row) != width:
        return _count_filled(row) <= width / 2 or row[0].startswith("#")
    return _count_filled(row) <= min(2, filled_count / 2) and _is_word(row[0])


def _skip_titles(rows: Sequence[Row]) -> int:
    """Return the index of the first row that is not a title."""
    width = get_typical_width(rows)
    filled_count = sorted(map(_count_filled, rows))[len(rows) // 2]
    candidates = [i for i, row in enumerate(rows) if not _is_title(row, width, filled_count)] or [0]
    # A title may hold separators, and a header may differ from its rows by a trailing one.
    index = next((i for i in candidates if filled_count <= len(rows[i]) <= width + 1), None)
    index = candidates[0] if index is None else index
    if len(rows[index]) != width and len(rows) > index + 2:
        index += len(rows[index + 1]) == width and _is_header(rows[index + 1], rows[index + 2 :])
    if _is_header(rows[index], rows[index + 1 :]):
        return index
    return index - 1 if index and _has_row_names(rows[index - 1], rows[index:]) else candidates[0]


def _has_row_names(header: Row, body: Sequence[Row]) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as in R."""
    rows = [row for row in body if len(row) == len(header) + 1]
    names = [row[0] for row in rows]
    if len(header) == 1 and names[:2] != ["1", "2"]:  # A single cell is more likely a title.
        return False
    has_trailing_separator = sum(bool(row[-1]) for row in rows) <= len(rows) / 10
    is_unique = len(set(names)) == len(names) > 0.8 * len(body)
    return all(header) and is_unique and not has_trailing_separator


def _create_headerless_layout(rows: Sequence[Row], start: int) -> Layout:
    body = rows[start:]
    width = get_typical_width(body)
    if len(body) >= 20 and width > 1 and not any(any(row[width - 1 :]) for row in body):
        width -= 1
    return Layout(list(map(get_default_name, range(width))), None, start)


def _find_value_columns(body: Sequence[Row], width: int) -> list[int]:
    """Return the indices of the columns that mostly hold numbers or dates."""
    indices = []
    for index in range(width):
        cells = [row[index] for row in body[:20] if len(row) > index and not is_missing(row[index])]
        if sum(map(is_value, cells)) > len(cells) / 2:
            indices.append(index)
    return indices


def _is_header(row: Row, body: Sequence[Row]) -> bool:
    above_values = [row[i] for i in _find_value_columns(body, len(row)) if not is_missing(row[i])]
    if above_values:
        word_count = sum(map(_is_word, above_values))
        return 2 * word_count >= len(above_values) or _is_numbered_header(row, body)
    # In a table of words only, the header is a row whose cells do not recur in their columns.
    recurrences = (
        normalize_text(cell) == normalize_text(name)
        for other in body
        for name, cell in zip(row, other, strict=False)
        if name and other != row
    )
    is_frequent = bool(body) and body.count(row) > len(body) / 10
    return not (any(map(is_value, row)) or is_frequent or any(recurrences))


def _is_numbered_header(row: Row, body: Sequence[Row]) -> bool:
    """Return whether the names are consecutive years, or the 0, 1, 2… of an unnamed frame."""
    values = [cell for cell in row if is_value(cell)]
    if len(values) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in values):
        return False
    numbers = list(map(int, values))
    if any(later != earlier + 1 for earlier, later in pairwise(numbers)):
        return False
    cells = {cell for other in body for cell in other[-2:]}
    if numbers[0] == 0:
        return len(numbers) > 5 or any("." in cell for cell in cells)
    return 1900 <= numbers[0] <= 2100 and not any(re.fullmatch(r"(19|20)\d\d", c) for c in cells)


def _is_group_header(row: Row, body: Sequence[Row]) -> bool:
    """Return whether `row` is a comment, or names groups of the columns that the next row names."""
    if len(body) < 2:
        return False
    is_coarser = len(set(body[0]) - {""}) > len(set(row) - {""}) or row[0].startswith("#")
    return (
        is_coarser
        and not any(map(is_value, body[0]))
        and bool(_find_value_columns(body[1:], len(row)))
    )


def _starts_with_units(body: Sequence[Row]) -> bool:
    if len(body) < 2:
        return False
    row, value_columns = body[0], _find_value_columns(body[1:], len(body[0]))
    filled = [index for index, cell in enumerate(row) if not is_missing(cell)]
    are_units = all(_UNIT.fullmatch(row[index]) and not is_value(row[index]) for index in filled)
    # In a narrow table, one word among numbers is more likely an invalid cell than a unit.
    is_certain = len(filled) > 1 or len(row) > 2 or not "".join(row).isalpha()
    return bool(filled) and are_units and is_certain and set(filled) <= set(value_columns)
