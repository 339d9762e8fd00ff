"""The right sheet and every column are read from workbooks, Parquet and JSON."""

import json
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from python_calamine import CalamineWorkbook
from xlsxwriter import Workbook

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.tables import (
    excel,
    open_tables,
    partition_tables,
    textfile,
    write_table_subset,
)
from oddbits.io.tables.names import resolve_column


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(sheets, hidden=()):
        with Workbook(path := tmp_path / "book.xlsx") as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
                sheet.hide() if name in hidden else sheet.activate()
        return path

    return write_workbook


def create_sheet(*names):
    return [names, *([n, n % 3] for n in range(20))]


def join_records(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_repeated_name_is_ambiguous():
    names = ["weight", "height", "weight", "label"]
    assert resolve_column("label", names, "t.csv") == 3
    with pytest.raises(OddbitsError, match="more than one column named weight"):
        resolve_column("weight", names, "t.csv")


def test_a_hidden_sheet_is_read_only_by_name(write_workbook, read_rows):
    path = write_workbook({"old": create_sheet("k", "v"), "new": create_sheet("x", "y")}, ["old"])
    assert read_rows(path)[0] == read_rows(path, ["k", "v"])[0] == ["x", "y"]
    assert read_rows(path, sheet="old")[0] == ["k", "v"]


def test_several_tables_need_the_sheet_option(write_workbook, read_rows):
    sheets = {"Jan": create_sheet("x", "y"), "Feb": create_sheet("y", "x")}
    path = write_workbook(sheets | {"keys": create_sheet("k", "v")})
    for known_names in ((), ("x", "y")):
        with pytest.raises(OddbitsError, match=r"sheets Jan, Feb.*--sheet"):
            read_rows(path, known_names)
    assert read_rows(path, ["k", "v"])[0] == ["k", "v"]
    assert read_rows(path, sheet="feb")[0] == read_rows(path, sheet="2")[0] == ["y", "x"]
    with pytest.raises(OddbitsError, match="no sheet Mar; it has Jan, Feb, keys"):
        read_rows(path, sheet="Mar")


@pytest.mark.parametrize("code", ["#N/A", "#SPILL!", "#CALC!", "#BUSY!"])
def test_error_cells_are_missing(code, write_workbook, read_rows, tmp_path):
    source = write_workbook({"data": [["a", "b"], [1, 2], [3, 99]]})
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"><v>99<", f' t="e"><v>{code}<'.encode()))
    assert read_rows(tmp_path / "new.xlsx") == [["a", "b"], ["1", "2"], ["3", ""]]


def test_workbook_cells_keep_their_types(tmp_path):
    moments = [datetime(2024, 1, 31), datetime(2024, 1, 31, 8)]
    frame = pl.DataFrame({"a": [1.5, 2], "b": [True, False], "c": moments, "d": ["01", "x"]})
    frame.write_excel(tmp_path / "t.xlsx")
    (chunk,) = next(open_tables(tmp_path / "t.xlsx", ReadOptions())).read_chunks(range(4))
    assert chunk.cells.rows() == frame.rows()


def test_a_workbook_subset_keeps_values_and_types(tmp_path):
    cells = [excel._ExactFloat(0.1 + 0.2), "007", "{=A1}", True, date(2024, 1, 31)]
    cells += [datetime(2024, 1, 31, 8), time(8, 30), timedelta(hours=30)]
    with Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "mixed"])
        for index, cell in enumerate(cells, 1):
            style = book.add_format({"num_format": excel._NUMBER_FORMATS.get(type(cell), "")})
            sheet.write(index, 0, index)
            (sheet.write_string if isinstance(cell, str) else sheet.write)(index, 1, cell, style)
    write_table_subset(tmp_path / "t.xlsx", ReadOptions(), [], np.ones(8), tmp_path / "kept.xlsx")
    with CalamineWorkbook.from_path(tmp_path / "kept.xlsx") as book:
        rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [cell for _, cell in rows[1:]] == cells


def test_a_subset_past_the_row_limit_of_a_sheet_raises(write_workbook, monkeypatch, tmp_path):
    monkeypatch.setattr(excel, "MAX_SHEET_ROW_COUNT", 40)
    paths = [write_workbook({"data": create_sheet("x", "y")})] * 2
    with pytest.raises(OddbitsError, match="cannot write 41 rows"):
        write_table_subset(paths, ReadOptions(), [], np.ones(40), tmp_path / "kept.xlsx")
    assert not (tmp_path / "kept.xlsx").exists()


def test_hive_partition_values_are_columns(tmp_path, read_rows):
    frame = pl.DataFrame({"x": [1, 2, 3], "city": ["A/B c", "Oslo", None]})
    frame.write_parquet(root := tmp_path / "run=7" / "data", partition_by="city", mkdir=True)
    for path in root.rglob("*.parquet"):  # Spark and pandas do not store the column.
        pl.read_parquet(path, hive_partitioning=False).select("x").write_parquet(path)
    expected = [["x", "city"], ["1", "A/B c"], ["2", "Oslo"], ["3", ""]]
    assert read_rows(root) == read_rows(f"{root}/*/*.parquet") == expected
    assert read_rows(root / "city=Oslo", ["x", "city"]) == expected[:1] + expected[2:3]
    partitions = partition_tables(root, ReadOptions(), [])
    assert [read_rows(partition)[1] for partition in partitions] == expected[1:]
    write_table_subset(root, ReadOptions(), [], np.ones(3), tmp_path / "kept.parquet")
    assert pl.read_parquet(tmp_path / "kept.parquet").equals(frame)


def test_hive_partitions_of_text_files(write_file, read_rows, tmp_path):
    write_file('{"add": 1}\n', "data/_delta_log/0.json")
    root = write_file("x\n1\n", "data/city=Oslo/part.csv").parents[1]
    assert read_rows(root) == [["x", "city"], ["1", "Oslo"]]
    with pytest.raises(OddbitsError, match="city exists only in directory names"):
        write_table_subset(root, ReadOptions(), [], np.ones(1), tmp_path / "kept.csv")


@pytest.mark.parametrize("offset", ["+05:30", "-03:30"])
def test_pandas_types_in_parquet(offset, tmp_path, read_rows):
    pytest.importorskip("pyarrow")
    moment = f"2024-01-31T08:00:00{offset}"
    columns = {
        "t": pd.to_datetime([moment, None]),
        "m": pd.PeriodIndex(["2020-03", None], freq="M"),
    }
    frame = pd.DataFrame(columns, index=["b", "a"])
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert read_rows(path) == [["t", "m"], [moment, "2020-03"], ["", ""]]
    write_table_subset(path, ReadOptions(), [], np.ones(2), tmp_path / "kept.parquet")
    assert read_rows(tmp_path / "kept.parquet") == read_rows(path)


def test_late_json_keys_are_columns(write_file, read_rows, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_LENGTH", 50)
    monkeypatch.setattr(textfile, "PARTITION_SIZE", 200)
    path = write_file(join_records([{"a": 1}] * 99 + [{"a": 2, "b": {"c": 3}}]), "data/1.jsonl")
    for known_names in ((), ("a", "b.c")):
        rows = read_rows(path, known_names)
        assert (rows[0], rows[-1]) == (["a", "b.c"], ["2", "3"])
    partitions = partition_tables(path, ReadOptions(), ["a", "b.c"])
    assert len(partitions) > 2
    assert [row for p in partitions for row in read_rows(p, ["a", "b.c"])[1:]] == rows[1:]
    write_file(join_records([{"d": 4}]), "data/2.jsonl")
    assert next(open_tables(path.parent, ReadOptions())).names == ["a", "b.c", "d"]


def test_a_json_object_with_unbounded_keys_must_be_ignored(write_file, fit_table, encode):
    records = [{"x": n % 7 * 1.5, "tags": {f"u{n}": 1}} for n in range(25_000)]
    path = write_file(join_records(records), "t.jsonl")
    with pytest.raises(OddbitsError, match=r"different keys.*--ignore tags"):
        fit_table(path)
    assert encode(fit_table(path, ignore=["tags"]), path).shape == (25_000, 1)


@pytest.mark.parametrize("text", ['[{"a": 1} {"a": 2}]', '[{"a": 1}][{"a": 2}]', '[{"a": 1}] x'])
def test_an_invalid_json_array_raises(text, write_file, read_rows):
    with pytest.raises(OddbitsError, match="not valid JSON"):
        read_rows(write_file(text, "t.json"))


def test_a_sheet_may_end_in_totals(write_workbook, read_rows):
    path = write_workbook({"data": [*create_sheet("x", "y"), ["Total", 19]]})
    assert read_rows(path)[-1] == ["19", "1"]


def test_json_comments_are_not_rows(write_file, read_rows):
    assert read_rows(write_file('// exported\n{"a": 1}\n# end\n', "t.jsonl")) == [["a"], ["1"]]
