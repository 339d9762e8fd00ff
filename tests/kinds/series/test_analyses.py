from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num

from oddbits import Detector, OddbitsError, report
from oddbits.analysis.timeline import MAX_BUCKET_COUNT, EventSummary, Trace
from oddbits.cli import run
from oddbits.core.events import EventPolicy
from oddbits.core.options import ReadOptions
from oddbits.dask import assess


@pytest.fixture
def shifted_frame(build_frame):
    frame = build_frame(5_000)
    frame.loc[3_000:3_200, "flow"] += 1
    return frame


@pytest.mark.parametrize("model", ["forecast", "persistence"])
def test_the_probabilities_of_the_next_value_sum_to_one(model):
    history = np.random.default_rng(0).normal(0, 3, 500).round()
    fitted, state = Detector("series").fit(history).fitted_, {}
    list(fitted.read(history[:, None], ReadOptions(stream_state=state)))
    batches = [
        next(fitted.read(np.array([[value]]), ReadOptions(stream_state=dict(state)))).batch
        for value in np.arange(-150.0, 151)
    ]
    log_prob = fitted.sources[model].statistics(np.concatenate(batches), ["log_prob"])["log_prob"]
    assert np.exp(log_prob).sum() == pytest.approx(1, abs=1e-3)


def test_model_bits_are_near_the_entropy_rate(detector, build_frame):
    result, entropy = detector.assess(build_frame(5_000)), np.log2(np.sqrt(2 * np.pi * np.e) * 160)
    assert entropy < result.model_bits.mean() < entropy + 0.3 < result.reference_bits.mean()


def test_diagnose_attributes_a_stuck_series_to_low_entropy(detector, build_frame):
    diagnosis = detector.diagnose(build_frame(1_000).assign(load=0.0, flow=0.0))
    assert diagnosis.other.entropy.at_most < 1 < 8 < diagnosis.normal.entropy.at_most
    assert diagnosis.other.kl.at_least > 5


def test_check_injects_the_five_changes_and_a_gross_spike(detector, build_frame):
    result = detector.check(build_frame(3_000))
    assert result.calibrated and len(result.corruptions) == 6 and not result.blind_spots


def test_drift_names_the_shifted_channel(detector, build_frame):
    frame = build_frame(3_000)
    assert not detector.drift(frame).shifted
    assert detector.drift(frame.assign(flow=frame["flow"] + 3)).columns[0].name == "flow"


def test_calibrate_keeps_the_false_alarm_rate(build_frame):
    detector = (
        Detector("series", time="time").fit(build_frame(1_000)).calibrate(build_frame(8_000, 2))
    )
    result = detector.assess(build_frame(8_000, 3))
    (threshold,) = detector.fitted_.calibration.compute_thresholds(0.01)
    assert 0.003 < np.mean(result.score > threshold) < 0.015 and result.flagged.mean() < 0.01


def test_audit_and_dask_refuse(detector, build_frame):
    with pytest.raises(OddbitsError, match="independent folds"):
        detector.audit(build_frame(500))
    dataframe = pytest.importorskip("dask.dataframe")
    with pytest.raises(OddbitsError, match="partitions"):
        assess(detector, dataframe.from_pandas(build_frame(500), npartitions=2))


def test_the_score_command_writes_events_and_a_report(
    detector, shifted_frame, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    detector.save("model")
    shifted_frame.to_csv("new.csv", index=False)
    assert (
        run(["score", "model", "new.csv", "--json", "--events", "e.csv", "--report", "r.html"]) == 0
    )
    events = pd.read_csv("e.csv", parse_dates=["start_time"])
    expected = pd.DataFrame(detector.assess(shifted_frame).events())
    for name in ("start", "end", "start_time", "count", "reason"):
        assert events[name].tolist() == expected[name].tolist()
    page = (tmp_path / "r.html").read_text()
    assert 'alt="The series"' in page and f"{len(events)} events" in page
    assert "flow: level shift up" in page
    assert run(["score", "model", "new.csv", "--events", "new.csv"]) != 0


def test_the_report_shades_the_events_and_escapes_names(build_frame):
    name = "<b>$\\x$"
    frame = build_frame(1_500)[["load"]].set_axis([name], axis=1)
    detector = Detector("series").fit(frame[:1_000])
    frame.loc[1_200:1_250, name] += 2
    summary = detector.tally(frame[1_000:])
    shading, _ = report.figures(summary)["series"].axes[0].collections
    spans = [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in shading.get_paths()]
    flagged = detector.assess(frame[1_000:]).flagged
    assert [row for span in spans for row in np.arange(*span)] == np.flatnonzero(flagged).tolist()
    assert flagged[205:240].all()
    assert name not in report.html(summary)


def test_the_report_draws_the_band_of_the_flagged_channel(detector, build_frame):
    frame = build_frame(400)
    frame.loc[100:, "flow"] += 2
    all_axes = report.figures(detector.tally(frame))["series"].axes
    assert [bool(axes.collections[0].get_paths()) for axes in all_axes] == [False, True]
    assert [len(axes.collections) for axes in all_axes] == [1, 2]
    heights = all_axes[1].collections[1].get_paths()[0].vertices[:, 1]
    assert frame["flow"].max() < heights.max() < frame["flow"].max() + 1.5


def test_the_report_shades_only_the_rows_of_each_channel(detector, build_frame):
    frame = build_frame(400)
    frame.loc[100, "load"] += 3
    frame.loc[300, "flow"] += 3
    for axes, row in zip(
        report.figures(detector.tally(frame))["series"].axes, (100, 300), strict=True
    ):
        (span,) = axes.collections[0].get_paths()
        assert span.vertices[:, 0].min() == pytest.approx(date2num(frame["time"][row]), abs=1e-3)


def test_the_fit_summary_has_no_backtest_of_unadapted_p_values(detector):
    assert detector.summary().to_dict()["backtest_false_alarm_rate"] is None


def test_the_summaries_are_bounded_and_independent_of_chunking(detector, shifted_frame):
    result = detector.assess(shifted_frame, alpha=0.2)
    result = replace(result, event_policy=EventPolicy())
    whole, chunked, events = Trace(), Trace(), EventSummary()
    whole.add_result(result)
    for start in range(0, len(result), 333):
        chunked.add_result(result[start : start + 333])
        events.add_result(result[start : start + 333])
    np.testing.assert_equal(chunked.columns, whole.columns)
    assert chunked.flagged_buckets == whole.flagged_buckets
    assert len(whole.columns["start"]) <= MAX_BUCKET_COUNT
    assert whole.columns["maximum"][:, 1].max() == shifted_frame["flow"].max()
    largest, count = events.get_events()
    assert len(largest) == 100 < count == len(result.events())
    assert max(result.events(), key=lambda event: event.count) in largest
