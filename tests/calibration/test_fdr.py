import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.fdr import (
    compute_confident_threshold,
    compute_fdr_threshold,
    compute_min_confident_alpha,
    compute_p_value_bounds,
    count_required_samples,
)


def calibrate_uniform(rng, size, lengths=1):
    """Calibrate on scores whose true tail probability is 1 − score."""
    return Calibration.from_scores(rng.random(size), np.arange(size) % lengths, "held-out")


def select_discoveries(calibration, scores, fdr, confidence=None):
    p_values = calibration.compute_p_values(scores, np.zeros(len(scores)))
    values, counts = np.unique(p_values, return_counts=True)
    bounds = compute_p_value_bounds(calibration, values, confidence) if confidence else values
    return p_values <= compute_fdr_threshold(values, counts, fdr, bounds)


@given(st.lists(st.integers(1, 97), min_size=1, max_size=60), st.sampled_from([0.05, 0.2, 0.5]))
def test_counting_selects_what_benjamini_hochberg_does(ranks, fdr):
    p_values = (np.array(ranks) / 97) ** 2
    values, counts = np.unique(p_values, return_counts=True)
    threshold = compute_fdr_threshold(values, counts, fdr, values)
    assert ((p_values <= threshold) == (stats.false_discovery_control(p_values) <= fdr)).all()


@pytest.mark.parametrize("outlier_count", [0, 100, 500])
def test_the_false_discovery_rate_holds(outlier_count):
    rng, false_fractions, true_counts = np.random.default_rng(0), [], []
    for _ in range(400):
        scores = np.concatenate(
            [1 - rng.random(outlier_count) / 200, rng.random(1_000 - outlier_count)]
        )
        flagged = select_discoveries(calibrate_uniform(rng, 500), scores, 0.2)
        false_fractions.append(flagged[outlier_count:].sum() / max(flagged.sum(), 1))
        true_counts.append(flagged[:outlier_count].sum())
    assert np.mean(false_fractions) <= 0.2 * (1 - outlier_count / 1_000) + 2 * stats.sem(
        false_fractions
    )
    assert np.mean(true_counts) >= 0.9 * outlier_count


@pytest.mark.parametrize(("size", "lengths"), [(300, 1), (2_000, 1), (1_500, 3)])
def test_a_confident_threshold_holds_for_one_calibration_set(size, lengths):
    rng = np.random.default_rng(0)
    fits = [calibrate_uniform(rng, size, lengths) for _ in range(500)]
    threshold = compute_confident_threshold(fits[0], 0.05, 0.9)
    assert len(fits[0].strata) == lengths
    assert (
        0.02 < np.mean([1 - fit.compute_thresholds(threshold).min() > 0.05 for fit in fits]) <= 0.12
    )
    assert np.mean([1 - fit.compute_thresholds(0.05).min() > 0.05 for fit in fits]) > 0.35


def test_the_required_sample_count_is_minimal():
    rng = np.random.default_rng(0)
    assert count_required_samples(calibrate_uniform(rng, 9), 0.01, 0.95) == 299
    assert compute_confident_threshold(calibrate_uniform(rng, 298), 0.01, 0.95) == 0
    assert compute_confident_threshold(calibrate_uniform(rng, 299), 0.01, 0.95) == 1 / 300
    small = calibrate_uniform(rng, 50)
    rate = compute_min_confident_alpha(small, 0.95)
    assert compute_confident_threshold(small, rate, 0.95) == 1 / 51


def test_confident_p_values_all_hold_at_once():
    rng = np.random.default_rng(0)
    bounds = compute_p_value_bounds(calibrate_uniform(rng, 200), np.arange(1, 201) / 201, 0.9)
    violations = (np.sort(rng.random((4_000, 200))) > bounds).any(1)
    assert violations.mean() == pytest.approx(0.1, abs=0.015)
