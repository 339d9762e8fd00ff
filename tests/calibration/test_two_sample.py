import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.calibration.baseline import Change, DriftBaseline, DriftStatistic
from oddbits.calibration.two_sample import TwoSampleTest, compute_fisher_p_value

DISTRIBUTIONS = {
    "continuous": lambda rng, count: rng.standard_cauchy(count),
    "counts": lambda rng, count: rng.poisson(3, count).astype(float),
    "mostly zero": lambda rng, count: rng.exponential(size=count) * (rng.random(count) < 0.05),
    "missing values": lambda rng, count: np.where(
        rng.random(count) < 0.3, np.nan, rng.random(count)
    ),
}


def build_test(calibration, batch, category_count=0, group_sizes=None):
    group_sizes = np.ones(len(calibration)) if group_sizes is None else group_sizes
    baseline = DriftBaseline.fit(
        [DriftStatistic(calibration, calibration, 1, category_count)], group_sizes
    )
    return TwoSampleTest(baseline, baseline.count_samples([batch]), len(batch))


def compute_p_value(*arguments, **options):
    return build_test(*arguments, **options).compute_p_values().min()


@given(st.integers(1, 400), st.integers(1, 100_000), st.floats(0, 1), st.floats(0, 1))
def test_closed_form_is_a_tight_bound_on_fishers_test(size, batch, fraction, batch_fraction):
    calibration, count = int(fraction * size), int(batch_fraction * batch)
    exact = stats.hypergeom.pmf(
        np.arange(calibration + 1), size + batch, size, calibration + count
    ).sum()
    (bound,) = compute_fisher_p_value(
        np.array([calibration]), np.array([size]), np.array([count]), batch
    )
    assert bound >= exact * (1 - 1e-6)
    assert exact > 0.005 or bound <= 1.15 * exact + 1e-300


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("size", "batch"), [(15, 10), (15, 20_000), (1_000, 10), (300, 3_000)])
def test_type_one_error_rate_holds(distribution, size, batch):
    rng, draw = np.random.default_rng(0), DISTRIBUTIONS[distribution]
    rejected = [compute_p_value(draw(rng, size), draw(rng, batch)) <= 0.1 for _ in range(100)]
    assert np.mean(rejected) <= 0.1


def test_duplicate_calibration_samples_count_once():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(size=50).repeat(10), rng.normal(size=2_000)) for _ in range(100)]
    assert np.mean([compute_p_value(*pair) <= 0.05 for pair in pairs]) > 0.3
    assert (
        np.mean([compute_p_value(*pair, group_sizes=np.full(500, 10)) <= 0.05 for pair in pairs])
        <= 0.05
    )


def test_unseen_rare_categories_are_not_a_shift():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(30):
        categories, calibration = np.unique(rng.zipf(1.7, 300), return_inverse=True)
        values = rng.zipf(1.7, 5_000)
        batch = np.where(np.isin(values, categories), np.searchsorted(categories, values), np.inf)
        rejected.append(
            compute_p_value(calibration.astype(float), batch, category_count=len(categories))
            <= 0.05
        )
    assert np.mean(rejected) <= 0.05


def test_missing_category_is_detected():
    rng = np.random.default_rng(0)
    test = build_test(rng.integers(20, size=1_000) * 1.0, rng.integers(19, size=1_000) * 1.0, 20)
    row = test.compute_region_p_values().argmin()
    assert test.compute_p_values().min() < 1e-6
    assert (test.baseline.change[row], test.baseline.start[row]) == (Change.LESS_FREQUENT, 19)


def test_power_for_small_location_shift_is_near_the_t_test():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(size=1_000), rng.normal(0.3, size=100)) for _ in range(150)]
    t_test_power = np.mean([stats.ttest_ind(*pair).pvalue <= 0.05 for pair in pairs])
    assert np.mean([compute_p_value(*pair) <= 0.05 for pair in pairs]) >= 0.75 * t_test_power


@pytest.mark.parametrize("distance", [1, 10])
def test_outlier_fraction_bound_is_valid_and_tight(distance):
    rng = np.random.default_rng(0)
    means = distance * (np.arange(2_000) < 200)
    pairs = ((rng.normal(size=500), rng.normal(means)) for _ in range(60))
    bounds = np.array([build_test(*pair).compute_min_outlier_fraction() for pair in pairs])
    assert np.mean(bounds <= 0.1) >= 0.95
    assert distance == 1 or bounds.min() >= 0.07


@given(st.lists(st.floats() | st.just(1.0), min_size=1, max_size=30), st.integers(0, 30))
def test_counts_are_additive_and_match_the_baseline(values, split_index):
    values = np.array([np.inf if value == -np.inf else value for value in values])
    baseline = DriftBaseline.fit([DriftStatistic(values, values, 1)], np.ones(len(values)))
    counts = baseline.count_samples([values])
    assert (
        baseline.count_samples([values[:split_index]])
        + baseline.count_samples([values[split_index:]])
        == counts
    ).all()
    assert (counts == baseline.counts).all()
    assert TwoSampleTest(baseline, counts, len(values)).compute_p_values().min() > 0.5
