import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddbits.models.pretrained.density import CONCENTRATION, EmbeddingDensity, VonMisesFisherMixture


def test_density_has_mean_one_over_the_sphere():
    rng = np.random.default_rng(0)
    modes = VonMisesFisherMixture.fit(rng.normal(1, 1, (40, 4)), rng).modes
    uniform = rng.normal(size=(200_000, 4))
    density = np.exp(VonMisesFisherMixture(np.zeros(4), modes).log_density(uniform))
    assert density.mean() == pytest.approx(1, abs=0.02)


def test_one_mode_in_three_dimensions_is_the_fisher_distribution():
    log_density = VonMisesFisherMixture(np.zeros(3), np.eye(3)[:1]).log_density(
        np.array([[0.6, 0.8, 0.0]])
    )
    kappa = CONCENTRATION
    assert log_density == pytest.approx(0.6 * kappa + np.log(kappa / np.sinh(kappa)))


@given(st.integers(1, 30), st.integers(1, 4), st.sampled_from([8, 384, 4096]))
def test_training_points_have_higher_density_at_any_scale(count, distinct_count, feature_count):
    rng = np.random.default_rng(count)
    points = rng.normal(size=(distinct_count, feature_count))[np.arange(count) % distinct_count]
    density = EmbeddingDensity.fit(points, rng)
    training_log_density = density.log_density(points)
    assert (
        training_log_density.mean()
        > density.log_density(rng.normal(size=(20, feature_count))).mean()
    )
    assert density.log_density(7 * points) == pytest.approx(training_log_density)
    assert np.isfinite(density.log_density(np.zeros((1, feature_count))))


def test_geometric_mean_of_mixtures_integrates_to_at_most_one():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 4))
    density = EmbeddingDensity.fit(np.r_[points, -points], rng)  # The centre is 0.
    assert 0.7 < np.exp(density.log_density(rng.normal(size=(20_000, 4)))).mean() < 1


def test_coarse_mixtures_pool_several_runs():
    rng = np.random.default_rng(0)
    density = EmbeddingDensity.fit(rng.normal(size=(1_280, 16)), rng)
    assert [len(mixture.modes) for mixture in density.mixtures] == [320, 2 * 80, 6 * 20]
