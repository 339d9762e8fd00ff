import math
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.sequential import BIN_COUNT, SequentialTest, estimate_block_length


def draw_autoregression(rng, count):
    return lfilter([math.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=count + 100))[100:]


GENERATORS = {
    "independent": lambda rng, count: rng.normal(size=count),
    "tied": lambda rng, count: rng.poisson(0.7, count).astype(float),
    "autoregressive": draw_autoregression,
}


def create_test(scores, run_length, seed=0, sizes=None):
    sizes = np.ones(len(scores)) if sizes is None else sizes
    return SequentialTest(Calibration.from_scores(scores, sizes, "held-out"), run_length, seed)


def find_detections(test, scores, sizes=None):
    sizes = np.ones(len(scores)) if sizes is None else sizes
    return test.update_state(test.create_state(), scores, sizes)


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("calibration_count", [20, 500])
def test_mean_run_length_is_at_least_the_requested_value(name, calibration_count):
    run_lengths = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        scores = rng.permutation(GENERATORS[name](rng, 5000))[:calibration_count]
        detections = find_detections(create_test(scores, 200, seed), GENERATORS[name](rng, 1000))
        run_lengths.append(detections[0].index + 1 if detections else 1000)
    assert 200 <= np.mean(run_lengths) < 900


@pytest.mark.parametrize("outlier_count", [0, 10])
def test_tied_low_scores_never_alarm_but_a_rise_does(outlier_count):
    test = create_test(np.repeat([0.0, 1.0], [500, outlier_count]), 100)
    assert not find_detections(test, np.zeros(20_000))
    assert find_detections(test, np.ones(20))[0].index <= 5


@pytest.mark.parametrize("run_length", [1_000, 43_200, 10**9])
def test_extreme_scores_alarm_at_once_despite_dependence(run_length):
    rng = np.random.default_rng(0)
    calibration = Calibration.from_scores(draw_autoregression(rng, 2000), np.ones(2000), "forward")
    test = SequentialTest(calibration, run_length, min_block_length=200)
    scores = draw_autoregression(rng, 600)
    scores[[100, 200, 201]], scores[500:] = 30, 30
    index, start = find_detections(test, scores)[0]
    assert start == 500 < index < 505


def test_one_sigma_shift_is_detected_and_located_within_15_samples():
    delays, start_errors = [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        test = create_test(rng.normal(size=1000), 1000, seed)
        scores = rng.normal(size=300) + (np.arange(300) >= 100)
        index, start = next(item for item in find_detections(test, scores) if item.index >= 100)
        delays.append(index - 99)
        start_errors.append(abs(start - 100))
    assert np.median(delays) <= 15
    assert np.median(start_errors) <= 4


@pytest.mark.parametrize("score", [50.0, math.nan])
def test_repeated_outlier_is_not_mistaken_for_dependence(score):
    test = create_test(np.random.default_rng(0).normal(size=1000), 1000)
    indices = [index for index, _ in find_detections(test, np.full(2000, score))]
    assert np.diff([0, *indices, 2000]).max() <= 5


def test_first_statistic_has_expectation_one_over_the_ranks():
    test, statistics = create_test(np.arange(30.0), 1000), []
    for score in np.arange(31) - 0.5:
        test.update_state(state := test.create_state(), np.array([score]), np.ones(1))
        statistics.append(test.get_statistic(state))
    assert np.mean(statistics) == pytest.approx(1)


def test_tied_sample_has_a_uniform_rank():
    bins = [
        create_test(np.zeros(3), 1000, seed).find_bins(np.zeros(1), np.ones(1), 0)[0]
        for seed in range(400)
    ]
    assert np.unique(bins, return_counts=True)[1] == pytest.approx([100] * 4, abs=30)


def test_each_length_is_ranked_in_its_own_stratum():
    rng = np.random.default_rng(0)
    sizes = np.repeat([10.0, 20.0], 600)
    test = create_test(sizes + rng.normal(size=1200), 10_000, sizes=sizes)
    long_scores = 20 + rng.normal(size=500)
    assert set(test.find_bins(long_scores, np.full(500, 20), 0) // BIN_COUNT) == {1}
    assert not find_detections(test, long_scores, np.full(500, 20))
    assert find_detections(test, long_scores, np.full(500, 10))[0].index < 5


def test_low_scores_do_not_make_later_inliers_alarm():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=5200) - 3 * (np.arange(5200) < 5000)
    assert not find_detections(create_test(rng.normal(size=200), 10_000), scores)


@given(st.lists(st.integers(0, 400), max_size=6))
def test_detections_do_not_depend_on_chunking(offsets):
    rng = np.random.default_rng(0)
    test = create_test(GENERATORS["tied"](rng, 100), 50)
    scores = GENERATORS["tied"](rng, 400) + (np.arange(400) > 300) + 50 * (np.arange(400) > 380)
    state, detections = test.create_state(), []
    for chunk in np.split(scores, sorted(offsets)):
        state = deepcopy(state)
        detections += test.update_state(state, chunk, np.ones(len(chunk)))
    assert detections == find_detections(test, scores) != []


def test_block_length_covers_the_autocorrelation_time_and_ignores_a_trend():
    rng = np.random.default_rng(0)
    assert 19 <= estimate_block_length(draw_autoregression(rng, 20_000)) <= 38
    assert estimate_block_length(rng.normal(size=2000) + np.linspace(0, 3, 2000)) < 1.3
