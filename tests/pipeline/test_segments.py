"""The `segment` option through every entry point, and for every kind of independent samples."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
import samples
import serving
from PIL import Image

from oddbits import Detector, OddbitsError, load, report
from oddbits.cli import run
from oddbits.core.segment_events import SegmentEventMerger

samples.require_kind("table")
ALPHA = 0.02
MARKUP = "=<b>\x1b\n"


def generate_sites(count, seed, sites=("large", "small"), shares=(0.9, 0.1)):
    """The second site has three times the noise, and another voltage."""
    rng = np.random.default_rng(seed)
    is_small = rng.random(count) < shares[1]
    frame = pd.DataFrame(
        rng.normal(size=(count, 2)) * (1 + 2 * is_small[:, None]), columns=["x", "y"]
    )
    volts = np.where(is_small, 110, 230) + rng.normal(size=count)
    return frame.assign(volts=volts, site=np.where(is_small, sites[1], sites[0])).round(3)


TRAINING, INLIERS = generate_sites(3_000, 0), generate_sites(4_000, 1, shares=(0.5, 0.5))


@pytest.fixture(scope="module")
def detector():
    return Detector(alpha=ALPHA, segment="site").fit(TRAINING)


def compute_rates(detector, frame):
    return pd.Series(detector.assess(frame).flagged).groupby(frame["site"].to_numpy()).mean()


def test_both_error_rates_hold_in_each_segment(detector):
    assert compute_rates(detector, INLIERS).between(0.2 * ALPHA, 1.5 * ALPHA).all()
    shifts = np.where(INLIERS["site"] == "small", 18, 6)
    assert compute_rates(detector, INLIERS.assign(x=shifts)[:200]).min() > 0.9


def test_a_fit_without_segments_names_the_category():
    unsegmented = Detector().fit(TRAINING)
    assert compute_rates(unsegmented, INLIERS)["small"] > 0.03
    assert "for small. --segment site" in str(unsegmented.summary())
    shuffled = TRAINING.assign(site=np.roll(TRAINING["site"], 1_000))[:1_500]
    assert "--segment" not in str(Detector().fit(shuffled).summary())


def test_a_row_that_is_usual_in_another_segment_is_flagged_with_that_reason(detector):
    rows = INLIERS.query("site == 'large'").assign(site="small")[:100]
    result = detector.assess(rows)
    assert result.flagged.mean() > 0.95
    assert "usual in other segments but rare in small" in result.reason[0]
    assert (result.findings[0][0].change, result.findings[0][0].column) == ("segment", "volts")


def test_a_table_sorted_by_segment_and_time_calibrates_each_segment():
    frame = TRAINING.sort_values("site", ascending=False)
    ordered = Detector(alpha=ALPHA, segment="site", time="order").fit(frame)
    assert ordered.summary().to_dict()["segments"]["small"] > 150
    assert compute_rates(ordered, INLIERS).between(0.1 * ALPHA, 2 * ALPHA).all()


def test_segments_with_the_same_rows_each_keep_their_calibration_samples():
    frame = pd.concat(TRAINING[:200].assign(site=site) for site in "ab")
    counts = Detector(segment="site").fit(frame).summary().to_dict()["segments"]
    assert counts["a"] == counts["b"] > 50


def test_every_decision_agrees_and_survives_saving(detector, tmp_path):
    rows = pd.concat([INLIERS[:500], INLIERS[:60].assign(y=40)], ignore_index=True)
    expected = detector.assess(rows)
    detector.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.segment == "site"
    assert loaded.assess(rows).to_pandas().equals(expected.to_pandas())
    assert np.array_equal(loaded.predict(rows) == -1, expected.flagged)
    assert loaded.assess(rows[7:8].to_dict("records")).p_value[0] == expected.p_value[7]
    for rule in ({"fdr": 0.1}, {"confidence": 0.9}):
        flagged = loaded.assess(rows, **rule).flagged
        assert flagged[500:].all()
        assert flagged[:500].sum() <= 10
    assert loaded.check(INLIERS[:1_000]).false_alarms.detector < 1.5 * ALPHA


def test_calibrate_adds_segments_and_keeps_those_that_it_lacks(detector, tmp_path):
    detector.save(tmp_path / "model")
    sites = ("large", "added")
    calibrated = load(tmp_path / "model").calibrate(generate_sites(3_000, 2, sites, (0.7, 0.3)))
    rows = pd.concat([INLIERS, generate_sites(2_000, 3, sites, (0, 1))])
    rates = compute_rates(calibrated, rows)
    assert rates.index.tolist() == ["added", "large", "small"]
    assert rates.between(0.2 * ALPHA, 1.5 * ALPHA).all()


def test_new_and_vanished_segments_are_reported_once(detector, caplog):
    rows = generate_sites(1_000, 4, ("other", "small"), (1, 0))
    rows.loc[0, "x"] = 50
    rows.loc[500:, "site"] = "large"
    with caplog.at_level(logging.WARNING, "oddbits"):
        result = detector.assess(rows)
        detector.assess(INLIERS.query("site == 'large'")[:5])
    assert [message.split(". ")[0] for message in caplog.messages] == [
        "New segments: other",
        "Vanished segments, which have no samples: small.",
    ]
    assert result.flagged[0]
    assert result.flagged[:500].mean() < ALPHA
    summary = detector.tally(rows).to_dict()
    assert (summary["new_segments"], summary["vanished_segments"]) == (["other"], ["small"])


def test_drift_names_a_segment_and_passes_inliers(detector):
    rows = generate_sites(600, 5)
    assert not detector.drift(rows).shifted
    drift = detector.drift(rows.assign(x=rows["x"] + 30 * (rows["site"] == "small")))
    assert [change[:2] for change in drift.segments] == [("small", "is flagged")]
    assert "segment small is flagged" in drift.verdict
    renamed = detector.drift(rows.replace("small", "other"))
    assert renamed.shifted
    assert {change[:2] for change in renamed.segments} >= {
        ("other", "is new"),
        ("small", "has vanished"),
    }


def test_events_do_not_merge_between_segments_in_any_chunking(detector):
    rows = pd.DataFrame(
        {"x": 0.0, "y": 0.0, "volts": [230, 110] * 10, "site": ["large", "small"] * 10}
    )
    rows.loc[[2, 3, 4, 5, 6, 12], "x"] = 99
    result = detector.assess(rows)
    events = result.events()
    assert [(event.segment, event.start, event.end) for event in events] == [
        ("large", 2, 6),
        ("small", 3, 5),
        ("large", 12, 12),
    ]
    for size in (1, 3):
        merger = SegmentEventMerger()
        parts = [merger.add_result(result[start : start + size]) for start in range(0, 20, size)]
        assert sorted(sum(parts, []), key=lambda event: event.number) == events  # noqa: RUF017
    assert len(result[result.flagged].events()) == 3


def test_the_commands_write_segment_names_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = generate_sites(300, 6, ("a/b", MARKUP + "x"), (0.5, 0.5)).assign(rack=7)
    rows.to_csv("train.csv", index=False)
    rows.assign(x=99, rack=7.0).to_csv("new.csv", index=False)
    assert run(["fit", "train.csv", "--segment", "site", "--segment", "rack", "-o", "model"]) == 0
    assert run(["score", "model", "new.csv", "-o", "out.csv", "--events", "events.jsonl"]) == 0
    output = "".join(capsys.readouterr())
    assert "\x1b" not in output
    assert "New segments" not in output
    assert set(pd.read_csv("out.csv")["segment"]) == {r"a\/b/7", f"'{MARKUP}x/7"}
    assert len(pd.read_json("events.jsonl", lines=True)) == 2
    page = report.html(load("model").tally("new.csv"))
    assert "=&lt;b&gt;" in page
    assert "=<b>" not in page


def test_a_missing_or_unique_segment_column_is_an_error(detector):
    with pytest.raises(OddbitsError, match="alone in their segment"):
        Detector(segment="x").fit(TRAINING[:50])
    with pytest.raises(OddbitsError, match="no column site"):
        detector.assess(INLIERS.drop(columns="site"))


def test_the_monitor_passes_a_minority_and_names_the_segment_of_an_incident(detector):
    monitor, rows = detector.monitor(), INLIERS.query("site == 'small'")
    assert not monitor.update(rows[:200])
    assert monitor.update(rows[:30].assign(x=50))
    assert {event.segment for event in monitor.events()} == {"small"}


def test_the_service_has_labels_only_for_trained_segments(detector, tmp_path):
    sites = ["large", "small", "first", "second"]
    items = [{"x": 99, "y": 0, "volts": 230, "site": site} for site in sites]
    with serving.start_server(detector, tmp_path) as client:
        assert [row["segment"] for row in serving.score(client, items)] == sites
        for segment, count in (("small", 1), ("(other)", 2)):
            labels = {"segment": segment, "outcome": "flagged"}
            assert serving.get_metric(client, "segment_samples_total", **labels) == count
        assert serving.get_metric(client, "new_segments") == 2


def test_a_dask_frame_gives_the_same_rows(detector):
    dd = pytest.importorskip("dask.dataframe")
    from oddbits.dask import assess

    frame = assess(detector, dd.from_pandas(INLIERS[:300], 3)).compute(scheduler="sync")
    expected = detector.assess(INLIERS[:300])
    assert frame["segment"].tolist() == expected.segment.tolist()
    np.testing.assert_allclose(frame["p_value"], expected.p_value)


def generate_kind(kind, count, seed, names, directory):
    """Return inliers from two sources that alternate, and the arguments of `Detector`."""
    segments = names * (count // 2)
    if kind == "embedding":
        sources = [samples.generate_vectors(count, seed, center_seed=index) for index in (0, 1)]
    elif kind == "image":
        sources = [samples.generate_images(count, seed) // 2 + shift for shift in (0, 100)]
    else:
        sources = [samples.generate_text(count, seed), samples.generate_log(count, seed)]
    values = [sources[index % 2][index] for index in range(count)]
    if kind == "log":
        records = (
            {"log": value, "host": name} for value, name in zip(values, segments, strict=True)
        )
        return list(map(json.dumps, records)), {"segment": "host"}
    if kind != "image":
        frame = pd.DataFrame({"value": values, "source": segments})
        return frame, {"column": "value", "segment": "source"}
    paths = [directory / str(seed) / name / f"{index}.png" for index, name in enumerate(segments)]
    for path, pixels in zip(paths, values, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(path)
    return paths, {"segment": "directory", "model": "mixture", "method": "likelihood"}


@pytest.mark.parametrize("kind", ["embedding", "text", "log", "image"])
def test_each_kind_passes_inliers_and_flags_those_of_the_other_segment(kind, tmp_path):
    samples.require_kind(kind)
    data, arguments = generate_kind(kind, 300, 0, ["a", "b"], tmp_path)
    detector = Detector(kind, alpha=0.05, **arguments).fit(data)
    result = detector.assess(generate_kind(kind, 200, 1, ["a", "b"], tmp_path)[0])
    assert result.segment.tolist() == ["a", "b"] * 100
    assert max(result.flagged[::2].mean(), result.flagged[1::2].mean()) <= 0.1
    assert detector.assess(generate_kind(kind, 40, 2, ["b", "a"], tmp_path)[0]).flagged.mean() > 0.9


def test_the_host_of_a_syslog_line_is_a_segment_and_not_part_of_its_template():
    samples.require_kind("log")
    lines = [f"Dec 10 09:{i // 60:02}:{i % 60:02} gate sshd[{i}]: accepted" for i in range(200)]
    result = Detector(segment="host").fit(lines).assess([lines[0].replace("gate", "relay")])
    assert (result.segment[0], result.flagged[0]) == ("relay", False)
    with pytest.raises(OddbitsError, match="no record of the log has the field pod"):
        Detector(segment="pod").fit(lines)
