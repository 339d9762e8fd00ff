"""In a linear Gaussian model, the likelihood, the posterior and the regret are all known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.vae import Vae, variational

LOADINGS = torch.tensor([[2.0, 0.0], [0.0, 0.6], [0.0, 0.8]], dtype=torch.float64)
NOISE_STD = 0.5
SAMPLES = torch.tensor([[1.0, -2.0, 0.5], [-3.0, 0.0, 1.0]], dtype=torch.float64)
PRECISIONS = (LOADINGS.T @ LOADINGS).diagonal() + NOISE_STD**2
MEANS, STDS = SAMPLES @ LOADINGS / PRECISIONS, (NOISE_STD / PRECISIONS.sqrt()).expand(2, 2)
EXACT = torch.cat([MEANS, STDS.log()], 1)
PERTURBED = EXACT + torch.tensor([0.4, -0.3, 0.5, 0.2])
COVARIANCE = LOADINGS @ LOADINGS.T + NOISE_STD**2 * torch.eye(3)
LOG_PROB = MultivariateNormal(torch.zeros(3).double(), COVARIANCE).log_prob(SAMPLES)


def compute_log_likelihood(latents, samples=SAMPLES):
    return Normal(latents @ LOADINGS.T, NOISE_STD).log_prob(samples[:, None]).sum(2)


def draw_noise(count):
    return torch.randn(2, count, 2, generator=torch.Generator().manual_seed(count)).double()


def test_importance_weights_of_true_posterior_equal_likelihood():
    weights = variational.compute_log_weights(compute_log_likelihood, EXACT, draw_noise(9))
    torch.testing.assert_close(weights, LOG_PROB[:, None].expand(2, 9))


def test_iwae_bound_increases_from_elbo_to_likelihood():
    weights = variational.compute_log_weights(compute_log_likelihood, PERTURBED, draw_noise(2000))
    bound_1, bound_10, bound_2000 = (
        variational.compute_iwae_bound(weights.view(-1, k)).view(2, -1).mean(1)
        for k in (1, 10, 2000)
    )
    assert ((bound_1 < bound_10) & (bound_10 < bound_2000)).all()
    torch.testing.assert_close(
        bound_1,
        variational.compute_elbo(compute_log_likelihood, PERTURBED, draw_noise(2000)),
        atol=0.1,
        rtol=0,
    )
    torch.testing.assert_close(bound_2000, LOG_PROB, atol=0.1, rtol=0)


class FixedEncoder(torch.nn.Linear):
    """The linear encoder that maps `SAMPLES` to the given posteriors."""

    def __init__(self, posteriors):
        super().__init__(3, 4, bias=False)
        self.weight.data = (torch.linalg.pinv(SAMPLES) @ posteriors).T


ADAPTERS = {
    "posterior": lambda start, rows, steps: variational.adapt_posterior(
        lambda z: compute_log_likelihood(z, SAMPLES[rows]), start[rows], steps[rows], 0.03
    ),
    "encoder": lambda start, rows, steps: variational.adapt_encoder(
        lambda z: compute_log_likelihood(z, SAMPLES[rows]),
        FixedEncoder(start),
        SAMPLES[rows],
        steps[rows],
        0.01,
    ),
}


@pytest.mark.parametrize("start", [EXACT, PERTURBED], ids=["exact", "perturbed"])
@pytest.mark.parametrize("adapt", ADAPTERS.values(), ids=ADAPTERS)
def test_elbo_regret_equals_kl_from_true_posterior(adapt, start):
    adapted = adapt(start, slice(None), draw_noise(200))
    after, before = (
        variational.compute_elbo(compute_log_likelihood, q, draw_noise(20_000))
        for q in (adapted, start)
    )
    q = Normal(start[:, :2], start[:, 2:].exp())
    expected = kl_divergence(q, Normal(MEANS, STDS)).sum(1)
    torch.testing.assert_close(after - before, expected, atol=0.12, rtol=0)


@pytest.mark.parametrize("adapt", ADAPTERS.values(), ids=ADAPTERS)
def test_samples_are_adapted_independently(adapt):
    batched = adapt(PERTURBED, slice(None), draw_noise(5))
    torch.testing.assert_close(adapt(PERTURBED, slice(1, 2), draw_noise(5)), batched[1:])


def test_regret_is_large_only_for_corrupted_encoder():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(70, 1)) + 0.05 * rng.normal(size=(70, 4))
    space = Space("table", (4,), np.zeros(4, int), np.full(4, 1e-6))
    trained = Vae(latents=1).fit(rows, space, Training(steps=150))
    shifted = trained.weights["encoder.4.bias"] + np.float32([1, 0])
    corrupted = replace(trained, weights=trained.weights | {"encoder.4.bias": shifted})
    for name in ("regret", "encoder_regret"):
        baseline, increased = (
            model.statistics(rows, [name])[name].mean() for model in (trained, corrupted)
        )
        assert abs(baseline) < 0.5 < 3 < increased


@pytest.mark.parametrize("seed", [0, 2])
def test_regret_learning_rate_is_reduced_for_a_narrow_posterior(seed):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(140, 1)) + 0.05 * rng.normal(size=(140, 4))
    space = Space("table", (4,), np.zeros(4, int), np.full(4, 1e-6))
    fitted = Vae(latents=1).fit(rows[:70], space, Training(seed, steps=150))

    def compute_regret(learning_rate):
        model = replace(fitted, regret_learning_rate=learning_rate)
        return model.statistics(rows[70:], ["regret"])["regret"]

    assert compute_regret(0.25).mean() < -0.25 < compute_regret(fitted.regret_learning_rate).mean()
    # Formats 1 and 2 have no regret_learning_rate field, and were scored with 0.25.
    np.testing.assert_array_equal(compute_regret(None), compute_regret(0.25))
