"""Measurements, placeholders, time zones, private values and options, through the detector."""

import json
import pickle
import re
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from oddbits import Detector, OddbitsError, load
from oddbits.store.migrations import migrate_object

RNG = np.random.default_rng(0)
ROW_COUNT = 400
NORMAL = RNG.normal(70, 8, ROW_COUNT).round(1)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(365, size=ROW_COUNT), "D")
EMAILS = [f"user{index % 60}@example.com" for index in range(ROW_COUNT)]
MEASUREMENTS = {
    "price": (np.sort(RNG.choice(800_000, ROW_COUNT, replace=False)), 10**12),
    "response_time": (np.sort(RNG.uniform(100, 300, ROW_COUNT).round(1)), 99_999.0),
    "reynolds_number": (RNG.integers(2000, 4000, ROW_COUNT), 99_999_999),
    "NO": (RNG.integers(5, 300, ROW_COUNT), 99_999),
    "pipe_id": (RNG.integers(5, 300, ROW_COUNT), 99_999),
    "duration": ([f"00:{m}:{s}" for m, s in RNG.integers(10, 50, (ROW_COUNT, 2))], "97:00:00"),
    "start": ([f"{h}:{m} AM" for h, m in RNG.integers([7, 10], [11, 60], (ROW_COUNT, 2))], "23:00"),
    "nitrate": ([f"<0.{n % 4 + 2}" if n % 3 else f"{n / 99:.2f}" for n in range(ROW_COUNT)], "950"),
    "wait": ([pd.NaT, *pd.to_timedelta(NORMAL[1:], "s")], pd.Timedelta(days=400)),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_an_extreme_measurement_is_flagged(name):
    values, extreme = MEASUREMENTS[name]
    detector = Detector().fit(pd.DataFrame({name: values, "x": NORMAL[::-1]}))
    assert detector.summary().to_dict()["data"][name].startswith("number")
    result = detector.assess(pd.DataFrame({name: [values[200], extreme], "x": 70.0}))
    assert result.flagged.tolist() == [False, True]
    assert re.match(f"{name} is [^;]+; such rows usually have", result.reason[1])


def test_a_censored_value_is_read_as_its_bound(fit_table, encode):
    kind = fit_table(pd.DataFrame({"x": MEASUREMENTS["nitrate"][0]}))
    assert_array_equal(encode(kind, [["<0.1"], [">= 7"], ["<abc"]]), [[0.1], [7], [np.inf]])
    assert_array_equal(encode(fit_table(pd.DataFrame({"x": NORMAL})), [["<0.1"]]), [[np.inf]])


def test_a_sorted_column_gets_a_warning(fit_table, warnings):
    fit_table(pd.DataFrame({"price": np.sort(NORMAL), "x": NORMAL}))
    assert ["--type 'price=id'" in message for message in warnings] == [True]


@pytest.mark.parametrize("sentinels", [[-9999], [-999.9, 9999], [997, 998, 999], [0]])
def test_numeric_sentinels_are_categories(sentinels):
    weights = NORMAL.copy()
    weights[::5] = np.resize(sentinels, ROW_COUNT // 5)
    detector = Detector().fit(pd.DataFrame({"weight": weights, "x": NORMAL[::-1]}))
    assert detector.fitted_.kind.schema.columns[0].sentinels == tuple(sentinels)
    result = detector.assess(pd.DataFrame({"weight": [sentinels[0], 250, -500, None], "x": 70}))
    assert result.flagged.tolist() == [False, True, True, True]
    low, high = map(float, re.search(r"usually have (\S+) to (\S+)", result.reason[1]).groups())
    assert 45 < low < 70 < high < 95


def test_an_array_with_sentinels_is_decoded_unchanged(fit_table, encode):
    rows = np.column_stack([np.where(np.arange(ROW_COUNT) % 9, NORMAL, -9999), NORMAL[::-1]])
    kind = fit_table(rows)
    assert kind.space.levels.tolist() == [0, 2, 0]
    assert_array_equal(kind.decode(encode(kind, rows)), rows)


@pytest.mark.parametrize("sentinel", ["0000-00-00", "0001-01-01", "1970-01-01", "9999-12-31"])
def test_date_sentinels_do_not_widen_the_range(sentinel):
    dates = np.where(np.arange(ROW_COUNT) % 20, DAYS.strftime("%Y-%m-%d"), sentinel)
    detector = Detector().fit(pd.DataFrame({"end": dates, "x": NORMAL}))
    new_dates = [sentinel, "2025-03-04", "6200-05-21", "1024-05-21", "1995-05-21"]
    result = detector.assess(pd.DataFrame({"end": new_dates, "x": 70.0}))
    assert result.flagged.tolist() == [False, False, True, True, True]
    assert re.fullmatch(
        r"end is 6200-05-21, which is not a date from 201. to 204.", result.reason[2]
    )


def generate_office_hours(start, zone):
    hours = np.arange(ROW_COUNT) % 56 * 24 + np.resize([6.5, 11.5, 17.5], ROW_COUNT)
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(hours, "h")).dt.tz_localize(zone)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("dtype", [None, str])
def test_the_time_of_day_is_local_across_daylight_saving(zone, dtype, fit_table, encode):
    winter, summer = (generate_office_hours(day, zone) for day in ("2024-01-08", "2024-04-08"))
    winter, summer = (times.astype(dtype or times.dtype).to_frame() for times in (winter, summer))
    for kind in fit_table(winter), fit_table(summer):
        assert_array_equal(encode(kind, summer), encode(kind, winter))
        assert_array_equal(encode(kind, summer)[:3, 2], [1, 1, 2])


@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
def test_times_in_utc_are_converted_to_the_training_zone(zone, fit_table, encode):
    local = generate_office_hours("2024-02-05", zone)
    kind, utc = fit_table(local.to_frame()), local.dt.tz_convert("UTC")
    for times in utc, utc.astype(str), utc.dt.as_unit("s").astype(int):
        assert_array_equal(encode(kind, times.to_frame()), encode(kind, local.to_frame()))


def test_gmt_offsets_are_east_of_greenwich(fit_table, encode):
    kind = fit_table(generate_office_hours("2024-01-08", "UTC").to_frame())
    texts = [
        "2024-01-31T13:00:00+02:00",
        "2024-01-31 13:00 UTC+02:00",
        "Wed Jan 31 2024 13:00:00 GMT+0200 (Eastern European Standard Time)",
    ]
    assert_array_equal(encode(kind, [[text] for text in texts])[:, 2], [1, 1, 1])
    # Formats 1 and 2 were fitted with the opposite sign.
    column = kind.schema.columns[0]
    state = {name: getattr(column, name) for name in ("name", "earliest", "latest", "cycles")}
    column_type, state = migrate_object(column.type_tag, state, 2)
    kind.schema.columns[0] = column_type(**state)
    assert_array_equal(encode(kind, [[text] for text in texts])[:, 2], [1, 2, 2])


def test_a_released_date_column_still_reads_spreadsheet_times(fit_table, encode):
    times = pd.DataFrame({"start": ["1899-12-31 03:04:00", "1899-12-31 15:00:00"] * 9})
    kind = fit_table(times, types={"start": "date"})
    assert_array_equal(encode(kind, [[time(3, 4)], ["noon"]]), [[0], [np.inf]])


@pytest.mark.parametrize("separator", [";", "\t", ","])
def test_points_that_may_separate_thousands_need_the_option(separator, write, fit_table, encode):
    amounts = RNG.integers(500, 9000, 200)
    lines = [f"{amount:_}{separator}7\n".replace("_", ".") for amount in amounts]
    path = write(f"amount{separator}n\n" + "".join(lines))
    with pytest.raises(OddbitsError, match=r"\d\.\d\d0 in amount may be.*--decimal"):
        fit_table(path)
    with pytest.raises(OddbitsError, match="--decimal"):
        encode(fit_table(pd.DataFrame({"amount": amounts, "n": 7})), path)
    assert_array_equal(encode(fit_table(path, decimal=","), path)[:, 0], amounts)
    with_decimal_points = write(path.read_text().replace("7\n", "7.5\n"), "points.csv")
    assert encode(fit_table(with_decimal_points), with_decimal_points)[:, 0].min() < 1.5


def test_rare_values_are_stored_only_as_hashes(tmp_path):
    frame = pd.DataFrame({"email": EMAILS, "x": NORMAL.astype(object), "plan": "monthly"})
    frame.loc[3, "x"] = "ask Ada Lovelace"
    detector = Detector().fit(frame)
    detector.save(path := tmp_path / "a.oddbits")
    Detector().fit(frame).save(tmp_path / "b.oddbits")
    assert path.read_bytes() == (tmp_path / "b.oddbits").read_bytes()
    for content in path.read_bytes(), pickle.dumps(detector), str(detector.summary()).encode():
        assert b"monthly" in content
        assert not re.search(b"example|lovelace", content.lower())
    new = frame[:50].assign(email=[*map(str.upper, EMAILS[:49]), "new@example.com"])
    result = load(path).assess(new)
    assert_array_equal(result.score[:49], detector.assess(frame[:49]).score)
    assert result.reason[49].startswith("email new@example.com was never seen")


def test_a_reason_quotes_only_the_rare_value_of_its_own_row():
    users = np.arange(3 * ROW_COUNT) % 6
    frame = pd.DataFrame(
        {"email": np.array(EMAILS)[users], "team": users.astype(str).astype(object)}
    )
    frame["team"] = "t" + frame["team"]
    (reason,) = Detector().fit(frame).assess([{"email": EMAILS[0], "team": "t1"}]).reason
    assert re.findall(r"user\d", reason) == ["user0"]


def test_hashed_categories_match_like_plain_ones(fit_table, encode):
    codes = [f"{index:05}" for index in range(40)]
    kind = fit_table(pd.DataFrame({"code": [*codes, "Aaaa", "aaaa"] * 6}))
    assert all(category.startswith("\0") for category in kind.schema.columns[0].categories)
    decode, kind = pickle.loads(pickle.dumps(kind.decode)), pickle.loads(pickle.dumps(kind))
    assert_array_equal(encode(kind, pd.DataFrame({"code": range(40)}))[:, 0], range(40))
    batch = encode(kind, [["Aaaa"], ["aaaa"], ["AAAA"], ["00007"]])
    assert_array_equal(batch[:, 0], [40, 41, 40, 7])
    assert decode(batch)["code"].tolist() == ["Aaaa", "aaaa", "Aaaa", "00007"]
    assert kind.schema.columns[0].labels == kind.schema.columns[0].categories


@pytest.mark.parametrize("common_count", [1, 300])
def test_a_long_tail_of_categories_keeps_the_false_alarm_rate(common_count):
    """With many repeated categories, only the encoding shows that some are new."""
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, 6000) if common_count == 1 else rng.integers(common_count, size=6000)
    codes[::20] = 10**6 + np.arange(300)
    frame = pd.DataFrame({"city": [f"city {n}" for n in codes], "x": rng.normal(size=6000)})
    detector = Detector().fit(frame[:3000])
    assert detector.summary().to_dict()["data"]["city"].startswith("category")
    assert detector.assess(frame[3000:]).flagged.mean() < 0.025


@pytest.mark.parametrize("singleton_count", [0, 6, 20])
def test_only_a_column_without_omitted_categories_says_never_seen(singleton_count):
    cities = [f"town {n}" if n < singleton_count else f"city {n % 5}" for n in range(2000)]
    frame = pd.DataFrame({"city": cities, "x": np.random.default_rng(0).normal(size=2000)})
    (reason,) = Detector().fit(frame).assess([{"city": "town 0", "x": 0.0}], alpha=0.2).reason
    caveat = ", or too rarely to be stored" * bool(singleton_count)
    assert reason == f"city town 0 was never seen{caveat}"


def test_types_override_the_inference(fit_table, encode):
    frame = pd.DataFrame(
        {
            "row": np.arange(ROW_COUNT),
            "grade": RNG.integers(3, size=ROW_COUNT),
            "code": [f"{index % 50:04}" for index in range(ROW_COUNT)],
            "serial": 45_000 + RNG.integers(300, size=ROW_COUNT),
            "user": RNG.integers(99, size=ROW_COUNT),
            "x": NORMAL,
        }
    )
    types = dict(zip(frame, ["number", "category", "number", "date", "id", "ignore"], strict=True))
    kind = fit_table(frame, types=types)
    expected = ["number,", "category of 3", "number,", "date:", "not modeled: an id", "not mod"]
    for description, start in zip(kind.describe().values(), expected, strict=True):
        assert description.startswith(start)
        assert description.endswith("(type set by option)")
    assert_array_equal(encode(kind, frame[7:8].assign(grade=5))[0, :3], [7, np.inf, 7])
    array_kind = fit_table(frame[["grade", "x"]].to_numpy(), types={1: "category"})
    assert array_kind.space.levels.tolist() == [3, 0]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"x": "float"}, "no column type 'float'; choose from number, category, date, id, ignore"),
        ({"y": "number"}, "no column y"),
        ({"email": "number"}, "no cell of email"),
    ],
)
def test_invalid_types_are_refused(types, message, fit_table):
    with pytest.raises(OddbitsError, match=message):
        fit_table(pd.DataFrame({"x": NORMAL, "email": EMAILS}), types=types)


def test_options_reach_their_column_in_a_header_with_repeated_names(write, fit_table):
    path = write("weight,height,weight,label\n" + "1,2,3,a\n4,5,6,b\n" * 9)
    for options in {"ignore": ["label"]}, {"ignore": ["3"]}, {"id": "weight"}:
        with pytest.raises(OddbitsError, match="more than one column named weight"):
            fit_table(path, **options)
    assert fit_table(path, ignore=["weight", "label"]).schema.modeled_names == ["height"]


def test_json_keys_of_later_files_are_modeled(write, fit_table, encode):
    write('{"a": 1.5}\n' * 30, "parts/1.jsonl")
    lines = (json.dumps({"a": 1.5, "refund": value}) for value in NORMAL)
    kind = fit_table(write("\n".join(lines), "parts/2.jsonl").parent)
    assert_array_equal(encode(kind, [{"a": 1, "refund": 9}, {"a": 1}]), [[1, 9], [1, np.nan]])


def test_columns_that_only_later_files_have_get_a_warning(write, fit_table, warnings):
    write("a\n1\n2\n", "parts/1.csv")
    fit_table(write("a,refund\n1,2\n3,4\n", "parts/2.csv").parent)
    assert [message.endswith("lacks: refund") for message in warnings] == [True]


def test_the_formats_given_at_fit_are_defaults_for_later_tables(write, fit_table, encode):
    lines = (
        f"{value}~{day:%Y-%m-%d}\n" for value, day in zip(NORMAL.astype(int), DAYS, strict=True)
    )
    path = write("x~day\n" + "".join(lines))
    kind = fit_table(path, separator="~", decimal=",", dates="day-first")
    for table in (
        write("x~day\n1.234~01/02/2024\n", "same.csv"),
        write("x,day\n1.234,01/02/2024\n", "commas.csv"),
        [{"x": "1.234", "day": "01/02/2024"}],
        pl.DataFrame({"x": ["1.234"] * 20, "day": "01/02/2024"}),
    ):
        assert_array_equal(encode(kind, table)[0], [1234, 0, 3])
    assert_array_equal(encode(kind, write("x,day\n1.5,01/13/2024\n"))[0], [1.5, 0, 5])


def test_the_sheet_given_at_fit_is_the_default_where_it_exists(tmp_path, fit_table, encode):
    with xlsxwriter.Workbook(path := tmp_path / "two.xlsx") as workbook:
        pl.DataFrame({"x": NORMAL}).write_excel(workbook, "plan")
        pl.DataFrame({"x": -NORMAL}).write_excel(workbook, "actual")
    pl.DataFrame({"x": NORMAL}).write_excel(tmp_path / "one.xlsx")
    kind = fit_table(path, sheet="actual")
    assert_array_equal(encode(kind, path)[:, 0], -NORMAL)
    assert_array_equal(encode(kind, path, sheet="plan")[:, 0], NORMAL)
    assert_array_equal(encode(kind, tmp_path / "one.xlsx")[:, 0], NORMAL)
