"""A table gives the same batch in every format and dialect."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_array_equal
from xlsxwriter import Workbook
from xopen import xopen

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions

Table = samples.require_kind("table")


def to_csv(rows, **options):
    return rows.to_csv(index=False, **options)


def to_polars(rows):
    return pl.DataFrame({name: rows[name].tolist() for name in rows}).fill_nan(None)


def serialize_with(write_to):
    write_to(buffer := io.BytesIO())
    return buffer.getvalue()


def format_thousands(rows, marks):
    format_number = lambda number: f"{number:,}".translate(str.maketrans(",.", marks))  # noqa: E731
    return rows.assign(
        price_usd=rows.price_usd.map(format_number), change=rows.change.map(format_number)
    )


CSV_VARIANTS = {
    "plain": to_csv,
    "semicolons": lambda rows: to_csv(rows, sep=";"),
    "tabs": lambda rows: to_csv(rows, sep="\t"),
    "pipes": lambda rows: to_csv(rows, sep="|"),
    "decimal comma": lambda rows: to_csv(rows, sep=";", decimal=","),
    "quoted decimal comma": lambda rows: to_csv(rows, decimal=","),
    "thousands commas": lambda rows: to_csv(format_thousands(rows, ",.")),
    "thousands points": lambda rows: to_csv(format_thousands(rows, ".,"), sep=";", decimal=","),
    "thousands spaces": lambda rows: to_csv(
        format_thousands(rows, "\u00a0,"), sep=";", decimal=","
    ),
    "currency": lambda rows: to_csv(rows.assign(price_usd="$" + rows.price_usd.astype(str))),
    "all quoted": lambda rows: to_csv(rows, quoting=1),
    "CRLF": lambda rows: to_csv(rows, lineterminator="\r\n"),
    "CR": lambda rows: to_csv(rows, lineterminator="\r"),
    "UTF-8 BOM": lambda rows: to_csv(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: to_csv(rows, sep="\t").encode("utf-16"),
    "Windows": lambda rows: to_csv(rows).encode("cp1252"),
    "title": lambda rows: "Orders, by day\n\n" + to_csv(rows),
    "padded title": lambda rows: "Orders,,,,,,,\n,,,,,,,\n" + to_csv(rows),
    "separator hint": lambda rows: "sep=;\n" + to_csv(rows, sep=";"),
    "group names": lambda rows: "When,,Where,,What,,,\n" + to_csv(rows),
    "units": lambda rows: to_csv(rows).replace("paid\n", "paid\n,,,,$,kg,,\n"),
    "blank rows": lambda rows: to_csv(rows).replace("True\n", "True\n\n  \n,,,,,,,\n"),
    "repeated header": lambda rows: to_csv(rows[:9]) + to_csv(rows[9:]),
    "trailing separator": lambda rows: to_csv(rows).replace("\n", ",\n"),
    "trailing in rows": lambda rows: (
        to_csv(rows[:0]) + to_csv(rows, header=False).replace("\n", ",\n")
    ),
    "stray spaces": lambda rows: to_csv(rows, sep=";").replace(";", " ; "),
    "space before quote": lambda rows: to_csv(rows, sep=";", quoting=1).replace(";", "; "),
    "no header": lambda rows: to_csv(rows, header=False),
    "upper case": lambda rows: to_csv(rows).upper(),
    "names as words": lambda rows: to_csv(rows).replace("price_usd", "Price (USD)"),
    "missing as NA": lambda rows: to_csv(rows, na_rep="NA"),
    "day first": lambda rows: to_csv(rows, date_format="%d/%m/%Y %H:%M:%S"),
    "month first": lambda rows: to_csv(rows, date_format="%m/%d/%y %I:%M:%S %p"),
    "dotted dates": lambda rows: to_csv(rows, date_format="%d.%m.%Y %H:%M"),
    "month names": lambda rows: to_csv(rows, date_format="%b %d, %Y %H:%M"),
    "offset": lambda rows: to_csv(rows.assign(placed=rows.placed.dt.tz_localize("+05:30"))),
}
FILE_VARIANTS = {name: ("t.csv", variant) for name, variant in CSV_VARIANTS.items()} | {
    "gzip": ("t.csv.gz", lambda rows: gzip.compress(to_csv(rows).encode())),
    "no suffix": ("t", to_csv),
    "Parquet": ("t.parquet", lambda rows: serialize_with(to_polars(rows).write_parquet)),
    "Excel": ("t.xlsx", lambda rows: serialize_with(to_polars(rows).write_excel)),
    "offset Excel": (
        "t.xlsx",
        lambda rows: serialize_with(lambda to: to_polars(rows).write_excel(to, position="C4")),
    ),
    "JSON Lines": ("t.jsonl", lambda rows: to_polars(rows).write_ndjson()),
    "JSON array": ("t.json", lambda rows: to_polars(rows).write_json()),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_a_file_gives_the_same_batch_as_the_frame(variant, orders, orders_kind, write_file, encode):
    name, serialize = FILE_VARIANTS[variant]
    path, expected = write_file(serialize(orders[:300]), name), encode(orders_kind, orders[:300])
    assert Table.match_input(path) >= 2
    assert_array_equal(encode(orders_kind, path), expected)
    assert_array_equal(Table.fit(path, ReadOptions())[1].batch, expected)


MEMORY_VARIANTS = {
    "reversed": lambda rows: rows.iloc[:, ::-1],
    "polars": to_polars,
    "lazy polars": lambda rows: to_polars(rows).lazy(),
    "nullable": lambda rows: rows.convert_dtypes(),
    "categorical": lambda rows: rows.astype({"city": "category", "zip": "category"}),
    "zeros lost": lambda rows: pd.read_csv(io.StringIO(to_csv(rows))),
    "dictionaries": lambda rows: to_polars(rows).to_dicts(),
    "objects": lambda rows: rows.to_numpy(),
    "lists": lambda rows: rows.to_numpy().tolist(),
    "records": lambda rows: rows.to_records(index=False),
    "epoch": lambda rows: rows.assign(placed=rows.placed.astype("datetime64[ms]").astype(int)),
}


@pytest.mark.parametrize("variant", MEMORY_VARIANTS)
@pytest.mark.parametrize("count", [1, 40])
def test_in_memory_data_gives_the_same_batch(variant, count, orders, orders_kind, encode):
    data = MEMORY_VARIANTS[variant](orders[300 : 300 + count])
    assert Table.match_input(data) == 3
    assert_array_equal(encode(orders_kind, data), encode(orders_kind, orders[300:])[:count])


def test_a_directory_and_a_glob_concatenate_their_files(
    orders, orders_kind, write_file, encode, warnings
):
    write_file(to_csv(orders[:10]), "parts/a.csv")
    write_file(to_csv(orders[10:30].iloc[:, ::-1], sep=";"), "parts/b.csv")
    write_file("", "parts/_SUCCESS")
    directory = write_file("Our orders.", "parts/README.md").parent
    for data in (directory, str(directory / "*.csv")):
        assert Table.match_input(data) == 3
        chunks = list(orders_kind.read(data, ReadOptions()))
        assert_array_equal(np.concatenate([chunk.ids for chunk in chunks]), np.arange(30))
        assert_array_equal(encode(orders_kind, data), encode(orders_kind, orders[:30]))
        assert Table.fit(data, ReadOptions())[1].total_count == 30
    assert warnings
    assert all("README.md" in message for message in warnings)


def test_standard_input_is_read(orders, orders_kind, encode, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(to_csv(orders).encode())))
    assert_array_equal(encode(orders_kind, "-"), encode(orders_kind, orders))


def test_array_files(tmp_path, fit_table, encode):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    np.save(tmp_path / "a.npy", np.asfortranarray(rows))
    np.savez(tmp_path / "a.npz", y=np.zeros((50, 1)), X=rows)
    np.savetxt(tmp_path / "a.txt", rows)
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    for path in tmp_path.iterdir():
        assert Table.match_input(path) >= 2
        assert_array_equal(encode(fit_table(rows), path), rows)


def test_a_workbook_keeps_precision_and_skips_a_small_sheet(write_file, fit_table, encode):
    rows = np.random.default_rng(0).normal(size=(30, 2)).round(3) / 2**40
    with Workbook(path := write_file("", "t.xlsx")) as book:
        book.add_worksheet("notes").write_row(0, 0, ["Read", "me"])
        pl.DataFrame(rows).write_excel(book, "data")
        book.get_worksheet_by_name("data").write_row(31, 0, ["lost", 1.234])
    batch = encode(fit_table(path), path, decimal=",")
    np.testing.assert_allclose(batch, [*rows, [np.nan, 1.234]], rtol=1e-14)


def test_json_may_omit_the_key_of_a_nullable_column(write_file, fit_table, encode):
    records = [{"a": {"b": index % 7}} | {"c": index % 5} for index in range(30)] + [
        {"a": {"b": 1}}
    ]
    kind = fit_table(
        write_file("".join(json.dumps(record) + "\n" for record in records), "t.jsonl")
    )
    assert_array_equal(encode(kind, write_file('{"a": {"b": 2}}', "t.jsonl")), [[2, np.nan]])
    with pytest.raises(OddbitsError, match=r"no column a\.b"):
        encode(kind, [{"c": 1}])


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("x\n1,5\n2,25\n3\n", ["x"], 3),
        ("1,5;2,5\n3,5;4,5\n", ["column 1", "column 2"], 2),
        ("colour,size\nred,S\nblue,M\nred,M\n", ["colour", "size"], 3),
        ("red,S\nblue,M\nred,M\n", ["column 1", "column 2"], 3),
        ("land,2019,2020\nA,1.5,2\nB,3,4\n", ["land", "2019", "2020"], 2),
        (",a\n0,1.5\n1,2.5\n", ["Unnamed: 0", "a"], 2),
        ("# c, d\n" * 300 + "a,b\n1,2\n3,4\n", ["a", "b"], 2),
        ("# made today\n# a,b\n1,2\n3,4\n", ["# a", "b"], 2),
        ("a,b\n1,2\n3,4\n", ["a", "b"], 2),
        ("?,a,3\n1,b,4\n2,a,5\n", ["column 1", "column 2", "column 3"], 3),
        ("  1.0   2.5\n 10.0  -3.5\n", ["column 1", "column 2"], 2),
        ('x\n1\n""\n2\n', ["x"], 3),
        ("city\nNew York\nOslo\nNew York\n", ["city"], 3),
    ],
)
def test_layout_detection(text, names, row_count, write_file):
    kind, training = Table.fit(write_file(text), ReadOptions())
    assert (list(kind.describe()), training.total_count) == (names, row_count)


def test_other_kinds_do_not_match(write_file, tmp_path):
    log = "2015-10-18 18:01:47,978 INFO [main] created the app, at last\n" * 30
    np.save(tmp_path / "images.npy", np.zeros((4, 5, 5)))
    for name in "abc":
        write_file(b"\x89PNG\r\n\x1a\n\0\0", f"photos/{name}.png")
    others = [
        write_file(log, "app.txt"),
        write_file("well, that is all for now\nyes, and no more than that\n" * 9, "lines.txt"),
        write_file(">read\nACGT\n" * 9, "reads"),
        write_file(bytes(range(256)), "noise.bin"),
        write_file("a,b\n1,2\n", "photos/labels.csv").parent,
        tmp_path / "images.npy",
        tmp_path / "nowhere",
        *("-", ["one line", "x" * 5000], [], np.zeros((4, 5, 5)), [np.zeros((5, 5))], None),
    ]
    assert [Table.match_input(data) for data in others] == [0] * len(others)


def test_real_files_are_read_completely(shared, fit_table, encode):
    for path in sorted((shared / "csv").iterdir()):
        _, training = Table.fit(path, ReadOptions())
        with xopen(path, threads=0) as stream:
            line_count = sum(1 for _ in stream)
        assert Table.match_input(path) >= 2
        assert line_count - 2 <= training.total_count <= line_count
        if path.name == "penguins_raw.csv":  # A comment that occurs once may count as unseen.
            comments = pd.read_csv(path)["Comments"]
            rows = np.flatnonzero(np.isinf(training.batch).any(1))
            assert (comments.map(comments.value_counts())[rows] == 1).all()
        elif path.name != "flights.csv.gz":  # It has a test of its own.
            assert not np.isinf(training.batch).any()


def test_the_only_unseen_training_cells_are_categories_that_occur_once(shared):
    path = shared / "csv" / "flights.csv.gz"
    kind, training = Table.fit(path, ReadOptions())
    tail_numbers = pd.read_csv(path)["tailnum"]
    occurs_once = tail_numbers.map(tail_numbers.value_counts()) == 1
    rows, features = np.nonzero(np.isinf(training.batch))
    assert {kind.schema.features[feature][0].name for feature in features} == {"tailnum"}
    assert_array_equal(rows, np.flatnonzero(occurs_once))


def test_a_real_test_file_is_encoded_completely(shared, fit_table, encode):
    path = shared / "csv" / "adult.test"
    batch = encode(fit_table(shared / "csv" / "adult.data"), path)
    # Column 11 is top-coded as 99999, which is encoded as missing and has an indicator feature.
    is_top_coded = pd.read_csv(path, header=None, skiprows=1)[10] == 99_999
    expected = np.zeros((16_281, 16), bool)
    expected[:, 10] = is_top_coded
    assert_array_equal(~np.isfinite(batch), expected)
    assert_array_equal(batch[:, 11], is_top_coded)
