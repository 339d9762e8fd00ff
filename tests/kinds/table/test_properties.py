"""Vectorized and scalar parsing agree, and malformed input gives only clear errors."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.kinds.table import Table
from oddbits.kinds.table.cell_parser import (
    DECIMAL_PATTERNS,
    CellParser,
    DateOrderVote,
    FormatVote,
)
from oddbits.kinds.table.columns import CategoricalColumn, DateColumn, NumericColumn
from oddbits.kinds.table.columns.numeric import DURATION

FRAGMENTS = [
    *'12,,,;\n\n\n"" \t\r.a-',
    "\r\n",
    '""',
    "é",
    "\0",
    "NA",
    "1,5",
    "01/02/2024",
    "\ufeff",
    "#",
]
malformed_texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "t.csv"


@settings(max_examples=100)
@given(malformed_texts)
def test_fit_on_any_text_succeeds_or_raises_a_one_line_error(path, text):
    (path := path.with_suffix(".txt")).write_bytes(text.encode())
    assert Table.match_input(path) in range(4)
    try:
        kind, training = Table.fit(path, ReadOptions())
    except OddbitsError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert training.batch.shape == (training.total_count, *kind.space.shape)


@settings(max_examples=100)
@given(malformed_texts)
def test_malformed_rows_give_a_batch_row_or_an_error(path, text):
    kind, _ = Table.fit([{"x": 1.5, "y": "a"}] * 9, ReadOptions())
    path.write_bytes(("x,y\n" + "2.5,a\n" * 50 + text).encode())
    chunks = list(kind.read(path, ReadOptions(decimal=".", encoding="utf-8")))
    assert_array_equal(chunks[0].batch[:50], [[2.5, 0]] * 50)
    for chunk in chunks:
        assert chunk.batch.shape == (len(chunk.ids) - len(chunk.errors), 2)


def build_parser(**options):
    return CellParser(
        "here",
        ReadOptions(**options),
        FormatVote(DECIMAL_PATTERNS, list, ()),
        DateOrderVote(list, ()),
    )


def assert_scalar_matches_vector(column, cells, parser):
    scalar_values = [column.parse_cell(cell, parser) for cell in cells]
    assert_array_equal(column.parse_cells(pl.Series(cells, dtype=pl.String), parser), scalar_values)


@settings(max_examples=100)
@given(
    st.lists(
        st.none() | st.text("0123.,-+e $", max_size=7) | st.sampled_from(["NaN", "-inf", "?"])
    ),
    st.sampled_from(".,"),
)
def test_scalar_and_vectorized_parsing_agree(cells, mark):
    assert_scalar_matches_vector(NumericColumn("x", 0.1, ("$",)), cells, build_parser(decimal=mark))
    assert_scalar_matches_vector(
        CategoricalColumn("x", ("1", "01", "e", "?")), cells, build_parser()
    )


@pytest.mark.parametrize("unit", ["$", "kg", "%", "°C"])
@pytest.mark.parametrize("marks", [",.", ".,"])
def test_formatted_numbers_are_parsed_alike_in_a_column(unit, marks):
    numbers = [f"{number:,.2f}" for number in np.random.default_rng(0).normal(0, 3e3, 30)]
    cells = [f"{n} {unit}" for n in numbers] + [f"${n}" for n in numbers] + numbers
    cells = [cell.translate(str.maketrans(",.", marks)) for cell in [*cells, "1,23,4", "5 g"]]
    column = NumericColumn("x", 0.01, (unit,))
    assert_scalar_matches_vector(column, [*cells, None], build_parser(decimal=marks[1]))


@given(st.floats(-1e12, 1e12).map(lambda x: round(x, 3)), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_round_trip(number, marks):
    text = f"{number:,.3f}".translate(str.maketrans(",.", marks))
    assert NumericColumn("x").parse_cell(text, build_parser(decimal=marks[1])) == number


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%Y", "%d-%b-%Y", "%A, %B %d, %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%SZ", " %I:%M:%S %p", " %H:%M:%S+00:00"]),
)
def test_formatted_dates_round_trip(timestamps, day, clock):
    cells, parser = (
        [f"{timestamp:{day}{clock}}" for timestamp in timestamps],
        build_parser(dates="day-first"),
    )
    expected = [
        timestamp.replace(microsecond=0, tzinfo=UTC).timestamp() for timestamp in timestamps
    ]
    assert_array_equal(DateColumn("x").parse_cells(pl.Series(cells), parser), expected)
    assert_scalar_matches_vector(
        DateColumn("x"), [*cells, "01/02/24", "2024-02-30", "2024-01-02", None], parser
    )


@given(st.timedeltas(timedelta(days=-400), timedelta(days=400)))
def test_durations_are_parsed_from_every_notation(duration):
    pandas_duration = pd.Timedelta(duration)
    iso_text = pl.Series([duration]).dt.to_string("iso")[0]
    cells = [str(duration), str(pandas_duration), pandas_duration.isoformat(), iso_text]
    column, parser = NumericColumn("x", units=(DURATION,)), build_parser()
    assert_allclose(column.parse_cells(pl.Series(cells), parser), duration.total_seconds(), 0, 1e-6)
    assert_scalar_matches_vector(column, [*cells, "1:61:00", None], parser)


@given(st.integers(0, 1000), st.integers(1, 30))
def test_corruptions_stay_within_the_space(orders, kind, encode, seed, count):
    batch, rng = encode(kind, orders[:count]), np.random.default_rng(seed)
    before, categories = batch.copy(), kind.space.levels > 0
    for corrupted in (
        kind.mutate(batch, rng, 0.3),
        *(c.apply(batch, rng) for c in kind.get_corruptions()),
    ):
        codes = np.where(np.isfinite(corrupted), corrupted, 0)[:, categories]
        assert corrupted.shape == batch.shape
        assert ((codes >= 0) & (codes < kind.space.levels[categories]) & (codes % 1 == 0)).all()
    assert_array_equal(batch, before)
