"""The notations of timestamps, the inference of the date order, and the conversion of units."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from oddbits.io.timestamps import parse_line_times, parse_timestamps, to_datetimes
from oddbits.io.timestamps.order import infer_date_order
from oddbits.io.units import get_conversion_factor

NOTATIONS = {
    "2024-01-31T13:05:06.25Z": "2024-01-31T13:05:06.25",
    "2024-01-31 13:05:06,123456789 +0200": "2024-01-31T11:05:06.123456",
    "2024-01-31 13:05-03": "2024-01-31T16:05",
    "2024-01-31T13:05+01:00[Europe/Berlin]": "2024-01-31T12:05",
    "2024/1/31 1:05 p.m.": "2024-01-31T13:05",
    "1/31/2024, 12:05:00\u202fAM": "2024-01-31T00:05",
    "31.01.24 13.05": "2024-01-31T13:05",
    "2024-01-30 24:00": "2024-01-31",
    "20240131:1305": "2024-01-31T13:05",
    "20240131130506": "2024-01-31T13:05:06",
    "20240131T130506Z": "2024-01-31T13:05:06",
    "31JAN2024:13:05:06": "2024-01-31T13:05:06",
    "31-Jan-24": "2024-01-31",
    "January 31st, 2024 at 1 PM": "2024-01-31T13:00",
    "Jan 31, 2024 @ 13:05:06.000": "2024-01-31T13:05:06",
    "Wed, 31 Jan 2024 13:05:06 GMT": "2024-01-31T13:05:06",
    "Wed Jan 31 13:05:06 CET 2024": "2024-01-31T13:05:06",
    "2024-03": "2024-03-01",
    "2024M03": "2024-03-01",
    "2024 MAR": "2024-03-01",
    "Q3 2024": "2024-07-01",
    "2024-01-01/2024-01-07": "2024-01-01",
    **dict.fromkeys(["2023-02-29", "2024-01-31 13:61", "2024-01-31 13:05+24:00"], "NaT"),
    **dict.fromkeys(["1.2.10", "1234-05", "20240219-0019", "Jan 31", "", "2024-01-31\0"], "NaT"),
}


def test_notations_are_parsed_alone_and_together():
    expected = np.array(list(NOTATIONS.values()), "datetime64[us]")
    for groups in [list(NOTATIONS)], [[text] for text in NOTATIONS]:
        parsed = map(parse_timestamps, groups)
        seconds = [t.get_local_times("day-first") - np.nan_to_num(t.offsets) for t in parsed]
        assert_array_equal(to_datetimes(np.concatenate(seconds)), expected)


@settings(max_examples=50)
@given(st.lists(st.datetimes(), max_size=5), st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_the_calendar_agrees_with_the_standard_library(timestamps, day):
    year, week, _ = day.isocalendar()
    texts = [*map(str, timestamps), f"{year}-W{week:02}"]
    timestamps = [*timestamps, datetime.fromisocalendar(year, week, 1)]
    expected = [timestamp.replace(tzinfo=UTC).timestamp() for timestamp in timestamps]
    np.testing.assert_allclose(parse_timestamps(texts).readings[0], expected, 1e-15, 1e-6)


def test_a_log_line_has_the_time_of_the_same_table_cell():
    texts = [text for text in NOTATIONS if "05:06" in text]
    expected = np.array([NOTATIONS[text] for text in texts], "datetime64[us]")
    lines = [f"host7 [{text}] INFO 12 jobs" for text in texts]
    assert_array_equal(to_datetimes(parse_line_times(lines)), expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("I0301 10:00:00.5 12 main.go:7] up", "2000-03-01T10:00:00.5"),
        ("03-17 16:16:07.071  1702  2395 D Window", "2000-03-17T16:16:07.071"),
        ("type=LOGIN msg=audit(1489636960.072:19623791): pid=1", "2017-03-16T04:02:40.072"),
        ("Mar  4 05:06:07 INFO 2024 rows", "2000-03-04T05:06:07"),
    ],
)
def test_log_times_without_a_year(line, expected):
    assert to_datetimes(parse_line_times([line])) == np.datetime64(expected)


@pytest.mark.parametrize("separator", "-/")
@pytest.mark.parametrize(
    ("order", "fields"),
    [("day-first", "dmy"), ("day-first", "dmY"), ("month-first", "mdy"), ("year-first", "ymd")],
)
@pytest.mark.parametrize(("frequency", "count"), [("15min", 300), ("B", 90), ("MS", 40), ("W", 99)])
def test_the_order_that_makes_rows_consecutive_is_inferred(
    order, fields, separator, frequency, count
):
    times = pd.date_range("2010-08-04", periods=count, freq=frequency)
    texts = times.strftime(separator.join(f"%{field}" for field in fields) + " %H:%M").tolist()
    assert infer_date_order(texts) == infer_date_order(texts[::-1]) == order


@pytest.mark.parametrize(
    "texts",
    [
        [f"01/{number:02}/2024" for number in range(1, 13)],
        [f"22-08-{number:02}" for number in range(1, 25)],
        [f"22-08-12 {hour}:00" for hour in range(24)],
        ["13/01/2024", "01/13/2024", "01/02/2024"],
    ],
)
def test_an_ambiguous_order_is_not_guessed(texts):
    assert infer_date_order(texts) is None


@pytest.mark.parametrize(
    ("unit", "target", "expected"),
    [
        ("MW", "mW", 1e9),
        ("Mb/s", "kbps", 1e3),
        ("h", "m", 60),
        ("km", "m", 1e3),
        ("lb", "kg", None),
    ],
)
def test_units_are_converted_within_a_dimension(unit, target, expected):
    assert get_conversion_factor(unit, target) == pytest.approx(expected)
