import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from oddbits.core.errors import OddbitsError
from oddbits.information import (
    Estimate,
    UpperBound,
    bound_terms,
    cross_entropy,
    decompose,
    entropy_upper_bound,
    failure_bounds,
    ratio_identity,
)

any_log_likelihoods = st.lists(st.floats(-1e300, 1e3), min_size=1, max_size=12)


def draw_gaussian(scale, dimensions, count=20_000, seed=0):
    return np.random.default_rng(seed).normal(0, scale, (count, dimensions))


def log_gaussian(x, scale=1.0):
    return stats.norm.logpdf(x, scale=scale).sum(1)


def gaussian_entropy(scale, dimensions):
    return dimensions / 2 * np.log(2 * np.pi * np.e * scale**2)


def gaussian_kl(scale, dimensions):
    """KL(N(0, s²I) ‖ N(0, I))."""
    return dimensions * (scale**2 - 1 - 2 * np.log(scale)) / 2


def is_tight_cover(estimate, expected, width):
    return estimate.low <= expected <= estimate.high < estimate.low + width


@pytest.mark.parametrize("method", ["knn", "kpn"])
def test_gaussian_decomposition(method):
    x = draw_gaussian(0.5, 2, 3_000)
    terms = decompose(x, log_gaussian(x), method)
    assert is_tight_cover(terms.entropy, gaussian_entropy(0.5, 2), 0.3)
    assert is_tight_cover(terms.kl, gaussian_kl(0.5, 2), 0.3)
    assert terms.entropy.value + terms.kl.value == pytest.approx(terms.cross_entropy.value)


def test_decomposition_pairs_each_kept_row_with_its_own_likelihood():
    x = draw_gaussian(0.5, 2, 2_000)
    copied = np.concatenate([x[np.abs(x).sum(1) > 1].repeat(3, axis=0), x])
    terms = decompose(copied, log_gaussian(copied))
    assert terms.cross_entropy.value == pytest.approx(-log_gaussian(x).mean())


def test_discrete_decomposition():
    q, p = np.array([0.7, 0.2, 0.1]), np.array([0.3, 0.3, 0.4])
    x = np.random.default_rng(0).choice(3, 5_000, p=q)
    terms = decompose(x, np.log(p[x]), "miller-madow")
    assert is_tight_cover(terms.entropy, stats.entropy(q), 0.05)
    assert is_tight_cover(terms.kl, stats.entropy(q, p), 0.05)


def test_disjoint_support_gives_infinite_kl():
    x = np.random.default_rng(0).uniform(0.5, 1.5, 500)
    log_p = stats.uniform.logpdf(x)
    assert decompose(x, log_p).kl.value == np.inf
    terms = bound_terms(log_p, stats.uniform(0.5).logpdf(x))
    assert (terms.kl.low, terms.entropy.at_most) == (np.inf, 0)


@pytest.mark.parametrize(("dimensions", "area"), [(2, 0.2), (16, 0.00424)])
def test_perfect_gaussian_model_fails_as_predicted(dimensions, area):
    assert stats.f.cdf(0.25, dimensions, dimensions) == pytest.approx(area, rel=1e-3)
    normal, other = draw_gaussian(1, dimensions), draw_gaussian(0.5, dimensions, seed=1)
    failure = failure_bounds(log_gaussian(normal), log_gaussian(other))
    mu, variance = dimensions * (1 - 0.5**2) / 2, dimensions * (1 + 0.5**4) / 2
    assert (failure.mu, failure.sigma**2) == pytest.approx((mu, variance), rel=0.04)
    assert 1 - failure.observed == pytest.approx(area, rel=0.15)
    assert failure.chebyshev == pytest.approx(max(0, 1 - variance / mu**2), abs=0.01)
    assert failure.cantelli == pytest.approx(mu**2 / (mu**2 + variance), abs=0.01)


@given(any_log_likelihoods, any_log_likelihoods)
def test_failure_bounds_never_exceed_the_observed_rate(normal, other):
    failure = failure_bounds(normal, other)
    if failure.mu > 0:
        assert 0 <= failure.chebyshev <= failure.cantelli + 1e-12 <= failure.observed + 1e-9
    else:
        assert failure.chebyshev is failure.cantelli is None


def test_bounds_on_a_high_dimensional_source_of_known_entropy():
    rng = np.random.default_rng(0)
    dimensions = 100
    covariance = 0.8 ** np.abs(np.subtract.outer(*[np.arange(dimensions)] * 2))
    source = stats.multivariate_normal(cov=covariance)
    training, held_out = source.rvs((2, 4_000), random_state=rng)
    log_q = stats.multivariate_normal(training.mean(0), np.cov(training.T)).logpdf(held_out)
    terms = bound_terms(log_gaussian(held_out), log_q)
    kl = gaussian_entropy(1, dimensions) - source.entropy()
    assert source.entropy() <= terms.entropy.at_most <= 1.05 * source.entropy()
    assert 0.95 * kl <= terms.kl.low <= terms.kl.at_least <= kl
    assert terms.entropy.at_most == entropy_upper_bound(log_q).at_most
    assert "at most" in str(terms) and "at least" in str(terms)


def test_tight_bounds_are_rarely_violated_by_chance():
    violations = []
    for seed in range(300):
        x = draw_gaussian(0.9, 8, 60, seed)
        terms = bound_terms(log_gaussian(x), log_gaussian(x, 0.9), log_gaussian(x, 0.89))
        violations.append(
            (terms.kl.low > gaussian_kl(0.9, 8), terms.entropy.high < gaussian_entropy(0.9, 8))
        )
    assert np.mean(violations, axis=0).max() <= 0.05


@given(st.lists(st.tuples(st.floats(-1e300, 0), st.floats(-1e300, 0)), min_size=1, max_size=12))
def test_kl_bound_is_never_negative(pairs):
    terms = bound_terms(*zip(*pairs, strict=True))
    assert 0 <= terms.kl.low <= terms.kl.at_least * (1 + 1e-9)
    assert terms.entropy.at_most <= terms.cross_entropy.value


def test_one_huge_loss_does_not_hide_the_divergence():
    x = draw_gaussian(0.5, 8, 200)
    log_p = np.append(log_gaussian(x[:-1]), -1e200)
    assert bound_terms(log_p, log_gaussian(x, 0.5)).kl.low > 0.8 * gaussian_kl(0.5, 8)


def test_duplicates_count_once_in_an_interval():
    log_p = log_gaussian(draw_gaussian(1, 3, 30))
    copied = cross_entropy(log_p.repeat(10), groups=np.arange(30).repeat(10))
    expected = stats.t.interval(0.95, 29, -log_p.mean(), stats.sem(log_p))
    assert (copied.low, copied.high) == pytest.approx(expected)


def test_uniform_code_costs_eight_bits_at_any_length():
    lengths = np.array([1, 10, 784])
    bits = cross_entropy(-lengths * np.log(256), per=lengths * np.log(2))
    assert (bits.low, bits.value, bits.high) == pytest.approx((8, 8, 8))


def test_dequantised_density_costs_at_least_the_discrete_code():
    rng = np.random.default_rng(0)
    distribution = stats.beta(1, 400)
    x = np.floor(256 * distribution.rvs(20_000, random_state=rng))
    log_mass = np.log(distribution.sf(x / 256) - distribution.sf((x + 1) / 256))
    log_density = distribution.logpdf((x + rng.random(len(x))) / 256)
    exact = cross_entropy(log_mass, per=np.log(2))
    assert exact.high < cross_entropy(log_density, per=np.log(2)).value + 8 < exact.value + 0.2


def compute_log_likelihood_pair(x, reference):
    return log_gaussian(x), log_gaussian(x, reference)


def test_ratio_cancels_entropy():
    normal, other = (
        compute_log_likelihood_pair(draw_gaussian(scale, 16), 0.6) for scale in (1, 0.5)
    )
    ratio = ratio_identity(normal, other)
    assert is_tight_cover(ratio.normal, gaussian_kl(1 / 0.6, 16), 0.2)
    assert is_tight_cover(ratio.other, gaussian_kl(0.5 / 0.6, 16) - gaussian_kl(0.5, 16), 0.2)
    assert ratio.auroc > 0.99


TRUE_ENTROPY = gaussian_entropy(0.5, 16)


@pytest.mark.parametrize(
    ("reference", "entropy", "condition"),
    [
        (0.6, TRUE_ENTROPY, "holds"),
        (0.6, Estimate(TRUE_ENTROPY, TRUE_ENTROPY - 1, TRUE_ENTROPY + 1), "holds"),
        (0.6, Estimate(TRUE_ENTROPY, TRUE_ENTROPY - 9, TRUE_ENTROPY + 9), "undetermined"),
        (0.6, UpperBound(TRUE_ENTROPY, TRUE_ENTROPY), "undetermined"),
        (2.0, TRUE_ENTROPY, "fails"),
        (2.0, UpperBound(TRUE_ENTROPY, TRUE_ENTROPY), "fails"),
        (2.0, None, "undetermined"),
    ],
)
def test_condition_on_the_reference(reference, entropy, condition):
    normal, other = (
        compute_log_likelihood_pair(draw_gaussian(scale, 16, 2_000), reference)
        for scale in (1, 0.5)
    )
    assert ratio_identity(normal, other, entropy).condition == condition


def test_discrete_data_that_the_reference_codes_cheaply_meets_the_condition():
    normal, other = ([-2, -2], [-5, -5]), ([-4, -4], [-1, -1])
    assert ratio_identity(normal, other, discrete=True).condition == "holds"


def test_typicality_and_its_failure_case():
    dimensions, scale = 16, 0.5
    batches = draw_gaussian(1, dimensions, 8_000).reshape(-1, 4, dimensions)
    distance = -stats.norm.logpdf(batches).sum(2).mean(1) - gaussian_entropy(1, dimensions)
    assert distance == pytest.approx(((batches**2).sum((1, 2)) - 4 * dimensions) / 8)
    hidden = draw_gaussian(scale, dimensions) + np.sqrt(1 - scale**2)
    assert is_tight_cover(cross_entropy(log_gaussian(hidden)), gaussian_entropy(1, dimensions), 0.1)


def test_reparametrisation_moves_entropy_but_not_kl_or_ratios():
    normal, other = draw_gaussian(1, 1, 4_000), draw_gaussian(0.5, 1, 4_000, seed=1) + 1
    stretched = stats.lognorm(1).logpdf, stats.lognorm(2).logpdf
    mode = optimize.minimize_scalar(lambda x: -stretched[0](np.exp(x))).x
    assert mode == pytest.approx(-1, abs=1e-4)
    before = decompose(other, log_gaussian(other))
    after = decompose(np.exp(other), stretched[0](np.exp(other[:, 0])))
    flat = decompose(stats.norm.cdf(other), np.zeros(len(other)))
    assert after.entropy.value - before.entropy.value == pytest.approx(1, abs=0.03)
    assert [after.kl.value, flat.kl.value] == pytest.approx([before.kl.value] * 2, abs=0.02)
    plain = ratio_identity(
        compute_log_likelihood_pair(normal, 2), compute_log_likelihood_pair(other, 2)
    )
    moved = ratio_identity(*([f(np.exp(x[:, 0])) for f in stretched] for x in (normal, other)))
    assert (moved.other.value, moved.auroc) == pytest.approx((plain.other.value, plain.auroc))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: cross_entropy([]), "one log-likelihood for each"),
        (lambda: cross_entropy([-1, np.nan]), "NaN"),
        (lambda: cross_entropy([-1, -2], per=0), "positive"),
        (lambda: cross_entropy([-1, -2], groups=[1]), "an entry for each"),
        (lambda: cross_entropy([-1, -2], level=95), "level"),
        (lambda: bound_terms([-1, -2], [-1]), "2 samples but 1"),
        (entropy_upper_bound, "at least one model"),
        (lambda: decompose(draw_gaussian(1, 1, 50), [-1]), "50 samples but 1"),
        (lambda: failure_bounds([-1], [-np.inf]), "-inf"),
    ],
)
def test_invalid_input_is_rejected(call, cause):
    with pytest.raises(OddbitsError, match=cause):
        call()
