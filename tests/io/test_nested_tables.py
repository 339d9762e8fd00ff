"""Nested records give the same columns in every format."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from oddbits.core.errors import OddbitsError

RECORDS = [
    {
        "user": None if n % 10 == 0 else {"age": 20 + n % 43, "home": {"city": "abc"[n % 3]}},
        "amount": n * 37 % 101 / 4,
        "device": {"paid": n % 7 < 3},
    }
    for n in range(1, 201)
]
NAMES = ["user.age", "user.home.city", "amount", "device.paid"]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    directory, frame = tmp_path_factory.mktemp("nested"), pl.DataFrame(RECORDS)
    (directory / "t.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    frame.write_parquet(directory / "t.parquet")
    return {
        "jsonl": directory / "t.jsonl",
        "parquet": directory / "t.parquet",
        "records": RECORDS,
        "polars": frame,
        "pandas": pd.DataFrame(RECORDS, index=np.arange(200) // 2),
    }


@pytest.mark.parametrize("training_format", ["jsonl", "parquet", "records", "polars", "pandas"])
def test_fields_are_columns_in_every_format(tables, fit_table, encode, training_format):
    kind = fit_table(tables[training_format])
    assert kind.schema.modeled_names == NAMES
    expected = encode(kind, RECORDS)
    for table in tables.values():
        assert_array_equal(encode(kind, table), expected)
    for row in 0, 9:
        assert_array_equal(encode(kind, tables["pandas"][row : row + 1]), expected[[row]])
        assert_array_equal(encode(kind, tables["polars"][row : row + 1]), expected[[row]])


def test_arrow_structs_are_flattened(tables, fit_table, encode):
    pytest.importorskip("pyarrow")
    frame = pd.read_parquet(tables["parquet"], dtype_backend="pyarrow")
    kind = fit_table(frame)
    assert kind.schema.modeled_names == NAMES
    assert_array_equal(encode(kind, frame), encode(kind, RECORDS))


@pytest.mark.parametrize("table_format", ["jsonl", "parquet", "polars", "pandas"])
def test_a_whole_struct_can_be_ignored(tables, fit_table, encode, table_format):
    kind = fit_table(tables[table_format], ignore=["user"])
    assert kind.schema.modeled_names == NAMES[2:]
    assert encode(kind, tables[table_format]).shape == (200, 2)


@pytest.mark.parametrize("table_format", ["parquet", "polars", "pandas"])
def test_a_model_of_a_whole_struct_reads_it_whole(tables, fit_table, encode, table_format):
    kind = fit_table(tables[table_format], types={"device": "category"})
    assert kind.schema.modeled_names[-1] == "device"
    assert set(encode(kind, tables[table_format])[:, -1]) == {0, 1}


def test_a_field_that_repeats_a_column_name_is_refused(fit_table):
    frame = pl.DataFrame(RECORDS).with_columns(pl.lit(1).alias("user.age"))
    with pytest.raises(OddbitsError, match=r"more than one column named user\.age"):
        fit_table(frame)
