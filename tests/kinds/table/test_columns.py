"""Inference, matching and grouping of columns."""

import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.kinds.table import Table
from oddbits.kinds.table.columns.numeric import infer_resolution

RNG = np.random.default_rng(0)
ROW_COUNT = 400
DAYS = pd.date_range("2023-01-01", periods=ROW_COUNT)
EXPECTED_DESCRIPTIONS = {
    "row": (np.arange(ROW_COUNT), "not modeled: a counter"),
    "ticket": (np.cumsum(RNG.integers(1, 9, ROW_COUNT)), "not modeled: a counter"),
    "shuffled": (RNG.permutation(2 * ROW_COUNT)[:ROW_COUNT], "not modeled: an identifier"),
    "userId": (RNG.integers(100, size=ROW_COUNT), "number"),
    "order_id": (np.repeat(RNG.integers(10**9, size=ROW_COUNT // 2), 2), "not modeled: an id"),
    "invoice no": (RNG.permutation([f"A{n // 3}" for n in range(ROW_COUNT)]), "not modeled: an"),
    "store_id": ([f"S{n}" for n in RNG.integers(30, size=ROW_COUNT)], "category of 30"),
    "hash": (RNG.integers(2**60, 2**63, ROW_COUNT), "not modeled: an identifier"),
    "time": (np.arange(ROW_COUNT) / 7 + RNG.normal(0, 0.01, ROW_COUNT), "not modeled: a counter"),
    "star_mass": (RNG.uniform(1e30, 9e30, ROW_COUNT), "number"),
    "sales_per_day": (RNG.integers(36_000, 50_000, ROW_COUNT), "number"),
    "grid": (np.linspace(1, 2, ROW_COUNT), "number"),
    "wait": ([f"{n}ms" if n < 500 else f"{n / 1000}s" for n in range(1, 1200, 3)], "number of sec"),
    "bracket": (RNG.choice(["<=50K", ">50K"], ROW_COUNT), "category of 2"),
    "quarter": (DAYS.to_period("Q").astype(str), "date: whether"),
    "key": ([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in DAYS], "not modeled: an identifier"),
    "remark": ([f"the {n}th thing said" for n in range(ROW_COUNT)], "not modeled: free text"),
    "nothing": ([None] * ROW_COUNT, "not modeled: empty"),
    "income": (np.sort(RNG.lognormal(13, 1, ROW_COUNT).round()), "number, in steps of 1"),
    "mass": (RNG.integers(100, 200, ROW_COUNT) * 25, "number, in steps of 25"),
    "length": (
        [f"{n / 10} cm" for n in RNG.integers(99, size=ROW_COUNT)],
        "number, in steps of 0.1",
    ),
    "dose": (
        RNG.choice([*map(str, range(30)), "unknown"], ROW_COUNT),
        "number, in steps of 1; count",
    ),
    "rooms": (RNG.choice(["1", "2", "3", "4+"], ROW_COUNT), "category of 4"),
    "zip": (RNG.choice(["01234", "1234", "20095"], ROW_COUNT), "category of 3"),
    "gene": (RNG.choice(["AA", "Aa", "aa"], ROW_COUNT), "category of 3"),
    "sex": (["MALE"] + ["male", "female", "male"] * 133, "category of 2"),
    "day": (DAYS.strftime("%d %b %Y"), "date: its weekday, whether"),
    "stamp": (
        1_700_000_000 + np.sort(RNG.integers(10**7, size=ROW_COUNT)),
        "date: its weekday, its",
    ),
    "month": (DAYS.strftime("%Y-%m"), "date: whether"),
    "moment": (pd.date_range("2023-01-01", periods=ROW_COUNT, freq="s"), "date: whether"),
}


@pytest.mark.parametrize("as_file", [False, True])
def test_column_types_are_inferred(as_file, fit_table, write):
    frame = pd.DataFrame({name: cells for name, (cells, _) in EXPECTED_DESCRIPTIONS.items()})
    descriptions = fit_table(write(frame.to_csv(index=False)) if as_file else frame).describe()
    expected = {name: description for name, (_, description) in EXPECTED_DESCRIPTIONS.items()}
    assert {
        name: descriptions[name][: len(description)] for name, description in expected.items()
    } == expected


def test_an_array_excludes_only_row_counters(fit_table):
    rows = np.column_stack([np.arange(50), RNG.permutation(50), np.full(50, np.nan)])
    assert [description[:3] for description in fit_table(rows).describe().values()] == [
        "not",
        "num",
        "num",
    ]
    assert fit_table(rows[:, :1]).space.shape == (1,)


def test_resolution_is_inferred():
    normal = RNG.normal(size=500)
    assert (
        infer_resolution(normal.round(2))
        == infer_resolution(normal.round(2).astype(np.float32) * np.float64(1))
        == 0.01
    )
    assert infer_resolution(RNG.integers(256, size=500) / 255) == pytest.approx(1 / 255)
    assert infer_resolution(np.append(normal.round(1), 1e300)) == 0.1
    assert 0 < infer_resolution(normal * 1e-200) < 1e-208
    assert 0 < infer_resolution(normal * 1e40) < 1e32
    assert infer_resolution(np.zeros(3)) == infer_resolution(np.zeros(0)) == 1


def test_na_is_a_country_and_codes_keep_their_zero(write, fit_table, encode):
    kind = fit_table(
        write("country,zip\n" + "US,01234\nUS,01234\nUS,01234\nDE,1\nDE,1\nNA,01234\n" * 5)
    )
    actual = encode(kind, write("country,zip\nNA,01234\nFR,1234\n,1\n"))
    assert_array_equal(actual, [[2, 0], [np.inf, np.inf], [np.nan, 1]])


def test_na_matches_the_empty_cell_of_a_frame(write, fit_table, encode):
    path = write("sex,x\n" + "male,1\nfemale,2\nNA,3\n" * 9)
    assert_array_equal(encode(fit_table(path), pd.read_csv(path)), encode(fit_table(path), path))
    kind = fit_table(pd.read_csv(path))
    assert_array_equal(encode(kind, pd.read_csv(path)), encode(kind, path))


def test_rare_categories_past_the_limit_share_a_level_only_for_drift(fit_table, encode):
    words = [f"w{n:03}" for n in range(300)]
    kind = fit_table(pd.DataFrame({"word": words * 3}))
    batch = encode(kind, pd.DataFrame({"word": [*words, "new"]}))
    assert_array_equal(batch[:, 0], [*range(300), np.inf])
    assert_array_equal(kind.compute_drift_features(batch)[:, 0], [*range(250), *[249] * 50, np.inf])
    assert kind.space.levels.tolist() == [300]
    assert kind.drift_features[0].levels == 250


def test_dates_are_encoded_as_cycles(fit_table, encode):
    kind = fit_table(pd.DataFrame({"at": pd.date_range("2024-01-01", periods=300, freq="5h")}))
    cells = ["2031-03-03 13:00", "1970-01-01", "9999-12-31", "soon", None]
    invalid, missing = [np.inf, np.nan, np.nan], [np.nan] * 3
    assert_array_equal(
        encode(kind, [[cell] for cell in cells]), [[0, 0, 2], invalid, invalid, invalid, missing]
    )


def test_ambiguous_dates_name_their_option(write, fit_table, encode):
    kind = fit_table(pd.DataFrame({"day": DAYS}))
    path = write("day\n01/02/2024\n")
    with pytest.raises(OddbitsError, match=r"01/02/2024 in day.*--dates"):
        encode(kind, path)
    assert encode(kind, path, dates="day-first")[0, 1] == 3
    assert encode(kind, path, dates="month-first")[0, 1] == 1
    assert encode(fit_table(pd.DataFrame({"day": DAYS.strftime("%d/%m/%Y")})), path)[0, 1] == 3


def test_a_late_cell_determines_the_date_order(write, fit_table, encode, monkeypatch):
    monkeypatch.setattr("oddbits.io.tables.textfile.BLOCK_LENGTH", 100)
    path = write("day\n" + "01/02/2024\n" * 50 + "01/13/2024\n")
    assert encode(fit_table(pd.DataFrame({"day": DAYS})), path)[0, 1] == 1


def test_ambiguous_numbers_name_their_option(write, fit_table, encode):
    points, commas = (fit_table(write("x;y\n" + f"1{mark}5;2\n" * 9)) for mark in ".,")
    path = write("x;y\n1,234;2\n")
    with pytest.raises(OddbitsError, match=r"1,234 in x may be 1234 or 1\.234.*--decimal"):
        encode(points, path)
    assert encode(points, path, decimal=".")[0, 0] == 1234
    assert encode(points, path, decimal=",")[0, 0] == encode(commas, path)[0, 0] == 1.234
    assert_array_equal(encode(commas, write("x,y\n1.234,2.5\n")), [[1.234, 2.5]])
    with pytest.raises(OddbitsError, match="--decimal"):
        encode(commas, write("x;y\n1.234;2\n"))


def test_another_unit_is_invalid(fit_table, encode, warnings):
    kind = fit_table([{"mass": f"{n % 9} kg"} for n in range(30)])
    assert_array_equal(encode(kind, [["3kg"], [3], ["3 lb"]]), [[3], [3], [np.inf]])
    encode(kind, [["3 lb"]] * 5)
    assert "most cells of mass" in warnings[0]


def test_columns_are_matched_by_name(orders, kind, encode, write, warnings):
    rows = orders[300:]
    changed = rows.drop(columns="order_id").assign(colour="red")
    assert_array_equal(encode(kind, changed), encode(kind, rows))
    assert ["colour" in note for note in warnings] == [True]
    invalid_frames = {
        "no column weight": rows.drop(columns="weight"),
        "more than one column named zip": pd.concat([rows, rows.zip], axis=1),
    }
    for message, frame in invalid_frames.items():
        for data in (frame, write(frame.to_csv(index=False))):
            with pytest.raises(OddbitsError, match=message):
                encode(kind, data)
    with pytest.raises(OddbitsError, match="3 columns where 8"):
        encode(kind, np.zeros((2, 3)))


def test_names_that_differ_only_in_case_stay_apart(fit_table, encode):
    frame = pd.DataFrame(RNG.normal(size=(20, 2)), columns=["x", "X"])
    assert_array_equal(encode(fit_table(frame), frame[["X", "x"]]), frame.to_numpy())


def test_options_name_columns(orders, fit_table, warnings):
    kind = fit_table(orders, id="Order ID", ignore=["weight", "3"])
    assert kind.schema.excluded_columns == {
        "order_id": "the id",
        "weight": "ignored",
        "city": "ignored",
    }
    assert next(kind.read(orders[5:7], ReadOptions())).ids.tolist() == ["1005", "1006"]
    without = orders[5:7].drop(columns="order_id")
    assert next(kind.read(without, ReadOptions())).ids.tolist() == [0, 1]
    assert "ids are positions" in warnings[0]
    for option in ({"ignore": ["wieght"]}, {"group": "wieght"}):
        with pytest.raises(OddbitsError, match="no column wieght"):
            fit_table(orders, **option)
    with pytest.raises(OddbitsError, match="no column to model"):
        fit_table(orders[["order_id"]])


def test_groups_and_times(orders):
    kind, training = Table.fit(orders[::-1], ReadOptions(group="city", time="placed"))
    assert_array_equal(pd.factorize(training.groups)[0], pd.factorize(orders.city[::-1])[0])
    assert (np.diff(training.times) == -31_111).all()
    assert not {"city", "placed"} & set(kind.schema.modeled_names)
    with pytest.raises(OddbitsError, match="--time needs"):
        Table.fit(orders, ReadOptions(time="city"))


def test_accidental_duplicates_share_a_group(orders):
    twice = pd.concat([orders, orders[:100]]).assign(order_id=np.arange(440))
    groups = Table.fit(twice, ReadOptions())[1].groups
    assert_array_equal(groups, [*range(340), *range(100)])


def test_rows_that_naturally_recur_keep_their_counts():
    six = pd.DataFrame({f"c{n}": [f"v{n}{m}" for m in range(6)] for n in range(10)})
    mostly_zero = RNG.normal(size=(600, 20)) * (RNG.random((600, 1)) < 0.7)
    for rows in (
        six.sample(1000, replace=True, random_state=0),
        RNG.integers(3, size=(1000, 5)),
        mostly_zero,
    ):
        assert len(set(Table.fit(rows, ReadOptions())[1].groups)) == len(rows)


def test_the_sample_is_uniform_and_independent_of_the_format(write, monkeypatch):
    monkeypatch.setattr("oddbits.io.tables.textfile.BLOCK_LENGTH", 5000)
    rows = np.column_stack([np.arange(5000), np.arange(5000) + 0.5])
    path = write(pd.DataFrame(rows, columns=["n", "x"]).to_csv(index=False))
    (_, from_file), (_, from_array) = (Table.fit(d, ReadOptions(sample=500)) for d in (path, rows))
    assert (from_file.total_count, from_file.batch.shape) == (5000, (500, 1))
    assert_array_equal(from_file.batch[:, 0], from_array.batch[:, -1])
    assert np.abs(from_file.batch[:, 0] / 5000 - np.linspace(0, 1, 500)).max() < 0.07
