"""A table gives the same scores in every format, whichever format the detector was fitted on."""

from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oddbits import Detector

ROW_COUNT = 80


def generate_timestamps(rng):
    seconds = rng.integers(300 * 86_400, size=ROW_COUNT)
    return pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))


def generate_durations(rng, low, high):
    return pd.to_timedelta(rng.integers(low, high, ROW_COUNT), "s")


def choose(rng, values):
    return [values[index] for index in rng.integers(len(values), size=ROW_COUNT)]


GENERATORS = {
    "float": lambda rng: rng.normal(0, 10.0 ** rng.integers(-1, 5), ROW_COUNT).round(2),
    "integer": lambda rng: pd.array(rng.integers(-50, 5000, ROW_COUNT), "Int64"),
    "sentinel": lambda rng: np.where(rng.random(ROW_COUNT) < 0.2, -999, rng.poisson(40, ROW_COUNT)),
    "category": lambda rng: choose(rng, ["Zürich", "Paris, TX", *(f"town {c}" for c in "abcdefg")]),
    "boolean": lambda rng: pd.array(rng.random(ROW_COUNT) < 0.3, "boolean"),
    "duration": lambda rng: generate_durations(rng, 60, 3_000),
    "long duration": lambda rng: generate_durations(rng, -50_000, 900_000),
    "year": lambda rng: generate_timestamps(rng).dt.to_period("Y") + rng.poisson(2, ROW_COUNT),
    "quarter": lambda rng: generate_timestamps(rng).dt.to_period("Q"),
    "month": lambda rng: generate_timestamps(rng).dt.to_period("M"),
    "week": lambda rng: generate_timestamps(rng).dt.to_period("W"),
    "date": lambda rng: generate_timestamps(rng).dt.date,
    "timestamp": generate_timestamps,
    "fixed offset": lambda rng: generate_timestamps(rng).dt.tz_localize("+05:30"),
    "named zone": lambda rng: (
        generate_timestamps(rng).dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    ),
    "clock": lambda rng: [time(*row) for row in rng.integers([24, 60, 60], size=(ROW_COUNT, 3))],
    "list": lambda rng: choose(rng, [["a", "b"], ["a"], ["b", "c d"], []]),
    "number list": lambda rng: choose(rng, [[1, 2], [3], [10, 2]]),
    "percentage": lambda rng: [f"{value:.1f}%" for value in rng.uniform(0, 180, ROW_COUNT)],
}


def write_workbook(frame, path):
    """Store cells as a spreadsheet does: percentages as fractions, and local times."""
    with xlsxwriter.Workbook(path, {"remove_timezone": True}) as workbook:
        sheet = workbook.add_worksheet()
        formats = {"percentage": "0.0%", "clock": "hh:mm:ss"}
        formats |= dict.fromkeys(["duration", "long duration"], "[h]:mm:ss")
        formats |= dict.fromkeys(["date", "timestamp", "fixed offset", "named zone"], "yyyy-mm-dd")
        for column, name in enumerate(frame):
            cell_format = workbook.add_format({"num_format": formats.get(name, "General")})
            sheet.write(0, column, name)
            for row, cell in frame[name].dropna().astype(object).items():
                if name == "percentage":
                    cell = float(cell[:-1]) / 100
                elif isinstance(cell, pd.Timedelta):
                    cell = cell / pd.Timedelta(days=1)
                elif isinstance(cell, list | pd.Period):
                    cell = str(cell)
                sheet.write(row + 1, column, cell, cell_format)


def convert_to_formats(frame, directory):
    paths = {suffix: directory / f"t.{suffix}" for suffix in ("csv", "jsonl", "xlsx", "parquet")}
    frame.to_csv(paths["csv"], index=False)
    frame.to_parquet(paths["parquet"])
    write_workbook(frame, paths["xlsx"])
    # The JSON writer of pandas lacks periods, and Polars lacks fixed offsets.
    texts = {
        name: frame[name].map(str, na_action="ignore").astype("string")
        for name in ("year", "quarter", "month", "week", "fixed offset", "named zone")
        if name in frame
    }
    frame.assign(**texts).to_json(paths["jsonl"], orient="records", lines=True, date_format="iso")
    offsets = {name: texts[name] for name in texts if name == "fixed offset"}
    return paths | {
        "pandas": frame,
        "arrow": pd.read_parquet(paths["parquet"], dtype_backend="pyarrow"),
        "polars": pl.read_parquet(frame.assign(**offsets).to_parquet()),
        "records": frame.to_dict("records"),
    }


@settings(max_examples=3, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(list(GENERATORS)), min_size=1, max_size=4, unique=True),
    st.integers(0, 999),
)
@example(list(GENERATORS), 1)
def test_every_format_gives_the_same_scores(tmp_path_factory, encode, names, seed):
    pytest.importorskip("pyarrow")
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=ROW_COUNT).round(2)})
    for name in names:
        frame[name] = pd.Series(GENERATORS[name](rng)).mask(rng.random(ROW_COUNT) < seed % 2 / 10)
    tables = convert_to_formats(frame, tmp_path_factory.mktemp("formats"))
    first_rows = convert_to_formats(frame[:2], tmp_path_factory.mktemp("formats"))
    scores = {}
    for training_format, training_table in tables.items():
        detector = Detector(model="marginal", method="likelihood", alpha=0.05).fit(training_table)
        kind, scores[training_format] = detector.fitted_.kind, detector.score_samples(frame)
        assert kind.schema.modeled_names == list(frame), training_format
        assert_allclose(scores[training_format], scores["csv"], 1e-6, err_msg=training_format)
        expected = encode(kind, frame)
        for name in tables:  # Equal batches give equal scores.
            message = f"fitted on {training_format}, read as {name}"
            assert_allclose(encode(kind, tables[name]), expected, 1e-9, err_msg=message)
            if training_format in ("csv", "xlsx", "pandas"):
                assert_allclose(encode(kind, first_rows[name]), expected[:2], 1e-9, err_msg=message)


@pytest.mark.parametrize("scale", [0.01, 1])
def test_a_workbook_may_hold_percentages_as_fractions_or_points(scale, fit_table, encode, tmp_path):
    points = np.random.default_rng(0).uniform(5, 30, 100).round(1)
    texts = pl.DataFrame({"rate": [f"{value}%" for value in points]})
    pl.DataFrame({"rate": points * scale}).write_excel(path := tmp_path / "t.xlsx")
    assert_allclose(encode(fit_table(texts), path)[:, 0], points)
    assert_allclose(encode(fit_table(path), texts)[:, 0], points * scale)


def test_a_workbook_may_hold_durations_as_unformatted_days(fit_table, encode, tmp_path):
    frame = pd.DataFrame({"wait": generate_durations(np.random.default_rng(0), 60, 3_000)})
    frame.to_excel(path := tmp_path / "t.xlsx", index=False)
    for kind in fit_table(frame), fit_table(path):
        assert_allclose(encode(kind, path), encode(kind, frame))


def test_parts_with_different_data_types_are_joined(fit_table, tmp_path):
    frame = pd.DataFrame({"wait": generate_durations(np.random.default_rng(0), 60, 3_000)})
    frame[:40].to_csv(tmp_path / "a.csv", index=False)
    pl.DataFrame({"wait": frame.wait[40:].to_numpy("m8[us]")}).write_parquet(tmp_path / "b.parquet")
    assert vars(fit_table(tmp_path).schema.columns[0]) == vars(fit_table(frame).schema.columns[0])
