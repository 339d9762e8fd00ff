"""Splitting of delimited lines into cells."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from typing import Any, NamedTuple

from oddbits.core.errors import OddbitsError
from oddbits.io.tables.block import Row
from oddbits.io.tables.layout import HEAD_ROW_COUNT
from oddbits.io.tables.parsing import is_missing, is_value
from oddbits.io.tables.textfile import MAX_LINE_LENGTH

MAX_ESCAPED_LINE_COUNT = 1000


def _load_csv_module() -> Any:
    """Return a private instance of the csv parser, as `csv.field_size_limit` is process-wide."""
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_LENGTH)
    return module


_csv = _load_csv_module()


class Record(NamedTuple):
    text: str
    """The unchanged lines of the record."""
    cells: list[str]
    line_count: int = 1

    @property
    def is_blank(self) -> bool:
        """Whether it has no content. A lone `""` is a missing cell in a table of one column."""
        return not any(map(str.strip, self.cells)) and self.text.strip() != '""'


class RecordReader(Iterator[Record]):
    """Parses records that have RFC 4180 quoting, backslash escapes or no quoting.

    Each record is parsed in the first of those dialects that gives `width` cells, so that an
    unmatched quote affects only its own line. A `width` of 0 accepts any number of cells.
    """

    def __init__(self, lines: Iterator[str], separator: str, width: int = 0) -> None:
        self.lines, self.separator, self.width = lines, separator, width
        self.lookahead: deque[str] = deque()
        """Lines that were taken from `lines` and belong to later records."""

    def __next__(self) -> Record:
        line = self.lookahead.popleft() if self.lookahead else next(self.lines)
        if '"' not in line and "\\" not in line and self.separator != " ":
            return Record(line, self._split(line))
        record = self._parse(line, has_escapes=False)
        is_one_line = record is not None and record.line_count == 1
        if not self._has_width(record) or (is_one_line and self._is_continued(line)):
            escaped = self._parse(line, has_escapes=True)
            record = escaped if self._has_width(escaped) else record
        if record is None or (self.separator == "\t" and not self._has_width(record)):
            record = self._parse_single_line(line, record)
        for _ in range(record.line_count - 1):
            self.lookahead.popleft()
        return record

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.separator)

    def _has_width(self, record: Record | None) -> bool:
        return record is not None and self.width in (0, len(record.cells))

    def _peek_lines(self) -> Iterator[str]:
        yield from self.lookahead
        for line in self.lines:
            self.lookahead.append(line)
            yield line

    def _is_continued(self, line: str) -> bool:
        """Return whether the last cell ends in an escaped line break, and not a Windows path."""
        return line.endswith(("\\\n", "\\\r\n")) and (
            len(self._split(next(self._peek_lines(), ""))) < self.width
        )

    def _parse(self, first_line: str, has_escapes: bool) -> Record | None:
        """Return the record that starts with `first_line`, or None if its quotes do not match."""
        lines: Iterator[str] = chain([first_line], self._peek_lines())
        if has_escapes:
            lines = map(self._keep_literal_backslashes, islice(lines, MAX_ESCAPED_LINE_COUNT))
        reader = _csv.reader(
            lines,
            delimiter=self.separator,
            escapechar="\\" if has_escapes else None,
            skipinitialspace=True,
            strict=True,
        )
        try:
            cells = next(reader)
        except _csv.Error:
            return None
        if reader.line_num == 1:
            return Record(first_line, cells)
        record_lines = [first_line, *islice(self.lookahead, reader.line_num - 1)]
        if are_separate_rows(record_lines, self.separator, self.width):
            return None
        return Record("".join(record_lines), cells, reader.line_num)

    def _keep_literal_backslashes(self, line: str) -> str:
        """Escape the backslashes that escape no special character, as in the null value `\\N`."""
        special = f'\\"\n{self.separator}'
        return re.sub(
            r"(?s)\\(\r\n|.)",
            lambda match: f"\\{match[1][-1]}" if match[1][-1] in special else f"\\{match[0]}",
            line,
        )

    def _parse_single_line(self, line: str, default: Record | None) -> Record:
        """Treat quotes as ordinary characters, where that gives `width` cells."""
        literal = Record(line, self._split(line))
        if self._has_width(literal) and (self.separator == "\t" or line.count('"') == 1):
            return literal
        rows = _csv.reader([line.rstrip("\r\n")], delimiter=self.separator, skipinitialspace=True)
        return default or Record(line, next(rows, []))


def are_separate_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Return whether `lines` are complete rows that two unrelated quotes would join into one.

    Tabs are rare in a quoted cell, so lines of `width` cells are enough evidence. Other separators
    occur in prose, so a column must also hold a number or a date in those lines.
    """
    rows = [line.split(separator) for line in lines if line.strip()]
    full_rows = [row for row in rows if len(row) == width]
    if width < 2 or len(full_rows) <= 0.8 * len(rows) or len(rows) < 2 + (separator == ","):
        return False
    return separator == "\t" or any(
        all(is_value(cell) or is_missing(cell) for cell in column) and any(map(is_value, column))
        for column in zip(*full_rows[:20], strict=True)
    )


def parse_head(lines: Sequence[str], separator: str, width: int = 0) -> list[Row]:
    """Return the cells of the first records that are not blank."""
    records = RecordReader(filter(None, lines), separator, width)
    return list(islice((record.cells for record in records if not record.is_blank), HEAD_ROW_COUNT))


def parse_separator(option: str) -> str:
    """Return the character that the `separator` option names."""
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(option, option)
    if len(separator) != 1 or not separator.isascii() or separator in '"\\\r\n':
        raise OddbitsError(f"--separator must be one ASCII character or 'tab', not {option!r}")
    return separator
