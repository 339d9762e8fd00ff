import json

import numpy as np
import pandas as pd
import pytest
import samples

from oddbits import Detector, OddbitsError


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_table(1000))


@pytest.fixture(scope="module")
def stream():
    parts = (
        samples.generate_table(150, 1),
        samples.generate_outliers("table", 30, 2),
        samples.generate_table(150, 3),
    )
    return pd.concat(
        [*parts, samples.generate_table(30, 4).assign(country="FR")], ignore_index=True
    )


@pytest.mark.parametrize("kind", samples.KINDS)
def test_change_raises_an_alarm_for_every_kind(kind):
    monitor = (
        Detector(kind, alpha=0.05, steps=5).fit(samples.generate_inliers(kind, 300)).monitor(10_000)
    )
    result, alarms = monitor.assess(samples.generate_inliers(kind, 60, 1))
    assert (len(result), alarms) == (60, [])
    alarm, *_ = monitor.update(samples.generate_outliers(kind, 200, 2))
    assert 40 <= alarm.start <= 70
    assert 60 <= alarm.index < (260 if monitor.fitted.kind.is_stateful else 80)
    assert alarm.examples[0]["index"] >= 60
    assert alarm.examples[0]["reason"]
    json.dumps(alarm.to_dict(), allow_nan=False)


def test_each_change_raises_one_alarm_that_names_its_column(detector, stream):
    first, second = detector.monitor(100_000).update(stream)
    assert (first.changes[0].name, first.changes[0].values) == ("weight", "is high")
    assert "country is new or unreadable" in second.reason
    assert 145 <= first.start <= 150 <= first.index <= 155
    assert 325 <= second.start <= 330 <= second.index <= 335


def test_lasting_change_raises_a_reminder_every_run_length(detector):
    monitor = detector.monitor(200)
    indices = [alarm.index for alarm in monitor.update(samples.generate_outliers("table", 700))]
    assert np.diff(indices) == pytest.approx([200] * 3, abs=3)
    assert monitor.is_alarming
    monitor.update(samples.generate_table(30, 1))
    assert not monitor.is_alarming


def test_repeated_rows_raise_no_false_alarm():
    rng = np.random.default_rng(0)
    monitor = Detector().fit(rng.normal(size=(2000, 2)).round()).monitor(100_000)
    assert monitor.update(rng.normal(size=(5000, 2)).round()) == []
    assert monitor.update(3 * rng.normal(size=(50, 2)).round())


def test_unreadable_samples_raise_an_alarm():
    monitor = Detector().fit(samples.generate_text(200)).monitor()
    (alarm,) = monitor.update([None] * 20)
    assert "100% are unreadable" in alarm.reason
    assert alarm.examples[0]["score"] is None


@pytest.mark.parametrize("adaptive", [False, True])
def test_restored_monitor_continues_identically(detector, stream, tmp_path, adaptive):
    alarms = []
    for start in range(0, len(stream), 19):
        monitor = detector.monitor(500, adaptive=adaptive, state=tmp_path / "state")
        alarms += monitor.update(stream[start : start + 19])
        monitor.save(tmp_path / "state")
    uninterrupted = detector.monitor(500, adaptive=adaptive)
    expected = uninterrupted.update(stream)
    assert [(a.index, a.start, a.reason) for a in alarms] == [
        (a.index, a.start, a.reason) for a in expected
    ]
    assert len(alarms) >= 2
    assert [alarm.id for alarm in alarms] == [alarm.id for alarm in expected]
    assert monitor.events() == uninterrupted.events()
    assert monitor.statistic == uninterrupted.statistic


def test_foreign_or_damaged_state_is_rejected_and_kept(detector, tmp_path):
    detector.monitor(500).save(path := tmp_path / "state")
    with pytest.raises(OddbitsError, match="another model, run length"):
        detector.monitor(501, state=path)
    for content in path.read_bytes()[:100], b"[]", b"\xff", b"":
        path.write_bytes(content)
        with pytest.raises(OddbitsError, match="damaged"):
            detector.monitor(500, state=path)
        assert path.read_bytes() == content


def test_adaptive_threshold_follows_slow_drift_but_not_a_jump():
    rng = np.random.default_rng(0)
    detector = Detector().fit(rng.normal(size=(2000, 2)))
    drifting = rng.normal(size=(15_000, 2)) + np.linspace(0, 2.5, 15_000)[:, None]
    fixed_result, fixed_alarms = detector.monitor(100_000).assess(drifting)
    monitor = detector.monitor(100_000, adaptive=True)
    result, alarms = monitor.assess(drifting)
    assert fixed_alarms
    assert fixed_result.flagged.mean() > 0.15
    assert not alarms
    assert 0.005 < result.flagged.mean() < 0.02
    assert monitor.update(rng.normal(size=(30, 2)) + 7)


def test_empty_part_of_a_stream_is_accepted():
    result, alarms = Detector("log").fit(samples.generate_log(200)).monitor().assess([])
    assert (len(result), alarms) == (0, [])


def test_invalid_arguments_are_rejected(detector):
    for run_length in (0, 1.5, True, 10**30):
        with pytest.raises(OddbitsError, match="run_length"):
            detector.monitor(run_length)
    with pytest.raises(OddbitsError, match="bare str"):
        Detector().fit(samples.generate_text(200)).monitor().update("one line")


def test_each_incident_has_its_times_and_is_resolved(detector, stream):
    monitor = detector.monitor(100_000)
    alarms, (first, second) = monitor.update(stream), monitor.events()
    assert [(event.number, event.start) for event in (first, second)] == [
        (alarm.event_number, alarm.start) for alarm in alarms
    ]
    assert (first.state, second.state) == ("resolved", "open") and 179 <= first.end < 200
    assert first.count >= 28 and "weight" in first.reason
    assert alarms[0].examples[0]["findings"][0]["text"] in alarms[0].examples[0]["reason"]


def test_a_new_template_opens_another_incident_during_a_lasting_one():
    inliers = ["INFO request served", "INFO cache refreshed"] * 300
    monitor = Detector("log").fit(inliers).monitor(10_000)
    assert monitor.update(inliers * 5) == []
    lines = ["ERROR disk is full"] * 200 + ["ERROR disk is full", "FATAL out of memory"] * 50
    alarms = monitor.update(lines)
    assert [alarm.keys for alarm in alarms] == [("ERROR disk is full",), ("FATAL out of memory",)]


def test_a_state_file_has_one_writer_and_stays_private(detector, tmp_path):
    detector.monitor().save(path := tmp_path / "state")
    assert path.stat().st_mode & 0o777 == 0o600
    first, second = detector.monitor(state=path), detector.monitor(state=path)
    first.update(samples.generate_table(5, 1))
    path.chmod(0o640)
    first.save(path)
    with pytest.raises(OddbitsError, match="another monitor has changed"):
        second.save(path)
    assert detector.monitor(state=path).sample_count == 5
    assert path.stat().st_mode & 0o777 == 0o640
