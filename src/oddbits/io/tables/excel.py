"""Workbooks: XLSX, XLSM, XLSB, XLS and ODS."""

__lazy_modules__ = ["polars", "python_calamine", "xlsxwriter", "zipfile"]

import fnmatch
import re
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from io import BytesIO
from itertools import batched, chain, islice
from typing import Any, BinaryIO, Self

import polars as pl
import python_calamine as calamine
import xlsxwriter

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.subset import select_records
from oddbits.io.tables.block import Block, Row
from oddbits.io.tables.file import TableFile
from oddbits.io.tables.layout import (
    HEAD_ROW_COUNT,
    MAX_FOOTER_ROW_COUNT,
    Layout,
    count_known_names,
    detect_layout,
)
from oddbits.io.tables.names import format_list, match_columns, truncate_text
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import CellChunk, build_frame, build_series, normalize_series

MAX_UNCOMPRESSED_SIZE = 1 << 30
MAX_CELL_COUNT = 50_000_000
MAX_SHEET_ROW_COUNT = 1_048_576
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_NUMBER_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class Workbook(TableFile):
    """One sheet of a workbook, which is held in memory. Error cells are missing values."""

    layout: Layout

    def read_header(self, known_names: Sequence[str]) -> None:
        try:
            self._validate_size()
            with calamine.CalamineWorkbook.from_path(self.path) as book:
                sheets = [
                    book.get_sheet_by_name(name, load_merged_cells=False)
                    for name in self._list_sheets(book)
                ]
        except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise OddbitsError(f"{self.name} is not a whole workbook: {cause}") from None
        self.sheet = self._select_sheet(sheets, known_names)
        self.apply_layout(detect_layout(Block.find(_read_head(self.sheet)), known_names))

    def _validate_size(self) -> None:
        """calamine allocates every cell in the range of a sheet, and aborts if that fails."""
        if not zipfile.is_zipfile(self.path):
            return
        with zipfile.ZipFile(self.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_SIZE:
                raise OddbitsError(f"{self.name} decompresses to over 1 GB; save it as CSV")
            for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
                with archive.open(member) as stream:
                    cell = _LAST_CELL.search(stream.read(4096))
                if cell and _parse_column_letters(cell[1]) * int(cell[2]) > MAX_CELL_COUNT:
                    raise OddbitsError(
                        f"a sheet of {self.name} reaches to {(cell[1] + cell[2]).decode()}, "
                        f"which is over {MAX_CELL_COUNT:,} cells; save the table as CSV"
                    )

    def _list_sheets(self, book: calamine.CalamineWorkbook) -> list[str]:
        """Return the sheet that the `sheet` option gives by name or number, or all visible ones."""
        visible = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        if self.options.sheet is None:
            return visible
        option = str(self.options.sheet)
        if indices := match_columns([option], book.sheet_names)[0]:
            return [book.sheet_names[index] for index in indices]
        if option.isdecimal() and 0 < int(option) <= len(visible):
            return [visible[int(option) - 1]]
        raise OddbitsError(f"{self.name} has no sheet {option}; it has {format_list(visible)}")

    def _select_sheet(self, sheets: list[Any], known_names: Sequence[str]) -> Any:
        """Return the only sheet with the known names, or else the only large one."""
        heads = {sheet.name: _read_head(sheet) for sheet in sheets}
        if not (sheets := [sheet for sheet in sheets if heads[sheet.name]]):
            raise OddbitsError(f"{self.name} is empty")
        scores = [max(count_known_names(heads[sheet.name], known_names)) for sheet in sheets]
        if len(sheets) > 1 and not any(scores):
            sizes = [sheet.width * sum(1 for _ in _read_rows(sheet)) for sheet in sheets]
            scores = [size > max(sizes) / 4 for size in sizes]
        best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            names = format_list([sheet.name for sheet in best])
            raise OddbitsError(f"{self.name} has tables in the sheets {names}; choose with --sheet")
        if len(sheets) > 1:
            name = truncate_text(best[0].name)
            self.warnings.append(f"reading only the sheet {name} of {self.name}")
        return best[0]

    def _read_data_rows(self) -> Iterator[list[Any]]:
        rows = _read_rows(self.sheet, keep_gaps=True)
        preamble = list(islice(filter(None, rows), self.layout.data_start))
        last_rows: deque[list[Any]] = deque()
        for row in rows:
            if row not in preamble:
                last_rows.append(row)
            if len(last_rows) > MAX_FOOTER_ROW_COUNT and (row := last_rows.popleft()):
                yield row
        texts = [list(map(format_cell, row)) for row in last_rows]
        stop = len(texts) - self.layout.count_footer_rows(reversed(texts))
        self.warn_of_footer(list(filter(None, texts[stop:])))
        yield from filter(None, islice(last_rows, stop))

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        for rows in batched(self._read_data_rows(), self.get_chunk_row_count(), strict=False):
            yield CellChunk(build_frame([_to_series([row[i] for row in rows]) for i in indices]))

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        """Write values with their types. Styles, formulas and other sheets are not copied."""
        header = [files[0].names] * files[0].has_header
        if (row_count := len(header) + int(keep.sum())) > MAX_SHEET_ROW_COUNT:
            raise OddbitsError(
                f"cannot write {row_count:,} rows to one sheet, which takes "
                f"{MAX_SHEET_ROW_COUNT:,}; filter the workbooks separately"
            )
        rows = (
            [*row[: len(file.layout.names)], *file.hive_columns.values()]
            if file.hive_columns
            else row
            for file in files
            for row in file._read_data_rows()
        )
        buffer = BytesIO()  # After a failed write, XlsxWriter leaves its archive open.
        with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
            sheet = book.add_worksheet(re.sub(r"[\[\]:*?/\\']", "_", files[0].sheet.name)[:31])
            styles = {key: book.add_format({"num_format": f}) for key, f in _NUMBER_FORMATS.items()}
            kept_rows = select_records(rows, keep, files[0].name)
            for row_index, row in enumerate(chain(header, kept_rows)):
                for column_index, cell in enumerate(row):
                    write = sheet.write_string if isinstance(cell, str) else sheet.write
                    value = _ExactFloat(cell) if isinstance(cell, float) else cell
                    write(row_index, column_index, value, styles.get(type(cell)))
        stream.write(buffer.getbuffer())


class _ExactFloat(float):
    """XlsxWriter formats numbers with 16 digits, and some floats need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))


def _read_rows(sheet: Any, keep_gaps: bool = False) -> Iterator[list[Any]]:
    """Yield rows with None for empty cells. With `keep_gaps`, blank rows become one empty list."""
    is_gap = False
    for row in sheet.iter_rows(empty_as_none=True):
        for cell in row:
            if cell is not None and (not isinstance(cell, str) or cell.strip()):
                yield from ([], row) if is_gap else (row,)
                is_gap = False
                break
        else:
            is_gap = keep_gaps


def _read_head(sheet: Any) -> list[Row]:
    return [list(map(format_cell, row)) for row in islice(_read_rows(sheet), HEAD_ROW_COUNT)]


def _to_series(cells: list[Any]) -> pl.Series:
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {float}:
        return pl.Series(cells, dtype=pl.Float64)
    if cell_types == {date, datetime}:  # calamine gives a date for a time stamp at midnight.
        return pl.Series([datetime.combine(c, time()) if type(c) is date else c for c in cells])
    if len(cell_types) == 1 and cell_types <= {bool, *_NUMBER_FORMATS}:
        return normalize_series(pl.Series(cells))
    return build_series(cells)
