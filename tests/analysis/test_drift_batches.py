"""`drift` with a model that was fitted on past batches."""

import io
import json
import sys
from datetime import date, timedelta
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import samples

from oddbits import Detector, OddbitsError, load, report
from oddbits.cli import run
from oddbits.pipeline import batches

PAST_COUNT = 28
# The fastest model, for the tests that do not depend on the scores.
create_detector = partial(Detector, model="marginal")


def create_day(day, row_count=300, day_effect=0.15):
    """Rows with a shared effect on `amount`, and fewer of them on weekends."""
    rng = np.random.default_rng(day + 100)
    count = rng.poisson(row_count * (0.6 if day % 7 > 4 else 1))
    return pd.DataFrame(
        {
            "date": str(date(2024, 1, 1) + timedelta(day)),
            "amount": rng.lognormal(3 + day_effect * rng.normal(), 0.5, count).round(2),
            "weight": rng.normal(70, 8, count).round(1),
            "city": rng.choice(["Oslo", "Lima", "Pune"], count),
        }
    )


def create_days(start, stop, **options):
    return pd.concat([create_day(day, **options) for day in range(start, stop)], ignore_index=True)


@cache
def get_detector(past_count=PAST_COUNT, **options):
    return Detector(sample=1_200, **options).fit(create_days(0, past_count))


def replace_values(rows, column, fraction, value):
    return rows.assign(
        **{column: rows[column].mask(np.arange(len(rows)) < fraction * len(rows), value)}
    )


def get_names(drift):
    return [check.name for check in drift.checks]


FAULTS = {
    "unit": (lambda rows: rows.assign(weight=rows.weight * 2.2), "weight", "weight above"),
    "nulls": (
        lambda rows: replace_values(rows, "weight", 0.3, None),
        "weight",
        "is missing in 30%",
    ),
    "null category": (lambda rows: replace_values(rows, "city", 0.3, None), "city", "is missing"),
    "new category": (
        lambda rows: replace_values(rows, "city", 0.1, "Rome"),
        "city",
        "new category",
    ),
    "lost category": (lambda rows: rows[rows.city != "Lima"], "city", "is Lima in 0%"),
    "duplicates": (lambda rows: pd.concat([rows, rows[:60]]), "duplicate rate", "against 0%"),
    "lost rows": (lambda rows: rows[:30], "row count", "row count is 30"),
    "stale": (lambda rows: rows.assign(date="2024-01-10"), "stale batch", "is 2024-01-10"),
    "replay": (
        lambda rows: create_day(3)[::-1].assign(date=rows.date[0]),
        "replayed batch",
        "same rows as 2024-01-04",
    ),
}


def test_history_counts_all_rows_despite_subsampling():
    history = get_detector().fitted_.batch_history
    assert history.row_counts.tolist() == [len(create_day(day)) for day in range(PAST_COUNT)]
    assert "28 past days of the column date" in str(get_detector().summary())


@pytest.mark.parametrize("past_count", [10, PAST_COUNT])
def test_clean_days_pass(past_count):
    results = [get_detector(past_count).drift(create_day(day)) for day in range(30, 50)]
    assert sum(drift.shifted for drift in results) <= 1
    assert bool(results[0].notes) == (past_count < 19)


@pytest.mark.parametrize("past_count", [10, PAST_COUNT])
@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named(fault, past_count):
    transform, name, text = FAULTS[fault]
    drift = get_detector(past_count).drift(transform(create_day(35)))
    assert drift.shifted and name in get_names(drift) and text in str(drift)
    values = json.loads(json.dumps(drift.to_dict(), allow_nan=False))
    key = "columns" if name in ("weight", "city") else "statistics"
    assert name in [entry["name"] for entry in values[key]]
    assert name in [entry["name"] for entry in values["checks"]]


def test_several_days_are_tested_separately():
    week = [create_day(day) for day in range(35, 42)]
    drift = get_detector().drift(pd.concat(week).sample(frac=1, random_state=0))
    assert not drift.shifted and drift.batch_count == 7
    week[2] = replace_values(week[2], "weight", 0.3, None)
    drift = get_detector().drift(pd.concat(week))
    assert drift.shifted and {check.batch for check in drift.checks} == {"2024-02-07"}


@pytest.mark.parametrize("count", [1, 10, 40])
def test_sample_of_a_day_fails_only_the_row_count(count):
    for day in range(35, 40):
        assert get_names(get_detector().drift(create_day(day)[:count])) == ["row count"]


def test_late_and_undated_rows_join_their_batch():
    rows = replace_values(create_day(35), "date", 0.01, "2024-01-28")
    rows.loc[20, "date"] = None
    drift = get_detector().drift(rows)
    assert not drift.shifted and drift.batch_count == 1


def test_holdout_of_the_training_period_passes():
    rows = create_days(0, PAST_COUNT)
    is_held_out = np.random.default_rng(0).random(len(rows)) < 0.2
    detector = Detector(sample=1_200).fit(rows[~is_held_out])
    assert not detector.drift(rows[is_held_out]).shifted
    assert "weight" in get_names(detector.drift(rows[is_held_out].assign(weight=0)))


@pytest.mark.parametrize("option", ["group", "time", "batch"])
def test_option_on_the_date_column_keeps_the_history(option):
    detector = get_detector(**{option: "date"})
    assert not detector.drift(create_days(35, 38)).shifted
    assert "weight" in get_names(detector.drift(FAULTS["nulls"][0](create_day(35))))
    if option != "batch":
        assert not detector.drift(create_day(35).drop(columns="date")).shifted


def test_timestamps_are_divided_into_days():
    def add_times(rows):
        seconds = np.random.default_rng(0).integers(86_400, size=len(rows))
        return rows.assign(date=pd.to_datetime(rows.date) + pd.to_timedelta(seconds, "s"))

    detector = create_detector(sample=1_200).fit(add_times(create_days(0, PAST_COUNT))[:-170])
    assert len(detector.fitted_.batch_history) == PAST_COUNT - 1  # The last day is incomplete.
    rows = add_times(create_day(35))
    assert not detector.drift(rows.assign(date=rows.date + pd.Timedelta(hours=9))).shifted


def test_trends_pass_but_a_change_of_unit_fails():
    def create_trending_day(day):
        rows, rng = create_day(day, 200 + 3 * day), np.random.default_rng(day)
        celsius = 0.3 * day + 2 * rng.normal() + rng.normal(size=len(rows))
        return rows.assign(celsius=celsius.round(1), weight=rows.weight + 0.05 * day)

    detector = Detector(sample=1_200).fit(pd.concat(map(create_trending_day, range(40))))
    assert sum(detector.drift(create_trending_day(day)).shifted for day in range(40, 100, 3)) <= 1
    rows = create_trending_day(45)
    drift = detector.drift(rows.assign(celsius=rows.celsius * 1.8 + 32))
    assert "celsius mean is" in str(drift) and drift.columns[0].name == "celsius"


def test_usual_turnover_of_categories_passes():
    def add_version(day):
        return create_day(day).assign(version=f"release-{day // 5}")

    detector = Detector(sample=1_200).fit(pd.concat(map(add_version, range(PAST_COUNT))))
    assert not detector.drift(add_version(40)).shifted


def test_nulls_are_detected_despite_past_outages():
    rows = create_days(0, PAST_COUNT)
    is_outage = rows.date.isin(["2024-01-09", "2024-01-19"])
    rows.loc[rows.index[is_outage][::2], ["amount", "weight"]] = None
    drift = create_detector(sample=1_200).fit(rows).drift(FAULTS["nulls"][0](create_day(35)))
    assert "weight alone is missing in 30%" in str(drift)


def test_independent_rows_keep_the_power_of_the_two_sample_test():
    detector = Detector().fit(create_days(0, 40, row_count=30, day_effect=0))
    rows = create_days(40, 80, row_count=30, day_effect=0)
    assert not detector.drift(rows).shifted
    assert detector.drift(rows.assign(weight=rows.weight + 3)).columns[0].name == "weight"


def test_batch_column_of_labels_is_not_modelled_or_stored(tmp_path):
    def add_labels(rows):
        return rows.assign(export="export-" + rows.pop("date").str.replace("-", "x"))

    create_detector(batch="export", sample=1_200).fit(add_labels(create_days(0, 20))).save(
        tmp_path / "m"
    )
    assert b"export-2024" not in (tmp_path / "m").read_bytes()
    detector = load(tmp_path / "m")
    assert not detector.drift(add_labels(create_days(35, 38))).shifted
    drift = detector.drift(add_labels(create_day(35)[:20]))
    assert drift.checks[0].batch == "export-2024x02x05"


@pytest.mark.parametrize(("prefix", "expected_count"), [("orders", 12), ("part", 0)])
def test_numbered_files_are_batches_unless_they_are_shards(tmp_path, prefix, expected_count):
    for day in [*range(12), 14, 15, 16]:
        directory = tmp_path / ("past" if day < 12 else "new")
        directory.mkdir(exist_ok=True)
        rows = create_day(day, day_effect=0.15 * bool(expected_count)).drop(columns="date")
        rows[: 20 if day == 15 else None].to_csv(directory / f"{prefix}-{day}.csv", index=False)
    drift = create_detector(sample=1_200).fit(tmp_path / "past").drift(tmp_path / "new")
    assert drift.past_batch_count == expected_count
    expected_batches = [str(tmp_path / "new" / "orders-15.csv")] if expected_count else []
    assert [check.batch for check in drift.checks] == expected_batches


def test_log_files_are_batches(tmp_path):
    for day in range(8):
        (tmp_path / f"app-{day}.log").write_text(
            "\n".join(samples.generate_inliers("log", 100, day))
        )
    detector = Detector("log").fit(tmp_path)
    assert not detector.drift(samples.generate_inliers("log", 100, 20)).shifted
    assert detector.drift(samples.generate_outliers("log", 100, 20)).shifted
    assert "replayed batch" in get_names(detector.drift(tmp_path / "app-3.log"))


def test_calibrate_replaces_the_history(caplog):
    detector = create_detector(sample=1_200).fit(create_days(0, 10))
    assert detector.drift(create_day(35, 3_000)).shifted
    detector.calibrate(create_days(14, 21, row_count=3_000))
    assert not detector.drift(create_day(35, 3_000)).shifted
    assert get_names(detector.drift(create_day(35))) == ["row count"]
    assert detector.calibrate(create_days(21, 23)).drift(create_day(35)).past_batch_count == 0
    assert "needs at least 5 batches" in caplog.text


def test_batch_option_is_validated():
    assert get_detector(batch="none").fitted_.batch_history is None
    with pytest.raises(OddbitsError, match=r"needs at least 5 batches .* has 3"):
        create_detector(batch="city", sample=300).fit(create_days(0, 3))
    with pytest.raises(OddbitsError, match="no column"):
        Detector(batch="day").fit(create_days(0, 3))
    with pytest.raises(OddbitsError, match="batch is set at fit"):
        get_detector().drift(create_day(35), batch="city")


def test_batch_count_is_bounded(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_COUNT", 30)
    rows = create_days(0, 40, row_count=40).sample(frac=1, random_state=0)
    detector = create_detector(sample=300).fit(rows)
    expected_counts = [len(create_day(day, 40)) for day in range(10, 40)]
    assert detector.fitted_.batch_history.row_counts.tolist() == expected_counts
    with pytest.raises(OddbitsError, match="at most 30 batches"):
        detector.drift(rows)


def test_result_does_not_depend_on_chunks_or_float32(tmp_path, monkeypatch):
    rows = FAULTS["duplicates"][0](create_day(35, 1_500))
    expected = [str(check) for check in get_detector().drift(rows).checks]
    monkeypatch.setattr("oddbits.io.tables.source.TableSource.get_chunk_row_count", lambda _: 256)
    drift = get_detector().drift(rows.astype({"amount": "float32", "weight": "float32"}))
    assert expected and [str(check) for check in drift.checks] == expected


def test_command_fits_from_standard_input_and_fails_on_a_check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = create_days(0, 10).to_csv(index=False).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text))))
    assert run(["fit", "-", "--kind", "table", "--sample", "1200", "-o", "model"]) == 0
    create_day(35)[:30].to_csv("sample.csv", index=False)
    assert run(["drift", "model", "sample.csv", "--fail-on", "columns,duplicates,stale"]) == 0
    assert run(["drift", "model", "sample.csv", "--fail-on", "rows:50%"]) == 1
    assert run(["drift", "model", "sample.csv", "--fail-on", "shifted"]) == 1
    assert "row count is 30" in capsys.readouterr().out
    get_detector(batch="none").save("model")
    assert run(["drift", "model", "sample.csv", "--fail-on", "rows"]) == 2


def test_report_plots_each_failed_statistic():
    drift = get_detector().drift(replace_values(create_day(35)[:40], "weight", 0.9, None))
    figures = report.figures(drift)
    assert len(drift.failed_statistics) >= 2
    for index, [check] in enumerate(drift.failed_statistics, 1):
        past_line, failed_line = figures[f"history {index}"].axes[0].lines
        assert len(past_line.get_ydata()) == PAST_COUNT
        assert list(failed_line.get_ydata()) == [check.value]
    page = report.html(drift)
    assert page.count("The history of a statistic") == len(drift.failed_statistics)
    assert "row count is 40" in page
