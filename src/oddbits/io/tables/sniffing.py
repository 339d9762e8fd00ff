"""Detection of the separator that gives the most consistent block of rows."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace

from oddbits.core.errors import OddbitsError
from oddbits.io.tables.block import Block
from oddbits.io.tables.dialect import parse_head
from oddbits.io.tables.layout import Layout, count_known_names, detect_layout
from oddbits.io.tables.parsing import NUMBER_LIST, is_value
from oddbits.io.tables.source import validate_column_count

SEPARATORS = "\t;|, "
"""In order of precedence: a file that uses another separator may hold commas in its cells."""
_COMMENT = re.compile(r"#[ #\r\n]")


def count_comments(lines: Sequence[str]) -> int:
    """Count the leading comments, except the last, which may be the header."""
    return max(next((i for i, line in enumerate(lines) if not _COMMENT.match(line)), 0) - 1, 0)


def detect_separator(
    lines: Sequence[str], known_names: Sequence[str] = (), source_name: str = "the file"
) -> str:
    """Return the separator that gives `known_names`, or else equal rows with the most values.

    >>> detect_separator(["1,5;2,5\\n", "3,5;4,5\\n"])
    ';'
    """
    # The commas and spaces in a list of numbers are no evidence, even if it is not quoted.
    text = NUMBER_LIST.sub("0", "".join(lines))
    absent = next((separator for separator in SEPARATORS if separator not in text), None)
    lines = list(io.StringIO(text, newline=""))
    scores = {
        separator: _score_separator(lines, separator, known_names)
        for separator in SEPARATORS
        if separator in text or separator == absent
    }
    separator = max(scores, key=scores.__getitem__)
    is_tied = separator == ";" != absent and "|" in text and scores[";"] == scores["|"]
    if is_tied and Block.find(parse_head(lines, separator) or [[""]]).width > 1:
        raise OddbitsError(f"{source_name} may be separated by ; or |; choose with --separator")
    return separator


def read_layout(
    lines: Sequence[str], separator: str, known_names: Sequence[str], source_name: str
) -> Layout:
    """Return the layout of the first `lines` of a file."""
    if not (rows := parse_head(lines, separator)):
        raise OddbitsError(f"{source_name} is empty")
    validate_column_count((block := Block.find(rows)).width, source_name)
    if (records := parse_head(lines, separator, block.width)) != rows:  # The width selects quoting.
        block = replace(Block.find(records), width=block.width)
    return detect_layout(block, known_names, separator == " ")


def measure_consistency(layout: Layout) -> float:
    """Return the fraction of the rows between the header and the footer that have all cells."""
    rows = layout.block.rows[layout.data_start :]
    while len(rows) > 2 and len(rows[-1]) == 1 < layout.block.width:
        rows = rows[:-1]
    width = len(layout.names)
    lengths = {layout.block.width, width, *([width - 1] if width > 2 else [])}
    return sum(len(row) in lengths for row in rows) / len(rows) if rows else 1.0


def _score_separator(
    lines: Sequence[str], separator: str, known_names: Sequence[str]
) -> tuple[float, ...]:
    if not (rows := parse_head(lines, separator)):
        return ()
    block = Block.find(rows)
    layout = detect_layout(block, known_names, separator == " ")
    has_header = layout.header_index is not None
    body = [row for row in rows[layout.data_start :] if len(row) == block.width]
    cells = [cell for row in body[:10] for cell in row[:50] if cell] or [""]
    value_fraction = sum(map(is_value, cells)) / len(cells)
    consistency = min(measure_consistency(layout), 0.9)
    if block.width == 1:
        # Values below a single name are one column, even if they hold commas or a time of day.
        is_named = has_header and not re.search(r"[,\d]", layout.names[0])
        has_several_values = re.search(r"[;\t|]\d|^[^:]* \d[^:]*$", cells[0])
        is_one_column = is_named and value_fraction == 1 and not has_several_values
        consistency = 1.25 if is_one_column else consistency / 2
    elif separator == " " and value_fraction <= 0.5 and '" "' not in lines[0]:
        is_table = has_header and block.column_types and block.width > 2
        consistency *= 0.6 if is_table else 0  # Prose has spaces too.
    elif not block.column_types and len(body) < len(rows) / 2:
        consistency *= len(body) / len(rows)  # The rows above the block are not titles.
    match_count = max(count_known_names(rows, known_names))
    is_full_header = match_count > 0 and len(rows[layout.header_index or 0]) == block.width
    is_typed = bool(block.column_types) and len(body) >= max(2, len(rows) / 20)
    return match_count, is_full_header, consistency * (1 + is_typed / 4), value_fraction, has_header
