"""Each method against the cases in which its value is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.svm import OneClassSVM

from oddbits import OddbitsError
from oddbits.core.score import METHODS, Choice, Examples
from oddbits.numerics.gram import of_layers
from oddbits.numerics.ranking import auroc
from oddbits.scores.dose import fit_marginal_densities, fit_one_class_svm
from oddbits.scores.gram import GramRanges
from oddbits.scores.typicality import batch_typicality

seeds = st.integers(0, 2**16)


def build_score(method, *gives, form="image", **options):
    return METHODS[method](Choice(form, "p", ("log_prob", *gives), "r"), **options)


def build_evidence(size=1, **statistics):
    named = {name.replace("_", ".", 1): np.asarray(v) for name, v in statistics.items()}
    return named | {"dimensions": np.full(len(next(iter(named.values()))), float(size))}


def build_gaussian_evidence(points):
    return build_evidence(points.shape[1], p_log_prob=stats.norm.logpdf(points).sum(1))


@pytest.mark.parametrize(
    "method", ["background-ratio", "complexity", "general-ratio", "local-ratio"]
)
def test_a_ratio_is_zero_for_equal_models_and_raw_likelihood_for_a_fixed_length(method):
    score, log_prob = build_score(method), np.random.default_rng(0).normal(-50, 9, 20)
    model_key, reference = score.needs
    assert model_key == "p.log_prob"
    assert not score({model_key: log_prob, reference: log_prob, "dimensions": 4}).any()
    fixed = score({model_key: log_prob, reference: np.full(20, -8.0), "dimensions": 4})
    assert fixed == pytest.approx((-8 - log_prob) / 4)


def test_typicality_of_a_gaussian_is_a_chi_square_deviation():
    rng = np.random.default_rng(0)
    score = build_score("typicality").fit(
        Examples(build_gaussian_evidence(rng.normal(size=(50_000, 10))))
    )
    points = rng.normal(size=(100, 10))
    expected = np.abs((points**2).sum(1) - 10) / 2
    assert 10 * score(build_gaussian_evidence(points)) == pytest.approx(expected, abs=0.03)


def test_typicality_detects_a_narrow_distribution_but_not_one_of_the_same_mean_likelihood():
    rng = np.random.default_rng(0)
    normal = build_gaussian_evidence(rng.normal(size=(2000, 64)))
    score = build_score("typicality").fit(Examples(normal))
    assert (
        auroc(score(normal), score(build_gaussian_evidence(rng.normal(0, 0.5, (500, 64))))) > 0.99
    )
    assert (
        auroc(score(normal), score(build_gaussian_evidence(rng.normal(0.6, 0.8, (500, 64))))) < 0.5
    )


def test_the_batch_threshold_is_the_chi_square_quantile():
    rng, size, width = np.random.default_rng(0), 10, 8
    normal = -build_gaussian_evidence(rng.normal(size=(4000, width)))["p.log_prob"]
    null_distances = np.abs(rng.chisquare(size * width, 400_000) - size * width) / (2 * size)
    actual = batch_typicality(normal, normal[:size], alpha=0.05)
    assert actual.threshold == pytest.approx(np.quantile(null_distances, 0.95), rel=0.06)


def test_batches_larger_than_the_inlier_set_keep_alpha():
    rng = np.random.default_rng(0)
    actual = [
        batch_typicality(rng.gamma(4, size=60), rng.gamma(4, size=300), 0.1, 99, seed)
        for seed in range(200)
    ]
    assert 0.05 < np.mean([test.atypical for test in actual]) < 0.17
    assert all(test.atypical == (test.p_value <= 0.1) for test in actual)
    assert not batch_typicality([0.1] * 30, [0.1] * 7, resamples=99).atypical


@pytest.mark.parametrize(
    "arguments",
    [([1] * 9, []), ([1, 2], [1]), ([1] * 9, [np.nan]), ([1] * 9, [1], 0.01, 50), ([[1]] * 9, [1])],
)
def test_the_batch_test_rejects_invalid_arguments(arguments):
    with pytest.raises(OddbitsError):
        batch_typicality(*arguments)


@given(st.floats(0, 3), st.floats(-5, 5))
def test_waic_of_two_shifted_gaussians(shift, x):
    score = build_score("waic", members=2)
    members = [stats.norm.logpdf([x], centre) for centre in (shift, -shift)]
    actual = score(dict(zip(score.needs, members, strict=True)) | {"dimensions": 1})
    expected = np.log(2 * np.pi) / 2 + (x**2 + shift**2) / 2 + shift**2 * x**2
    assert actual == pytest.approx([expected])


def test_waic_of_identical_members_is_raw_likelihood():
    score, log_prob = build_score("waic"), np.array([-3.0, -700.0])
    assert len(score.needs) == 5
    assert score(dict.fromkeys(score.needs, log_prob) | {"dimensions": 2}) == pytest.approx(
        -log_prob / 2
    )


@given(seeds)
def test_the_kernel_estimate_is_scotts(seed):
    values = np.random.default_rng(seed).gamma(3, size=400)
    (density,) = fit_marginal_densities(values[:, None])
    exact = stats.gaussian_kde(values, 400**-0.2 * values.std() / values.std(ddof=1))
    assert density(values[:50, None]) == pytest.approx(exact.logpdf(values[:50]), abs=0.01)


def test_dose_finds_the_chi_square_distribution_and_flags_the_mode():
    norms = np.random.default_rng(0).chisquare(50, (20_000, 1))
    score = build_score("dose", "summary").fit(Examples(build_evidence(p_summary=norms)))
    typical = np.array([[35.0], [50.0], [65.0]])
    assert score(build_evidence(p_summary=typical)) == pytest.approx(
        -stats.chi2.logpdf(typical[:, 0], 50), abs=0.08
    )
    assert score(build_evidence(p_summary=[[0.0]])) > score(build_evidence(p_summary=norms)).max()


def test_the_svm_variant_is_scikit_learns_on_whitened_statistics():
    rng = np.random.default_rng(0)
    free = rng.normal(size=(300, 2)) @ [[3, 1], [0, 0.2]]
    white = (free - free.mean(0)) @ np.linalg.cholesky(np.linalg.inv(np.cov(free.T, ddof=0)))
    svm = OneClassSVM(gamma="scale").fit(white)
    dependent = np.column_stack([free, free.sum(1)])
    (density,) = fit_one_class_svm(dependent)
    assert density(dependent) == pytest.approx(
        np.log(svm.score_samples(white) / svm.offset_), abs=1e-3
    )


@pytest.mark.parametrize("variant", ["kde", "svm"])
def test_dose_handles_constant_and_extreme_statistics_and_never_saturates(variant):
    states = np.column_stack([np.random.default_rng(0).normal(size=300), np.full(300, 7.0)])
    states[0, 0] = -1e200
    score = build_score("dose", "summary", variant=variant).fit(
        Examples(build_evidence(p_summary=states))
    )
    increasing = [[0, 7 + 1e-9], [3, 7], [50, 7], [5000, 7], [np.nan, 7]]
    actual = score(build_evidence(p_summary=increasing))
    assert np.isfinite(actual).all()
    assert (np.diff(actual) > 0).all()
    assert score(build_evidence(p_summary=[[0.0, 8.0]])) > actual[1]


def test_dose_without_a_summary_reads_both_code_lengths():
    assert build_score("dose").needs == ["p.log_prob", "r.log_prob"]


def test_gram_deviations_are_relative_to_the_bound_that_is_passed():
    layer = np.array([[[1.0, 2], [3, 4]]])
    ranges = GramRanges.fit(of_layers([np.concatenate([layer, 2 * layer])], [1]), np.zeros(2))
    assert ranges.low[0].tolist() == [[16, 36]]
    beyond = of_layers([np.concatenate([layer / 2, 1.5 * layer, 4 * layer])], [1])
    assert ranges.compute_deviations(beyond, np.zeros(3))[:, 0] == pytest.approx(
        [2 * 0.75, 0, 2 * 3]
    )


@given(seeds)
def test_gram_gives_zero_to_the_samples_that_set_its_ranges(seed):
    gram = np.random.default_rng(seed).normal(size=(30, 3, 5)) * [[1], [1e6], [0]]
    score = build_score("gram", "gram").fit(Examples(build_evidence(p_gram=gram)))
    assert not score(build_evidence(p_gram=gram)).any()
    assert 0 < score(build_evidence(p_gram=gram[:1] + 9)).item() < np.inf


def test_gram_normalises_each_layer_by_its_mean_deviation():
    rng = np.random.default_rng(0)
    normal, fresh = 100 + rng.normal(size=(2, 300, 2, 200)) * [[0.01], [10]]
    score = build_score("gram", "gram").fit(Examples(build_evidence(p_gram=normal)))
    fractions = score.ranges.compute_deviations(fresh, np.zeros(300)).mean(0) / score.mean_deviation
    assert fractions == pytest.approx(
        [0.65, 0.65], abs=0.2
    )  # the final ranges use 50% more samples


def test_gram_uses_the_predicted_class_and_its_probability():
    labels = np.arange(60) % 2
    gram = (1 + 9 * labels + np.random.default_rng(0).random(60)).reshape(-1, 1, 1)
    normal = build_evidence(p_gram=gram, p_label=labels, p_confidence=np.ones(60))
    score = build_score("gram", "gram", "label").fit(Examples(normal))
    queries = build_evidence(
        p_gram=np.full((4, 1, 1), 1.5), p_label=[0, 1, 1, 5], p_confidence=[1, 1, 0.5, 1]
    )
    own, other, unsure, never_predicted = score(queries)
    assert own == never_predicted == 0 < other == unsure / 2


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("background-ratio", {"mutation": 2}),
        ("background-ratio", {"mutation": "high"}),
        ("complexity", {"codec": "p"}),
        ("complexity", {"codec": "png@2"}),
        ("dose", {"variant": "forest"}),
        ("general-ratio", {"outlier_weight": 1}),
        ("general-ratio", {"start": "general", "reference": "r"}),
        ("local-ratio", {"horizon": 0}),
        ("waic", {"members": 1}),
        ("waic", {"members": 2.5}),
    ],
)
def test_a_invalid_option_is_rejected(method, options):
    with pytest.raises(OddbitsError):
        build_score(method, **options)
