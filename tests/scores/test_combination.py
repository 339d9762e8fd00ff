import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.core.score import Examples
from oddbits.numerics.ranking import auroc
from oddbits.scores.combination import Combination, HarmonicCombination, TailEstimator
from oddbits.scores.likelihood import Ratio, Statistic

SPAN = np.linspace(0, 20, 50)


def build_evidence(values, **more):
    return {"m.x": values, "dimensions": np.ones(len(values))} | more


@given(st.lists(st.integers(0, 2) | st.floats(-1e9, 1e9), min_size=1, max_size=200))
def test_a_tail_never_falls_and_never_saturates(scores):
    scores = np.array(scores, float)
    tail, far = TailEstimator.fit(scores), 2 * np.abs(scores).max() + 1
    assert (np.diff(tail(np.sort(scores))) >= 0).all()
    assert tail(np.array([scores.max()])) < tail(np.array([far])) < tail(np.array([2 * far]))


def test_single_precision_rounding_is_ignored_where_all_scores_tie():
    actual = TailEstimator.fit(np.full(100, 3.0))(np.array([3 + 1e-6, 3.01]))
    assert actual[0] == 0 and actual[1] > 100


def test_independent_members_sum_to_fishers_distribution():
    def draw_evidence(seed):
        first, second = np.random.default_rng(seed).normal(size=(2, 50_000))
        return build_evidence(first, **{"m.y": np.exp(second)})

    combined = Combination([Statistic("m.x"), Statistic("m.y")]).fit(Examples(draw_evidence(0)))
    levels = [0.5, 0.75, 0.9, 0.95]
    actual = np.quantile(2 * combined(draw_evidence(1)), levels)
    assert actual == pytest.approx(stats.chi2(4).ppf(levels), rel=0.04)


@pytest.mark.parametrize(("count", "discount"), [(30_000, 2.25), (500, 0.75)])
def test_only_a_small_ratio_surprisal_is_discounted_and_less_with_few_examples(count, discount):
    def build_image_evidence(values):
        return build_evidence(
            values, **{"m.log_prob": -values, "outline.edges": np.ones(len(values))}
        )

    normal = Examples(build_image_evidence(np.random.default_rng(0).exponential(size=count)))
    plain, ratio = (
        pytest.importorskip("oddbits.kinds.image.score")
        .ImageScore([Statistic("m.x"), Ratio("m")])
        .fit(normal)
        .compute_surprisals(build_image_evidence(SPAN))
        .T
    )
    assert ratio == pytest.approx(np.maximum(plain / 4, plain - discount))


def test_feature_density_recovers_a_gaussian():
    distribution = stats.multivariate_normal([1, -2], [[4, 1.5], [1.5, 1]], seed=0)
    score = (
        pytest.importorskip("oddbits.kinds.image.learned_features")
        .FeatureDensity(["m.x"], components=1)
        .fit(Examples(build_evidence(distribution.rvs(20_000))))
    )
    points = distribution.rvs(200)
    assert np.std(score(build_evidence(points)) + distribution.logpdf(points)) < 0.05


@pytest.mark.parametrize("shifts", [[2.0], [2.0, -1.5]])
def test_the_corruption_classifier_gives_the_log_ratio_of_the_densities(shifts):
    normal, *noises = np.random.default_rng(0).normal(size=(1 + len(shifts), 20_000, 1))
    copies = [
        build_evidence(noise + shift, corruption=np.full(len(noise), index))
        for index, (noise, shift) in enumerate(zip(noises, shifts, strict=True))
    ]
    score, x = (
        pytest.importorskip("oddbits.kinds.image.learned_features")
        .CorruptionClassifier(["m.x"])
        .fit(Examples(build_evidence(normal), copies)),
        np.arange(-2.0, 3),
    )
    expected = np.logaddexp.reduce([shift * x - shift**2 / 2 for shift in shifts])
    assert score(build_evidence(x[:, None])) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("weight", "max_loss"), [(0.98, 0.004), (0.5, 0.08)])
@pytest.mark.parametrize("poor_shift", [0, -3])
def test_a_poor_member_costs_a_harmonic_combination_little(weight, max_loss, poor_shift):
    rng = np.random.default_rng(0)

    def draw_evidence(good_shift, poor_shift):
        poor = rng.lognormal(poor_shift, size=20_000)
        return build_evidence(rng.normal(good_shift, size=20_000), **{"m.y": poor})

    members = [Statistic("m.x"), Statistic("m.y")]
    score = HarmonicCombination(members, [weight, 1 - weight]).fit(Examples(draw_evidence(0, 0)))
    inliers, outliers = draw_evidence(0, 0), draw_evidence(2.3, poor_shift)
    best_auroc = auroc(inliers["m.x"], outliers["m.x"])
    assert best_auroc - auroc(score(inliers), score(outliers)) < max_loss
    extreme = build_evidence(np.zeros(1), **{"m.y": np.array([1e3])})
    assert score(extreme) > np.quantile(score(inliers), 0.999)


@given(st.lists(st.integers(0, 2) | st.floats(-1e9, 1e9), min_size=1, max_size=200))
def test_a_harmonic_combination_is_finite_and_monotonic(scores):
    scores = np.sort(np.array(scores, float))
    score = HarmonicCombination([Statistic("m.x")]).fit(Examples(build_evidence(scores)))
    actual = score(build_evidence(np.r_[-1e30, scores, 1e30]))
    assert np.isfinite(actual).all() and (np.diff(actual) >= 0).all()
