import json
from functools import cache

import numpy as np
import pytest
import samples

from oddbits import store
from oddbits.analysis.check import check_detector
from oddbits.cli import run
from oddbits.core.kind import Corruption
from oddbits.core.model import Training
from oddbits.core.options import ReadOptions
from oddbits.pipeline import DetectorConfig, fit_detector, score_all


@cache
def get_fitted(kind, model="auto", method="auto"):
    config = DetectorConfig(kind, model, method, training=Training(steps=30))
    return fit_detector(samples.generate_inliers(kind, 300), config, ReadOptions())


def check_to_json(detector, data, alpha=None):
    result = check_detector(detector, data, ReadOptions(), alpha)
    assert all(name in str(result) for name in result.blind_spots)
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_kind_has_simpler_more_complex_and_held_out_corruptions(kind):
    detector, data = get_fitted(kind), samples.generate_inliers(kind, 100, seed=1)
    result = check_to_json(detector, data, 0.1)
    assert (
        result["false_alarm_rate"] == score_all(detector, data, ReadOptions(), 0.1).flagged.mean()
    )
    corruptions = result["corruptions"]
    assert {"simpler", "more complex"} <= {corruption["effect"] for corruption in corruptions}
    assert any(corruption["caught"] > 0.8 for corruption in corruptions)
    assert not all(corruption["taught"] for corruption in corruptions)
    assert any(corruption["taught"] for corruption in corruptions) == bool(
        detector.score.corrupted_needs
    )
    assert result["blind_spots"] == [
        corruption["name"] for corruption in corruptions if corruption["caught"] < 0.5
    ]


def test_raw_likelihood_misses_simple_samples():
    result = check_to_json(
        get_fitted("dna", method="likelihood"), samples.generate_dna(40, seed=1), 0.05
    )
    assert "short repeat" in result["blind_spots"] and "random bases" not in result["blind_spots"]
    for corruption in result["corruptions"]:
        assert corruption["likelihood_caught"] == corruption["caught"] and not corruption["taught"]


def test_unchanged_samples_are_not_counted_as_missed(monkeypatch):
    def corrupt_ten_rows(batch, rng):
        return batch + 500 * (np.arange(len(batch)) < 10)[:, None] * [1, 0, 0, 0]

    corruptions = [
        Corruption("ten", "simpler", corrupt_ten_rows),
        Corruption("identity", "simpler", lambda b, _: b),
    ]
    detector = get_fitted("table")
    monkeypatch.setattr(type(detector.kind), "get_corruptions", lambda _: corruptions)
    result = check_to_json(detector, samples.generate_table(100, seed=1))
    assert [
        (corruption["items"], corruption["caught"]) for corruption in result["corruptions"]
    ] == [(10, 1)]
    assert result["notes"] == ["Skipped, since they change no sample: identity."]


def test_excess_false_alarms_are_reported():
    assert check_to_json(get_fitted("table"), samples.generate_table(50, seed=1))["calibrated"]
    result = check_to_json(get_fitted("table"), samples.generate_outliers("table", 50))
    assert not result["calibrated"] and "calibrate on it" in result["verdict"]


def test_max_rate_is_exceeded_with_the_stated_probability():
    detector, rng = get_fitted("table"), np.random.default_rng(0)
    max_rate = check_to_json(detector, samples.generate_table(500, seed=1), 0.05)["most_by_chance"]
    size = len(detector.calibration)
    thresholds = np.sort(rng.random((10_000, size)))[:, int(0.05 * (size + 1)) - 1]
    assert 0.002 < np.mean(rng.binomial(500, thresholds) / 500 > max_rate) < 0.007


def test_one_sample_with_a_model_without_likelihood():
    result = check_to_json(get_fitted("table", "neighbours"), samples.generate_table(1, seed=1))
    assert result["measured"] == 1 and result["likelihood_false_alarm_rate"] is None
    assert {corruption["likelihood_caught"] for corruption in result["corruptions"]} == {None}


def test_command_subsamples_and_rejects_unattainable_alpha(tmp_path, capsys):
    model, data_path, report_path = (
        tmp_path / name for name in ("model.oddbits", "rows.csv", "page.html")
    )
    store.save(get_fitted("table"), model)
    samples.generate_table(200, seed=1).to_csv(data_path, index=False)
    command = ["check", str(model), str(data_path)]
    assert (
        run([*command, "--sample", "50", "--alpha", "0.1", "--json", "--report", str(report_path)])
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["items"], result["measured"], result["alpha"]) == (200, 50, 0.1)
    assert "Undetected" in report_path.read_text(encoding="utf-8")
    assert run([*command, "--alpha", "0.0001"]) == 2
