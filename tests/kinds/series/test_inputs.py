import numpy as np
import pandas as pd
import polars as pl
import pytest

from oddbits import Detector, OddbitsError


@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series, pl.Series])
def test_a_vector_is_one_channel(build_frame, convert):
    values = build_frame(600)["load"].to_numpy()
    expected = Detector("series").fit(values[:400, None]).assess(values[400:, None]).score
    detector = Detector("series").fit(convert(values[:400]))
    np.testing.assert_array_equal(detector.assess(convert(values[400:])).score, expected)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%Y-%m-%dT%H:%M:%SZ", "offset", "epoch"])
def test_time_spellings_give_the_same_scores(build_frame, tmp_path, spelling):
    frame = build_frame(1_500)
    expected = Detector("series", time="time").fit(frame[:1_000]).assess(frame[1_000:])
    if spelling == "epoch":
        times = (frame["time"] - pd.Timestamp(0)) // pd.Timedelta("1s")
    elif spelling == "offset":  # The local times are the same, and UTC is two hours behind.
        times = frame["time"].dt.strftime("%Y-%m-%d %H:%M+02:00")
    else:
        times = frame["time"].dt.strftime(spelling)
    frame.assign(time=times)[:1_000].to_csv(tmp_path / "training.csv", index=False)
    frame.assign(time=times)[1_000:].to_csv(tmp_path / "new.csv", index=False)
    result = (
        Detector("series", time="time").fit(tmp_path / "training.csv").assess(tmp_path / "new.csv")
    )
    np.testing.assert_array_equal(result.score, expected.score)
    offset = np.timedelta64(2 * (spelling == "offset"), "h")
    np.testing.assert_array_equal(result.time, expected.time - offset)


@pytest.mark.parametrize("step", [1, 0.25])
def test_the_time_may_be_a_number_and_the_id(build_frame, step):
    frame = build_frame(600).assign(time=step * np.arange(600), site="a")
    frame.loc[550, "load"] += 5
    detector = Detector("series", time="time", id="time").fit(frame[:500])
    assert detector.summary().to_dict()["data"]["site"] == "not modeled: not a number"
    assert 550 * step in [event.start_time for event in detector.assess(frame[500:]).events()]


def test_the_time_may_be_the_index(build_frame):
    frame = build_frame(600)
    expected = Detector("series", time="time").fit(frame[["time", "load"]]).assess(frame)
    series = frame.set_index("time")["load"]
    result = Detector("series", time="time").fit(series).assess(series)
    np.testing.assert_array_equal(result.score, expected.score)


def test_an_unreadable_row_is_an_error_and_counts_as_missing(detector, build_frame):
    frame = build_frame(300)
    damaged = frame.astype({"load": str})
    damaged.loc[100, "load"] = "broken"
    frame.loc[100, ["load", "flow"]] = np.nan
    result = detector.assess(damaged)
    assert result.status[100] == "error" and "broken" in result.reason[100]
    np.testing.assert_array_equal(result.score[101:], detector.assess(frame).score[101:])


def test_a_huge_value_has_a_bounded_effect(detector, build_frame):
    frame = build_frame(1_500)
    frame.loc[100, "load"] = 1e300
    result = detector.assess(frame)
    assert result.reason[100] == "load: spike up"
    assert np.isfinite(result.model_bits).all() and result.flagged[400:].mean() < 0.02


def test_sample_selects_the_latest_rows(build_frame):
    frame = build_frame(1_000)
    frame.loc[:499, "load"] += 100
    detector = Detector("series", time="time", sample=500).fit(frame)
    assert detector.assess(frame[:40]).flagged.all()


def test_newest_first_rows_are_scored_in_time_order_and_returned_in_input_order(build_frame):
    frame = build_frame(900).astype({"flow": str})
    frame.loc[700:, "load"] += 2
    frame.loc[650, "flow"] = "broken"
    training, new = frame[:600], frame[600:]
    expected = Detector("series", time="time").fit(training).assess(new)
    detector = Detector("series", time="time").fit(training[::-1])
    result = detector.assess(new[::-1])
    np.testing.assert_array_equal(result.p_value, expected.p_value[::-1])
    np.testing.assert_array_equal(detector.predict(new[::-1]) == -1, result.flagged)
    actual, expected = ([(e.start_time, e.state) for e in r.events()] for r in (result, expected))
    assert actual == expected and (new["time"][700], "baseline") in actual


def test_shuffled_times_are_rejected(detector, build_frame):
    frame = build_frame(200).sample(frac=1, random_state=0)
    with pytest.raises(OddbitsError, match="sort the series by time"):
        Detector("series", time="time").fit(frame)
    with pytest.raises(OddbitsError, match="sort the series by time"):
        detector.assess(frame)


@pytest.mark.parametrize("layout", ["fields", "date and hour", "date and time of day", "restated"])
def test_the_time_may_be_split_over_columns(build_frame, layout):
    frame = build_frame(1_200)[::2]
    times = frame["time"].dt
    fields = {name.title(): getattr(times, name) for name in ("year", "month", "day", "hour")}
    time_name, columns = {
        "fields": (None, fields),
        "date and hour": ("date", {"date": times.strftime("%Y-%m-%d"), "hr": times.hour}),
        "date and time of day": ("date", {"date": times.date, "at": times.strftime("%H:%M:%S")}),
        "restated": ("date", {"date": frame["time"], **fields}),
    }[layout]
    split = frame.drop(columns="time").assign(**columns)
    expected = Detector("series", time="time").fit(frame[:500]).assess(frame[500:])
    result = Detector("series", time=time_name).fit(split[:500]).assess(split[500:])
    np.testing.assert_array_equal(result.time, expected.time)
    np.testing.assert_array_equal(result.score, expected.score)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "site"}, "neither dates nor numbers"),
        ({"time": "absent"}, "absent"),
        ({"time": "time", "ignore": ["load", "flow"]}, "no numeric channel"),
        ({"group": "site"}, "group.*does not apply"),
        ({"sample": 5}, "at least 8"),
        ({"sample": 1}, "at least 8"),
    ],
)
def test_invalid_options_name_the_cause(build_frame, options, message):
    with pytest.raises(OddbitsError, match=message):
        Detector("series", **options).fit(build_frame(200).assign(site="a"))


def test_too_many_channels_are_rejected():
    with pytest.raises(OddbitsError, match="at most 200 channels"):
        Detector("series").fit(np.random.default_rng(0).normal(size=(20, 201)))
