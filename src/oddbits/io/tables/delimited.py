"""CSV and related formats. Polars parses regular blocks, and `RecordReader` the others."""

__lazy_modules__ = ["polars"]

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path
from typing import BinaryIO, Self, TextIO

import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import get_suffix
from oddbits.io.formats import FORMATS, create_format_error
from oddbits.io.subset import select_records, write_text
from oddbits.io.tables.dialect import (
    Record,
    RecordReader,
    parse_head,
    parse_separator,
)
from oddbits.io.tables.regular_csv import has_one_record_per_line, parse_regular_block
from oddbits.io.tables.sniffing import count_comments, detect_separator, read_layout
from oddbits.io.tables.source import CellChunk, build_frame
from oddbits.io.tables.textfile import MAX_LINE_LENGTH, TextFile
from oddbits.io.text import INVALID_BYTES_MESSAGE, Span, has_invalid_bytes

HEAD_LENGTH = 1 << 18
MAX_FOOTER_LENGTH = 1 << 15
MAX_REPEATED_ROW_COUNT = 10
"""This many rows above the data are skipped where they recur, as in concatenated files."""
_FIELDS_DIRECTIVE = re.compile(r"#(?:fields\t|Fields: *)(.*)")
"""The header of a Zeek log or a W3C extended log."""
_FORMAT_SEPARATORS = {"CSV": ",;", "TSV": "\t", "PSV": "|"}


class DelimitedFile(TextFile):
    """A file of delimited records. Blank records and repeats of the preamble are not rows."""

    stores_numbers_as_text = True

    def read_header(self, known_names: Sequence[str]) -> None:
        super().read_header(known_names)
        with self.open_stream() as stream:
            text = "".join(self.read_line(stream) for _ in range(5))
            text += self.read_block(stream, HEAD_LENGTH)
            lines = list(io.StringIO(self._complete_record(text, stream, 100_000), newline=""))
        self.preamble_rows: set[tuple[str, ...]] = set()
        self.min_width = 0
        """The cell count of the shortest rows, if the writer omits empty last cells."""
        directives = list(takewhile(lambda line: line.startswith("#"), lines))
        self.directive_names = next(filter(None, map(_parse_fields_directive, directives)), None)
        if self.directive_names:
            self.names = self.directive_names
            self.comment_count, self.data_start, self.width = len(directives), 0, len(self.names)
            has_tabs = any("\t" in line for line in lines[: len(directives) + 1])
            self.separator = parse_separator(self.options.separator or ("\t" if has_tabs else " "))
        else:
            self._detect_layout(lines, known_names)
        if any("\0" in name or has_invalid_bytes(name) for name in self.names):
            raise OddbitsError(f"the header of {self.name} {INVALID_BYTES_MESSAGE}")

    def _detect_layout(self, lines: list[str], known_names: Sequence[str]) -> None:
        self.comment_count = count_comments(lines)
        lines = lines[self.comment_count :]
        if self.options.separator:
            self.separator = parse_separator(self.options.separator)
        else:
            self.separator = detect_separator(lines, known_names, self.name)
        self.apply_layout(layout := read_layout(lines, self.separator, known_names, self.name))
        self.data_start, self.head_width = layout.data_start, layout.block.width
        preamble, body = layout.block.rows[: self.data_start], layout.block.rows[self.data_start :]
        self.preamble_rows = set(map(tuple, preamble[-MAX_REPEATED_ROW_COUNT:]))
        # All rows may end in a separator that the header lacks.
        self.width = max(self.head_width if body else 0, len(self.names))
        short_rows = (row for row in body if len(row) < len(self.names))
        lengths = Counter(len(row) for row in short_rows if not layout.block.compare_types(row)[1])
        self.min_width = min(
            [len(self.names), *(n for n in lengths if lengths[n] > max(2, len(body) / 20))]
        )

    @property
    def column_count(self) -> int:
        """The number of named columns in the file itself."""
        return len(self.names) - len(self.hive_columns)

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        for _, block in self._read_blocks():
            if isinstance(block, list):
                yield self._build_chunk(block, indices)
            else:
                yield CellChunk(build_frame([block.to_series(index) for index in indices]))

    def _read_blocks(self) -> Iterator[tuple[str, pl.DataFrame | list[Record]]]:
        """Yield each block of text with its rows."""
        with self.open_stream(self.span) as stream:
            lines = iter(lambda: self.read_line(stream), "")
            pending = self._read_preamble(lines)[1] if self.is_first_partition else ""
            while text := pending + self.read_block(stream):
                text, pending = self._complete_record(text, stream, 1000), ""
                if not (text := self._remove_footer(text, stream)):
                    break
                if (frame := self._parse_with_polars(text)) is not None:
                    yield text, frame
                    continue
                records, pending = self._parse_records(text, lines)
                if records:
                    yield text, records

    def _complete_record(self, text: str, stream: TextIO, max_line_count: int) -> str:
        """Append lines to `text` while it ends inside quotes or in an escaped line break."""
        parts, length = [text], len(text)
        is_quoted = '"' in text and text.count('"') % 2
        while (is_quoted or parts[-1].endswith(("\\\n", "\\\r\n"))) and parts[-1]:
            if len(parts) > max_line_count or length > MAX_LINE_LENGTH:
                break
            parts.append(line := self.read_line(stream))
            is_quoted, length = is_quoted ^ (line.count('"') % 2), length + len(line)
        return "".join(parts)

    def _remove_footer(self, text: str, stream: TextIO) -> str:
        """Return `text` without the footer of the file. A possible footer causes more reading."""
        if self.span and self.span[1] < self.path.stat().st_size:
            return text
        while (start := self.find_footer(text)) < len(text) < 2 * MAX_LINE_LENGTH:
            if not (more := self.read_block(stream)):
                self.warn_of_footer(parse_head(text[start:].splitlines(), self.separator))
                return text[:start]
            text += more
        return text

    def find_footer(self, text: str) -> int:
        """Return the offset of the last rows of `text` that are a footer if the file ends there."""
        if not self.layout:
            return len(text)
        offsets = [len(text)]

        def read_backward() -> Iterator[list[str]]:
            lines: list[str] = []
            quote_count = 0
            for line in reversed(
                list(io.StringIO(text[-MAX_FOOTER_LENGTH:], newline=""))[
                    len(text) > MAX_FOOTER_LENGTH :
                ]
            ):
                lines.append(line)
                if not (quote_count := quote_count + line.count('"')) % 2:
                    offsets.append(offsets[-1] - sum(map(len, lines)))
                    record = next(RecordReader(reversed(lines), self.separator))
                    yield record.cells if record.is_blank or any(record.cells) else ["NA"]
                    lines = []

        return offsets[self.layout.count_footer_rows(read_backward())]

    def _read_preamble(self, lines: Iterator[str]) -> tuple[str, str]:
        """Return the text above the first data row, and any later text that was read with it."""
        text, row_count = "".join(islice(lines, self.comment_count)), 0
        reader = RecordReader(lines, self.separator, self.head_width if self.data_start else 0)
        while row_count < self.data_start:
            record = next(reader)
            text, row_count = text + record.text, row_count + (not record.is_blank)
        return text, "".join(reader.lookahead)

    def _parse_records(self, text: str, later_lines: Iterator[str]) -> tuple[list[Record], str]:
        """Return the rows that start in `text`, and any later text that was read with them."""
        lines = chain(io.StringIO(text, newline=""), later_lines)
        reader, records, length = RecordReader(lines, self.separator, self.width), [], 0
        while length < len(text):
            record = next(reader)
            length += len(record.text)
            if self.directive_names and record.text.startswith("#"):
                if _parse_fields_directive(record.text) not in (None, self.directive_names):
                    raise OddbitsError(f"{self.name} changes its columns in a later #fields line")
            elif not record.is_blank and tuple(record.cells) not in self.preamble_rows:
                records.append(record)
        return records, "".join(reader.lookahead)

    def _parse_with_polars(self, text: str) -> pl.DataFrame | None:
        """Parse a block with Polars, or return None if it needs `RecordReader`."""
        if self.directive_names and (text.startswith("#") or "\n#" in text):
            return None
        frame = parse_regular_block(text, self.separator, self.width, self.min_width)
        return None if frame is None or self._has_irregular_rows(frame) else frame

    def _has_irregular_rows(self, frame: pl.DataFrame) -> bool:
        """Return whether any row is blank, repeats the preamble, or has unnamed cells."""
        first_cells = frame.to_series(0).str.strip_chars().fill_null("")
        suspects = {"", *(row[0].strip() for row in self.preamble_rows)}
        if (is_suspect := first_cells.is_in(list(suspects))).any():
            rows = frame.filter(is_suspect).select(pl.all().str.strip_chars().fill_null(""))
            for row in [(), *(row for row in self.preamble_rows if len(row) <= self.width)]:
                cells = zip_longest(rows.columns, map(str.strip, row), fillvalue="")
                if rows.select(pl.all_horizontal(pl.col(n) == c for n, c in cells).any()).item():
                    return True
        null_counts = [column.null_count() for column in frame]
        if self.separator == " " and any(null_counts[: self.column_count]):
            return True
        return any(count < len(frame) for count in null_counts[self.column_count :])

    def _build_chunk(self, records: list[Record], indices: Sequence[int]) -> CellChunk:
        width, errors, rows = self.column_count, {}, [record.cells for record in records]
        for index, (text, cells, _) in enumerate(records):
            if not text.isascii() and has_invalid_bytes(text):
                errors[index] = f"the row {INVALID_BYTES_MESSAGE}"
                cells[:] = (cell.encode(errors="backslashreplace").decode() for cell in cells)
            is_long = len(cells) > width and "".join(cells[width:]).strip()
            if is_long or (len(cells) < width and not self._omits_empty_cells(cells, text)):
                count = f"{len(cells):,} cell{'s' * (len(cells) > 1)}"
                errors.setdefault(index, f"the row has {count}, not {width:,}")
            cells += [""] * (width - len(cells))
        columns = [pl.Series([row[i] or None for row in rows], dtype=pl.String) for i in indices]
        return CellChunk(build_frame(columns), errors)

    def _omits_empty_cells(self, cells: list[str], text: str) -> bool:
        """Return whether a short row only lacks empty last cells, and is not shifted or cut off."""
        if not self.layout or len(cells) >= self.min_width:
            return self.layout is not None
        lacks_one = 2 <= len(cells) == self.column_count - 1 and text.endswith(("\n", "\r"))
        return lacks_one and self.separator != " " and not self.layout.block.compare_types(cells)[1]

    def are_spans_independent(self, spans: Sequence[Span]) -> bool:
        with self.path.open("rb") as file:
            return all(
                stop - start < 2 * MAX_LINE_LENGTH
                and has_one_record_per_line(
                    file.read(stop - start).removeprefix(codecs.BOM_UTF8), self.separator
                )
                for start, stop in spans
            )

    def validate_target(self, target: Path) -> None:
        super().validate_target(target)
        target_format = FORMATS.get(get_suffix(target))
        if target_format and target_format != FORMATS.get(get_suffix(self.path)):
            separators = _FORMAT_SEPARATORS.get(target_format, "")
            if not separators or (self.width > 1 and self.separator not in separators):
                raise create_format_error(target, self.path, get_suffix(self.path) or ".txt")

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        if len({file.separator for file in files}) > 1:
            raise OddbitsError("files with different separators cannot be written as one file")
        with files[0].open_stream() as lines:
            preamble = files[0]._read_preamble(lines)[0]
        rows = chain.from_iterable(file._read_raw_rows(file is not files[-1]) for file in files)
        kept_rows = select_records(rows, keep, files[0].name)
        write_text(stream, chain([preamble], kept_rows), files[0].encoding)

    def _read_raw_rows(self, ends_with_newline: bool) -> Iterator[str]:
        for text, block in self._read_blocks():
            rows = list(io.StringIO(text, newline=""))
            if isinstance(block, list) or len(rows) != len(block):
                records = (
                    block if isinstance(block, list) else self._parse_records(text, iter(()))[0]
                )
                rows = [record.text for record in records]
            if ends_with_newline and rows and rows[-1][-1] not in "\r\n":
                rows[-1] += "\n"
            yield from rows


def _parse_fields_directive(line: str) -> list[str] | None:
    match = _FIELDS_DIRECTIVE.match(line)
    return match[1].strip().split("\t" if "\t" in match[1] else None) if match else None
