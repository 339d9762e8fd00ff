"""Corrupt table files, limits, partitions and subsets."""

import gzip
import io
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from python_calamine import CalamineWorkbook
from xlsxwriter import Workbook

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.tables import source, textfile
from oddbits.io.tables.column import read_text_column, write_column_subset

TEXT = "a,b\n" + "".join(f"{n % 17},{n % 5}\n" for n in range(400))


@pytest.fixture
def numeric_kind(write_file, fit_table):
    return fit_table(write_file(TEXT, "training.csv"))


@pytest.fixture
def frame(orders):
    return pl.DataFrame({name: orders[name].tolist() for name in orders}).fill_nan(None)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_LENGTH", 700)
    monkeypatch.setattr(textfile, "PARTITION_SIZE", 2000)
    monkeypatch.setattr(source, "CHUNK_CELL_COUNT", 1)


def test_a_late_invalid_cell_affects_only_its_row(numeric_kind, write_file, encode):
    batch = encode(
        numeric_kind, write_file("a,b\n" + "1,2\n" * 600_000 + "2.5,n/a\nabc,-inf\n3,4\n")
    )
    assert (batch[:-3] == [1, 2]).all()
    assert_array_equal(batch[-3:], [[2.5, np.nan], [np.inf, np.inf], [3, 4]])


def test_ragged_rows_and_stray_quotes_affect_only_their_rows(numeric_kind, write_file):
    (chunk,) = numeric_kind.read(
        write_file('a,b\n1,2\n3\n4,5,6\n"7\n9\n2",3\n4,"5"\n'), ReadOptions()
    )
    assert chunk.errors == {1: "the row has 1 cell, not 2", 2: "the row has 3 cells, not 2"}
    (chunk,) = numeric_kind.read(write_file('a,b\n1,2\n"7,8\n9,1\n"2",3\n5",4\n'), ReadOptions())
    assert_array_equal(chunk.batch, [[1, 2], [np.inf, 8], [9, 1], [2, 3], [np.inf, 4]])


def test_a_bad_json_line_gets_an_error_row(numeric_kind, write_file):
    text = '{"a": 1, "b": 2}\n{"a": \n' + "[" * 5000 + '\n{"a": 1e999, "b": [3]}\n'
    (chunk,) = numeric_kind.read(write_file(text, "t.jsonl"), ReadOptions())
    assert list(chunk.errors) == [1, 2]
    assert_array_equal(chunk.batch, [[1, 2], [np.inf, np.inf]])


@pytest.mark.parametrize("count", [1, 20])
def test_json_values_outside_the_polars_types(count, numeric_kind, write_file, encode):
    text = f'{{"a": {10**400}, "b": "\\ud83d"}}\n' * count
    assert np.isinf(encode(numeric_kind, write_file(text, "t.jsonl"))).all()


def test_fitting_counts_the_unreadable_rows(write_file, fit_table, warnings):
    fit_table(write_file(TEXT + "1,2,3\n4\n"))
    assert warnings == [
        "Left out 2 of 402 samples as unreadable; first 400: the row has 3 cells, not 2"
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"\n \n", "is empty"),
        ("t.csv.gz", gzip.compress(TEXT.encode())[:-20], "cut short"),
        ("t.csv.gz", TEXT.encode(), "cannot read"),
        ("t.csv", b"a," * 30_000 + b"b\n", "takes 1 to 20,000"),
        ("t.csv", b"a,b\n" + b"1" * (1 << 25), "a line of over"),
        ("t.parquet", b"PAR1 and no more", "not a whole Parquet"),
        ("t.xlsx", b"PK", "not a whole workbook"),
        ("t.json", b'[{"a": 1, "b": 2}', "not valid JSON"),
        ("t.jsonl", b"", "no JSON objects"),
        ("t.npy", pickle.dumps([[1, 2]]), "cannot read"),
        ("t.npz", b"PK", "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corrupt_file_raises(name, content, message, numeric_kind, write_file, encode):
    with pytest.raises(OddbitsError, match=message):
        encode(numeric_kind, write_file(content, name))


def test_a_sheet_with_too_many_cells_raises(numeric_kind, write_file, encode):
    with Workbook(path := write_file("", "t.xlsx")) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "x")
    with pytest.raises(OddbitsError, match="reaches to XFD1048576"):
        encode(numeric_kind, path)


def test_matching_by_position_warns(numeric_kind, write_file, encode, warnings):
    assert_array_equal(encode(numeric_kind, write_file("1,2\n")), [[1, 2]])
    assert "has no header" in warnings[0]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "npy"])
def test_partitions_give_the_same_batch_as_the_file(
    suffix, frame, fit_table, encode, tmp_path, small_blocks
):
    path, frame = tmp_path / f"t.{suffix}", pl.concat([frame] * (1 if "s" in suffix else 13))
    writers = {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}
    writers.get(suffix, lambda to: np.save(to, frame[:, 4:7].to_numpy()))(path)
    kind = fit_table(path)
    partitions = pickle.loads(pickle.dumps(kind.partition(path, ReadOptions())))
    assert len(partitions) > 1
    assert_array_equal(
        np.concatenate([encode(kind, partition) for partition in partitions]), encode(kind, path)
    )


def test_a_file_is_not_split_inside_a_record(numeric_kind, write_file, encode, small_blocks):
    multiline = write_file("a,b,c\n" + '1,2,"x\n3,4,y"\n' * 900)
    assert_array_equal(encode(numeric_kind, multiline), [[1, 2]] * 900)
    compressed = write_file(gzip.compress(TEXT.encode() * 9, 0), "t.csv.gz")
    for path in (multiline, compressed, write_file((TEXT * 9).encode("utf-16"), "wide.csv")):
        assert len(numeric_kind.partition(path, ReadOptions())) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_copied_rows_are_unchanged(encoding, numeric_kind, write_file, tmp_path):
    preamble = "Données\r\na;b;c\r\n"
    rows = ['1; 2,50;"é\r\nà"\r\n', "3;4;x\r\n", "5\r\n", '6;7;"y"']
    path = write_file((preamble + "\r\n".join(rows)).encode(encoding))
    for name in ("kept.csv", "kept.csv.gz"):
        numeric_kind.write_subset(
            path, ReadOptions(), np.array([True, False, True, True]), [tmp_path / name]
        )
    expected = (preamble + rows[0] + rows[2] + rows[3]).encode(encoding)
    assert (tmp_path / "kept.csv").read_bytes() == expected
    assert gzip.decompress((tmp_path / "kept.csv.gz").read_bytes()) == expected


def read_excel(path):
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    names, *rows = sheet.to_python(empty_as_none=True)
    return pl.DataFrame([list(map(repr, row)) for row in rows], names, orient="row")


FORMATS = {
    "csv": (pl.DataFrame.write_csv, lambda path: pl.read_csv(path, infer_schema=False)),
    "jsonl": (pl.DataFrame.write_ndjson, pl.read_ndjson),
    "json": (pl.DataFrame.write_json, pl.read_json),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet),
    "xlsx": (lambda rows, path: rows.write_excel(path, position="B3"), read_excel),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_files_are_copied_in_their_own_format(suffix, frame, orders_kind, tmp_path, small_blocks):
    (save, load), paths = FORMATS[suffix], [tmp_path / f"part{n}.{suffix}" for n in "12"]
    save(frame[:100], paths[0])
    save(frame[100:], paths[1])
    keep, target = np.arange(len(frame)) % 3 == 1, tmp_path / f"kept.{suffix}"
    orders_kind.write_subset(str(tmp_path / "part*"), ReadOptions(), keep, [target])
    assert load(target).rows() == pl.concat(map(load, paths)).filter(keep).rows()


def test_an_archive_is_copied_with_its_labels(numeric_kind, tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(3)[:, :2], y=[7, 8, 9], note=[1])
    numeric_kind.write_subset(
        tmp_path / "a.npz", ReadOptions(), np.array([True, False, True]), [tmp_path / "b.npz"]
    )
    with np.load(tmp_path / "b.npz") as kept:
        assert [kept[name].tolist() for name in kept] == [[[1, 0], [0, 0]], [7, 9], [1]]


def test_one_column_as_text(write_file, frame, tmp_path):
    path, options = (
        write_file('id,Message\n1,"hello, you"\n2\n3,\n4,NA\n'),
        ReadOptions(column="message"),
    )
    assert list(read_text_column(path, options)) == [["hello, you", None, "", "NA"]]
    assert list(read_text_column(frame[:2], ReadOptions(column="order_id"))) == [["1000", "1001"]]
    write_column_subset(path, options, np.array([True, False, False, True]), tmp_path / "kept.csv")
    assert (tmp_path / "kept.csv").read_text() == 'id,Message\n1,"hello, you"\n4,NA\n'
    with pytest.raises(OddbitsError, match="only from a file"):
        write_column_subset(io.StringIO(), options, np.ones(1, bool), tmp_path / "kept.csv")
