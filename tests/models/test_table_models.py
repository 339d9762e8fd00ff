import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.kde import Kde
from oddbits.models.marginal import Marginal
from oddbits.models.mixture import Mixture, attribution
from oddbits.models.neighbours import NearestNeighbours

CODE_MODELS = (Marginal, Mixture)
MODELS = (*CODE_MODELS, NearestNeighbours, Kde)
MIXED = Space("table", (3,), np.array([0, 3, 0]), np.array([0.5, 1.0, 1.0]))


def create_numeric_space(width, resolution=1e-3):
    return Space("table", (width,), np.zeros(width, np.int64), np.full(width, resolution))


def generate_mixed_rows(count, seed=0):
    """Generate a number with missing values, a category that shifts it, and a dependent count."""
    rng = np.random.default_rng(seed)
    category = rng.integers(3, size=count)
    size = np.rint(rng.normal(4 * category, 2))
    rows = np.column_stack([size / 2 + 0.25, category, np.rint(rng.normal(size)).clip(min=0)])
    rows[rng.random(count) < 0.04, 0] = np.nan
    return rows


def generate_correlated_rows(count, width=4, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 1)) + 0.1 * rng.normal(size=(count, width))).round(3)


def fit_model(model, rows, space=None, **training):
    return model().fit(rows, space or create_numeric_space(rows.shape[1]), Training(**training))


def compute_statistic(model, rows, name="log_prob"):
    return model.statistics(np.array(rows, np.float64), [name])[name]


def compute_all_statistics(model, rows):
    return model.statistics(rows, model.gives("table"))


@pytest.fixture(scope="module")
def grid():
    steps = [*range(-100, 101), np.nan, np.inf]
    rows = np.array(list(itertools.product(steps, [0, 1, 2, np.nan, np.inf], steps)))
    return rows * MIXED.resolution + [0.25, 0, 0]


@pytest.mark.parametrize("model", CODE_MODELS)
@pytest.mark.parametrize("count", [8, 600])
def test_probabilities_sum_to_one(model, count, grid):
    total = np.exp(
        compute_statistic(fit_model(model, generate_mixed_rows(count), MIXED), grid)
    ).sum()
    assert 1 - 0.01 / count < total <= 1 + 1e-12


@pytest.mark.parametrize("model", CODE_MODELS)
def test_samples_follow_the_stated_probabilities(model, grid):
    distribution = fit_model(model, generate_mixed_rows(600), MIXED)
    probabilities = np.exp(compute_statistic(distribution, grid))
    samples = distribution.sample(20_000)
    for row in np.argsort(-probabilities)[:200:10]:
        count = np.isclose(samples, grid[row], equal_nan=True).all(1).sum()
        assert abs(count - 20_000 * probabilities[row]) < 4 * np.sqrt(20_000 * probabilities[row])
    assert np.isnan(samples[:, 0]).mean() == pytest.approx(0.04, abs=0.02)


@pytest.mark.parametrize("model", CODE_MODELS)
def test_terms_add_up(model):
    distribution, rows = (
        fit_model(model, generate_mixed_rows(300), MIXED),
        generate_mixed_rows(50, seed=1),
    )
    np.testing.assert_allclose(
        compute_statistic(distribution, rows, "terms").sum(1), compute_statistic(distribution, rows)
    )


def test_code_lengths_approach_the_entropy_of_gaussian_rows():
    covariance, steps = 1 + 0.01 * np.eye(4), -4 * np.log(1e-3)
    for model, model_covariance in (
        (Mixture, covariance),
        (Marginal, np.diag(covariance.diagonal())),
    ):
        cost = -compute_statistic(
            fit_model(model, generate_correlated_rows(3000)), generate_correlated_rows(3000, seed=1)
        ).mean()
        assert cost == pytest.approx(
            multivariate_normal(cov=model_covariance).entropy() + steps, abs=0.15
        )


def test_clusters_get_components_and_one_gaussian_does_not():
    rng = np.random.default_rng(0)
    blob = rng.normal(size=(1000, 6)).round(3)
    clusters = blob + 20 * rng.integers(2, size=(1000, 2)).repeat(3, axis=1)
    assert len(fit_model(Mixture, blob).column_blocks[0].gaussians.mean) == 1
    assert len(fit_model(Mixture, clusters).column_blocks[0].gaussians.mean) >= 4


@pytest.mark.parametrize("shift", [1.5, -4, 1e12, 1e300, np.inf])
@pytest.mark.parametrize("column", range(4))
def test_the_corrupted_cell_has_the_highest_surprisal(column, shift):
    row = np.full(4, 0.5)
    row[column] += shift
    actual = compute_all_statistics(fit_model(Mixture, generate_correlated_rows(500)), row[None])
    assert actual["surprise"][0, column] > 5
    assert np.delete(actual["surprise"][0], column).max() < 1
    np.testing.assert_allclose(actual["usual"][0, column], [0.31, 0.5, 0.69], atol=0.06)


def test_a_category_is_scored_given_the_rest_of_its_row():
    actual = compute_all_statistics(
        fit_model(Mixture, generate_mixed_rows(1000), MIXED), np.array([[5.25, 0, 10]])
    )
    assert actual["surprise"].argmax() == 1
    assert actual["usual"][0, 1].tolist() == [2, 2, 2]


@pytest.mark.parametrize("hidden_count", [1, 4, 5, 6])
def test_hidden_cells_are_predicted_by_the_conditional_gaussian(hidden_count):
    rows = generate_correlated_rows(500, width=6)
    model = Mixture(components=1).fit(rows, create_numeric_space(6), Training())
    (block,), hidden = model.column_blocks, np.arange(6) < hidden_count
    (mean,), (covariance,) = (
        block.gaussians.mean,
        block.gaussians.cholesky @ block.gaussians.cholesky.mT,
    )
    features = np.linspace(1, 1.5, 6)
    slopes = covariance[:, ~hidden] @ np.linalg.inv(covariance[~hidden][:, ~hidden])
    remaining = (covariance - slopes @ covariance[~hidden])[hidden][:, hidden]
    residuals, variances = ((features - mean) * ~hidden)[None, None], np.zeros((1, 1, 6))
    expected = slopes @ residuals[0, 0, ~hidden]
    log_volume = model._attributions[0]._marginalize(residuals, variances, hidden[None])
    np.testing.assert_allclose(residuals[0, 0], expected, atol=1e-9)
    np.testing.assert_allclose(variances[0, 0, hidden], remaining.diagonal())
    assert log_volume.item() == pytest.approx(np.linalg.slogdet(remaining)[1] / 2)


def test_typical_ranges_and_surprisals_are_calibrated(monkeypatch):
    monkeypatch.setattr(attribution, "MIN_TYPICAL_SURPRISAL", 0)
    new = generate_correlated_rows(1000, seed=1)
    actual = compute_all_statistics(fit_model(Mixture, generate_correlated_rows(1000)), new)
    inside = (actual["usual"][..., 0] <= new) & (new <= actual["usual"][..., 2])
    assert inside.mean() == pytest.approx(0.9, abs=0.03)
    assert (actual["surprise"] > np.log(10)).mean() == pytest.approx(0.1, abs=0.03)


def test_a_category_that_the_fit_never_saw_counts_as_invalid():
    rows = generate_mixed_rows(300)
    distribution = fit_model(Marginal, rows[rows[:, 1] < 2], MIXED)
    unseen, invalid = compute_statistic(
        distribution, [[0.25, 2, 0], [0.25, np.inf, 0]], "extremity"
    )
    assert unseen == pytest.approx(invalid, abs=1)


def generate_edge_cases():
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(200, 3))
    yield "huge", np.vstack([plain, [1e300, -1e308, 1e308]])
    yield "invalid", np.where(rng.random(plain.shape) < 0.1, np.inf, plain)
    yield "empty column", plain * [1, np.nan, 1]
    yield "cauchy", rng.standard_cauchy((200, 3))
    yield "mostly zero", plain * (rng.random(plain.shape) < 0.05)
    yield "constant", plain * [1, 0, 1] + 0.12345
    yield "duplicated", plain[:, [0, 0, 0]]
    yield "identical", np.ones((50, 3))
    yield "one column", plain[:, :1]
    yield "eight rows", plain[:8]
    yield "two rows", plain[:2]
    yield "wide", rng.normal(size=(30, 2000))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "rows", [pytest.param(rows, id=name) for name, rows in generate_edge_cases()]
)
def test_edge_case_tables_give_finite_and_ordered_statistics(model, rows):
    new = np.repeat(rows[:1], 5, axis=0)
    new[1:, -1] = 1e300, -1e12, np.inf, np.nan
    actual = compute_all_statistics(fit_model(model, rows), new)
    if (typical := actual.pop("usual", None)) is not None:
        assert np.isfinite(typical[np.arange(len(new)), actual["surprise"].argmax(1)]).all()
    assert all(np.isfinite(values).all() for values in actual.values())
    anomaly_scores = -actual["log_prob"] if "log_prob" in actual else actual["remoteness"]
    assert anomaly_scores[1:3].min() > anomaly_scores[0]


@settings(max_examples=25, deadline=None)
@given(model=st.sampled_from(MODELS), count=st.integers(8, 300), seed=st.integers(0, 99))
def test_a_row_has_the_same_result_in_any_batch(model, count, seed):
    distribution, rows = (
        fit_model(model, generate_mixed_rows(count, seed), MIXED),
        generate_mixed_rows(300, seed + 1),
    )
    batched = compute_all_statistics(distribution, rows)
    for index in range(0, 300, 30):
        for name, values in compute_all_statistics(distribution, rows[index : index + 1]).items():
            np.testing.assert_allclose(values[0], batched[name][index], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("model", [*CODE_MODELS, Kde])
def test_a_perturbed_fit_learns_the_perturbed_rows(model):
    rows = generate_correlated_rows(200)
    distribution = fit_model(model, rows, perturb=lambda batch, rng: batch + 50)
    assert (
        compute_statistic(distribution, rows + 50).min()
        > compute_statistic(distribution, rows).max()
    )


@pytest.mark.parametrize("model", [Mixture, Kde])
def test_images_are_rows_of_pixels(model):
    rng = np.random.default_rng(0)
    flat = (rng.uniform(20, 230, (300, 1, 1, 1)) + rng.normal(0, 3, (300, 4, 4, 1))).astype("u1")
    distribution = fit_model(model, flat[:250], Space("image", (4, 4, 1)))
    noise = rng.integers(256, size=(50, 4, 4, 1), dtype=np.uint8)
    normal, outliers = (
        distribution.statistics(x, ["log_prob"])["log_prob"] for x in (flat[250:], noise)
    )
    assert normal.min() > outliers.max()
    assert np.median(distribution.sample(50).std((1, 2, 3))) < 8


def test_one_kernel_is_a_gaussian():
    distribution = Kde(width=3.0).fit(
        np.full((1, 1, 2, 1), 9, np.uint8), Space("image", (1, 2, 1)), Training()
    )
    actual = distribution.statistics(np.array([4, 20], np.uint8).reshape(1, 1, 2, 1), ["log_prob"])
    assert actual["log_prob"][0] == pytest.approx(multivariate_normal([9, 9], 9).logpdf([4, 20]))


def test_the_kernel_density_integrates_to_one_in_the_units_of_the_data():
    rows = np.random.default_rng(0).normal([5, 0], [3, 0.1], (40, 2))
    across, up = np.meshgrid(np.arange(-20, 30, 0.25), np.arange(-1, 1, 0.01))
    density = np.exp(
        compute_statistic(fit_model(Kde, rows), np.column_stack([across.ravel(), up.ravel()]))
    )
    assert density.sum() * 0.25 * 0.01 == pytest.approx(1, abs=1e-4)


def test_a_missing_cell_is_imputed_from_the_others():
    rows = generate_correlated_rows(600)
    rows[np.random.default_rng(1).random(rows.shape) < 0.05] = np.nan
    new = [[1.5, 1.5, 1.5, 1.5], [1.5, np.nan, 1.5, 1.5], [1.5, 0, 1.5, 1.5]]
    whole, incomplete, centred = compute_statistic(
        fit_model(NearestNeighbours, rows), new, "remoteness"
    )
    assert incomplete - whole < (centred - whole) / 3


@pytest.mark.parametrize(
    "model",
    [Mixture(components=0), NearestNeighbours(rank_weight="x"), Kde(width=-1.0), Kde(width="wide")],
)
def test_invalid_options_are_rejected(model):
    with pytest.raises(OddbitsError, match="must be"):
        model.fit(generate_correlated_rows(20), create_numeric_space(4), Training())
