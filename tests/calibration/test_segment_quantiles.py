"""The mathematics of calibration within segments, against known distributions."""

import numpy as np
import pytest
from scipy import stats

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.fdr import compute_confident_threshold
from oddbits.calibration.screening import find_outlying_scores
from oddbits.calibration.segments import (
    SegmentCalibration,
    SegmentQuantiles,
    cross_fit_quantiles,
    find_outlying_in_segments,
)

ALPHA = 0.01


def calibrate(scores, codes):
    counts, is_outlying = np.bincount(codes), np.zeros(len(scores), bool)
    quantiles, surprisals = cross_fit_quantiles(scores, codes, len(counts), is_outlying)
    pooled = Calibration.from_scores(surprisals, np.ones(len(scores)), "held-out")
    return quantiles, SegmentCalibration(pooled.strata, pooled.edges, "held-out", np.unique(counts))


def compute_flags(quantiles, calibration, scores, codes):
    surprisals = quantiles(scores, codes)
    flags = calibration.compute_p_values(surprisals, np.ones(len(scores))) <= ALPHA
    assert np.array_equal(flags, surprisals > calibration.compute_thresholds(ALPHA)[0])
    return flags


@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon(), stats.lognorm(0.8)])
@pytest.mark.parametrize(("size", "segment_count"), [(10, 400), (40, 200), (400, 30)])
def test_segments_of_any_size_hold_both_error_rates(distribution, size, segment_count):
    rng = np.random.default_rng(size)
    locations, scales = rng.normal(0, 5, segment_count), rng.lognormal(0, 0.3, segment_count)
    codes = np.arange(segment_count).repeat(size)
    noise = distribution.rvs(len(codes), random_state=rng)
    fit = calibrate(locations[codes] + scales[codes] * noise, codes)
    codes = rng.integers(segment_count, size=40_000)
    inliers = locations[codes] + scales[codes] * distribution.rvs(len(codes), random_state=rng)
    assert 0.2 * ALPHA < compute_flags(*fit, inliers, codes).mean() < 1.3 * ALPHA
    outliers = locations + scales * distribution.isf(1e-5)
    assert compute_flags(*fit, outliers, np.arange(segment_count)).mean() > 0.85


def test_a_segment_does_not_use_the_rate_that_a_tied_one_leaves():
    rng = np.random.default_rng(0)
    codes = (np.arange(20_000) % 10 == 0).astype(int)
    fit = calibrate(codes * rng.exponential(size=len(codes)), codes)
    rate = compute_flags(*fit, rng.exponential(size=50_000), np.ones(50_000, int)).mean()
    assert 0.5 * ALPHA < rate < 1.5 * ALPHA
    assert compute_flags(*fit, np.array([0.0, 5.0]), np.zeros(2, int)).tolist() == [False, True]


def test_surprisals_increase_with_the_score_even_for_constant_or_unknown_segments():
    scores = np.r_[np.random.default_rng(0).normal(size=50), np.zeros(30), 7]
    quantiles = SegmentQuantiles.fit(scores, np.repeat([0, 1, 3], [50, 30, 1]), 4)
    grid = np.r_[-1e30, np.linspace(-20, 20, 999), 1e30]
    for code in range(-1, 4):
        assert (np.diff(quantiles(grid, np.full(len(grid), code))) > 0).all()


@pytest.mark.parametrize("minority_count", [10, 300])
def test_screening_finds_a_burst_but_not_a_minority(minority_count):
    scores = np.random.default_rng(0).exponential(size=5_000)
    codes = (np.arange(5_000) < minority_count).astype(int)
    scores += 50 * codes
    scores[3_000:3_100] = 80
    assert find_outlying_scores(scores)[:minority_count].all()
    is_outlying = find_outlying_in_segments(scores, codes)
    assert is_outlying[3_000:3_100].all()
    assert not is_outlying[:3_000].any()


def test_confidence_holds_in_the_smallest_segment_that_can_attain_it():
    codes = np.repeat([0, 1, 2], [10_000, 500, 20])
    _, calibration = calibrate(np.random.default_rng(0).normal(size=len(codes)), codes)
    threshold = compute_confident_threshold(calibration, ALPHA, 0.95)
    rank = round(threshold * 501)
    assert (
        stats.beta.cdf(ALPHA, rank, 501 - rank)
        >= 0.95
        > stats.beta.cdf(ALPHA, rank + 1, 500 - rank)
    )
