import numpy as np
import pytest

from oddbits.core.score import Examples
from oddbits.scores.by_length import LengthNormalized
from oddbits.scores.likelihood import Statistic


def generate_evidence(lengths, rng):
    """Return the mean code length per symbol, with a fixed cost for each sample."""
    return {
        "m.x": (5 + rng.normal(size=len(lengths)) * lengths**0.5) / lengths,
        "dimensions": lengths,
    }


def measure_false_alarm_rate(score, inliers, lengths, rng):
    return np.mean(score(generate_evidence(lengths, rng)) > np.quantile(score(inliers), 0.95))


def test_short_and_long_samples_have_equal_false_alarm_rates():
    rng = np.random.default_rng(0)
    inliers = generate_evidence(np.exp(rng.uniform(2, 6, 5_000)).round(), rng)
    score = LengthNormalized(Statistic("m.x")).fit(Examples(inliers))
    for length in (10.0, 50.0, 300.0):
        assert measure_false_alarm_rate(
            score, inliers, np.full(5_000, length), rng
        ) == pytest.approx(0.05, abs=0.025)
    assert measure_false_alarm_rate(score.score, inliers, np.full(5_000, 10.0), rng) > 0.15


def test_unseen_lengths_stay_near_or_below_alpha():
    rng = np.random.default_rng(0)
    inliers = generate_evidence(np.full(2_000, 2_000.0), rng)
    score = LengthNormalized(Statistic("m.x")).fit(Examples(inliers))
    assert 0.03 < measure_false_alarm_rate(score, inliers, np.full(5_000, 800.0), rng) < 0.08
    assert measure_false_alarm_rate(score, inliers, np.full(5_000, 20_000.0), rng) < 0.01


def test_identical_samples_tie_and_a_higher_value_scores_higher():
    inliers = {"m.x": np.ones(200), "dimensions": np.full(200, 30.0)}
    score = LengthNormalized(Statistic("m.x")).fit(Examples(inliers))
    same, higher = score({"m.x": np.array([1.0, 1.1]), "dimensions": np.array([30.0, 30.0])})
    assert same == 0 < higher < np.inf
