import numpy as np
import pytest

from oddbits.calibration.range_test import Observations, RangeTest


def compute_p_values(values, past_count):
    """Test the rows after the first `past_count` on both sides, all at the next time step."""
    values = np.hstack([values, -values])
    times = np.minimum(np.arange(len(values)), past_count).astype(float)
    past, new = (
        Observations(values[rows], np.zeros_like(values[rows]), times[rows])
        for rows in (slice(past_count), slice(past_count, None))
    )
    width = values.shape[1]
    test = RangeTest(past, np.full(width, 1e-6), np.full(width, 1 / width))
    return test.calibrate(test.compute_tail_p_values(new)).min(1)


def measure_rate(draw, past_count, level, trial_count=300):
    p_values = [
        compute_p_values(draw((past_count + 20, 10)), past_count) for _ in range(trial_count)
    ]
    return np.mean(np.array(p_values) <= level)


@pytest.mark.parametrize("distribution", ["standard_normal", "standard_exponential", "uniform"])
@pytest.mark.parametrize(("past_count", "level"), [(19, 0.05), (59, 0.05), (9, 0.1)])
def test_attainable_level_holds(distribution, past_count, level):
    sample = getattr(np.random.default_rng(0), distribution)
    assert measure_rate(lambda shape: sample(size=shape), past_count, level) <= 1.2 * level


@pytest.mark.parametrize("distribution", ["lognormal", "standard_cauchy"])
def test_heavy_tails_add_at_most_the_rate_of_exempt_batches(distribution):
    sample = getattr(np.random.default_rng(0), distribution)
    assert measure_rate(lambda shape: sample(size=shape), 19, 0.05) <= 1.2 * 2 / 20


@pytest.mark.parametrize("past_count", [5, 10])
def test_tail_model_holds_unattainable_level_for_gaussian_statistics(past_count):
    assert measure_rate(np.random.default_rng(0).standard_normal, past_count, 0.05) <= 0.05


@pytest.mark.parametrize("past_count", [5, 10, 100])
def test_distant_value_is_rejected(past_count):
    values = np.random.default_rng(0).normal(size=(past_count + 1, 10))
    values[-1, 3] = -40
    assert compute_p_values(values, past_count)[0] <= 0.01


def test_p_value_does_not_increase_with_distance():
    values = np.zeros((80, 1))
    values[:30, 0], values[30:, 0] = np.random.default_rng(0).normal(size=30), np.arange(50) / 4
    p_values = compute_p_values(values, 30)
    assert p_values[0] == 1 and p_values[-1] < 0.001 and (np.diff(p_values) <= 0).all()


def test_trend_is_extrapolated_only_in_its_direction():
    times = np.arange(30.0)
    values = times + np.random.default_rng(0).normal(size=30)
    past = Observations(np.column_stack([values, -values]), np.zeros((30, 2)), times)
    new = Observations(np.array([[130.0, -130], [-70, 70]]), np.zeros((2, 2)), np.full(2, 130.0))
    p_values = RangeTest(past, np.zeros(2), np.full(2, 0.5)).compute_tail_p_values(new).min(1)
    assert p_values[0] > 0.05 > 0.001 > p_values[1]
