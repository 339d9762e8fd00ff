import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.core.errors import OddbitsError
from oddbits.information import entropy, entropy_interval, kl_divergence
from oddbits.information.neighbours import compute_log_box_mass, estimate_knn_log_density

METHODS = ["knn", "kpn"]


def draw_gaussian(covariance, count, seed=0):
    distribution = stats.multivariate_normal(cov=covariance)
    return distribution.rvs(count, random_state=seed), distribution.entropy()


@pytest.mark.parametrize(("method", "tolerance"), [("knn", 0.15), ("kpn", 0.35)])
def test_gaussian_with_unequal_scales(method, tolerance):
    x, expected = draw_gaussian(np.diag([0.1, 0.5, 1, 3, 10]) ** 2, 10_000)
    assert entropy(x, method) == pytest.approx(expected, abs=tolerance)


def test_kpn_beats_the_plain_estimator_on_correlated_data():
    x, expected = draw_gaussian(0.9999 + 0.0001 * np.eye(5), 2_000)
    assert abs(entropy(x, "kpn") - expected) < min(0.15, abs(entropy(x) - expected) / 3)


@pytest.mark.parametrize("method", METHODS)
def test_unit_cube_has_no_entropy(method):
    cube = np.random.default_rng(0).random((2_000, 2))
    assert entropy(cube, method) == pytest.approx(0, abs=0.1)


@given(st.sampled_from(METHODS), st.floats(1e-9, 1e9), st.floats(-1e3, -1e-3))
def test_scaling_a_column_adds_its_log(method, first, second):
    x = np.random.default_rng(0).normal(size=(100, 2))
    gain = entropy(x * [first, second], method) - entropy(x, method)
    assert gain == pytest.approx(np.log(first * -second), abs=0.01)


def test_plain_estimator_follows_its_formula():
    # ψ(3) − ψ(1) = 3/2; the unit disc has area π; the nearest neighbours lie 3, 3 and 4 away.
    points = np.array([[0.0, 0], [3, 0], [0, 4]])
    expected = 1.5 + np.log(np.pi) + 2 * np.log([3, 3, 4])
    assert -estimate_knn_log_density(points, np.arange(3), 1) == pytest.approx(expected)


def test_box_mass_is_the_integral_over_a_correlated_box():
    covariance = np.array([[1, 0.9, 0.5], [0.9, 1, 0.6], [0.5, 0.6, 2]])
    low, high = np.array([-0.5, 0, -1]), np.array([1, 0.7, 0.2])
    expected = stats.multivariate_normal(cov=covariance).cdf(high, lower_limit=low)
    mass = compute_log_box_mass(np.linalg.cholesky(covariance)[None], low[None], high[None])
    assert np.exp(mass) == pytest.approx(expected, rel=0.01)


def test_a_flat_gaussian_leaves_the_volume_of_the_box():
    cholesky, edge = 1e3 * np.eye(3)[None], np.ones((1, 3))
    peak = stats.norm(scale=1e3).logpdf(0) * 3
    assert compute_log_box_mass(cholesky, -edge, edge) - peak == pytest.approx(np.log(2**3))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x.round(1),
        lambda x: np.concatenate([x, x[:700]]),
        lambda x: x.round(4).repeat(6, axis=0),
        lambda x: np.concatenate([x, [[1e12, 0]]]),
    ],
    ids=["rounded", "some copies", "rounded copies", "outlier"],
)
def test_ties_and_outliers_barely_move_the_estimate(method, transform):
    x, expected = draw_gaussian(np.eye(2), 2_000)
    assert entropy(transform(x), method) == pytest.approx(expected, abs=0.1)


def test_integers_have_their_discrete_entropy():
    counts = np.random.default_rng(0).poisson(3, 4_000)
    assert entropy(counts) == pytest.approx(stats.poisson(3).entropy(), abs=0.05)


def test_many_dimensions_are_measured_on_a_sample():
    x, expected = draw_gaussian(np.eye(9), 6_000)
    assert entropy(x) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("method", "draw", "expected", "width"),
    [
        ("knn", lambda rng: rng.normal(size=400), stats.norm.entropy(), 0.4),
        ("knn", lambda rng: rng.random((400, 3)), 0, 1),
        ("miller-madow", lambda rng: rng.poisson(5, 100), stats.poisson(5).entropy(), 0.5),
    ],
)
def test_intervals_cover_the_true_value_and_are_not_vacuous(method, draw, expected, width):
    rng = np.random.default_rng(0)
    actual = [entropy_interval(draw(rng), method) for _ in range(100)]
    assert np.mean([estimate.low <= expected <= estimate.high for estimate in actual]) >= 0.93
    assert np.mean([estimate.high - estimate.low for estimate in actual]) < width


def test_miller_madow_follows_its_formula_for_rows_of_any_type():
    rows = [["a", "x"]] * 2 + [["a", "y"]] * 2 + [["b", "x"]] * 4
    assert entropy(rows, "miller-madow") == pytest.approx(1.5 * np.log(2) + 2 / 16)


def test_miller_madow_removes_most_of_the_bias():
    draws = np.random.default_rng(0).integers(20, size=(200, 100))
    corrected = np.mean([entropy(draw, "miller-madow") for draw in draws])
    plain = np.mean([stats.entropy(np.bincount(draw)) for draw in draws])
    assert abs(corrected - np.log(20)) < abs(plain - np.log(20)) / 5


@pytest.mark.parametrize(
    ("shift", "scale", "count"), [(0, 1, 4_000), (1, 1, 9_000), (0, 0.5, 2_000)]
)
def test_kl_between_gaussians(shift, scale, count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(shift, scale, (4_000, 2)), rng.normal(size=(count, 2))
    expected = scale**2 + shift**2 - 1 - 2 * np.log(scale)
    assert kl_divergence(x * [1, 1e6], y * [1, 1e6]) == pytest.approx(expected, abs=0.1)


def test_kl_handles_shared_and_rounded_points():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 0.5, (3_000, 2)), rng.normal(size=(3_000, 2))
    assert kl_divergence(x, x) == 0
    assert kl_divergence(x.round(1), y.round(1)) == pytest.approx(0.636, abs=0.1)


NOISE = np.random.default_rng(0).normal(size=(200, 21))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: entropy(NOISE), "21 dimensions"),
        (lambda: entropy(NOISE[:, :10]), "at least 320 points"),
        (lambda: entropy(NOISE[:5, :2].repeat(40, axis=0)), "distinct points"),
        (lambda: entropy(NOISE[:, :2] * [1, 0]), "column 1 is constant"),
        (lambda: entropy(NOISE[:, [0, 1, 0]] * [1, 1, 3]), "linear function"),
        (lambda: entropy(NOISE[:, :2] * [1, np.nan]), "NaN"),
        (lambda: entropy(np.append(NOISE, 1e300)), "orders of magnitude"),
        (lambda: entropy([[1], [1, 2]], "miller-madow"), "same length"),
        (lambda: entropy([]), "one row"),
        (lambda: entropy(["a"] * 99), "numbers"),
        (lambda: entropy(NOISE[:, 0], "magic"), "choose from knn, kpn, miller-madow"),
        (lambda: entropy(NOISE[:, 0], k=0), "k must"),
        (lambda: entropy(NOISE, "miller-madow"), "only once"),
        (lambda: kl_divergence(NOISE[:, :2], NOISE[:, :3]), "same number of columns"),
        (lambda: kl_divergence(NOISE, NOISE), "21 dimensions"),
    ],
)
def test_invalid_input_is_rejected(call, cause):
    with pytest.raises(OddbitsError, match=cause):
        call()
