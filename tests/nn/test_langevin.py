import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.ebm import Ebm
from oddbits.models.ebm.langevin import run_annealing, run_langevin
from oddbits.nn.noise import Noise, compute_normal_log_prob
from oddbits.nn.ppca import PPCA

STD = 0.5


def compute_energy(points):
    """With the standard normal base, the total energy is ‖x‖²/(2·STD²)."""
    return points.square().sum(1) * (1 / STD**2 - 1) / 2


def test_unadjusted_langevin_has_closed_form_variance(generator):
    step_size = 0.1
    points = run_langevin(compute_energy, torch.zeros(5000, 4), step_size, 30, generator)
    expected = STD**2 / (1 - step_size / (2 * STD**2))
    assert points.var().item() == pytest.approx(expected, rel=0.03)


def test_annealing_recovers_log_z_and_variance(generator):
    result = run_annealing(
        compute_energy, torch.randn(1000, 8, generator=generator), 150, generator
    )
    log_z = result.log_z.item() + 4 * math.log(2 * math.pi)  # Add the base's log Z.
    assert log_z == pytest.approx(4 * math.log(2 * math.pi * STD**2), abs=0.05)
    assert result.points.var().item() == pytest.approx(STD**2, rel=0.06)
    assert 500 < result.effective_sample_size <= 1000


def test_forward_and_reverse_annealing_bracket_log_z(generator):
    points = torch.randn(1000, 8, generator=generator)
    forward = run_annealing(compute_energy, points, 100, generator)
    reverse = run_annealing(compute_energy, STD * points, 100, generator, is_reversed=True)
    log_z = 8 * math.log(STD)
    assert log_z - 0.5 < forward.log_weights.mean() < log_z
    assert log_z < -reverse.log_weights.mean() < log_z + 0.5


def test_too_few_stages_give_low_effective_sample_size(generator):
    result = run_annealing(compute_energy, torch.randn(1000, 50, generator=generator), 2, generator)
    assert result.effective_sample_size < 10


def test_ppca_recovers_gaussian_density(generator):
    stds = torch.tensor([0.5, 3.0, 0.5, 2.0, 0.5])
    vectors = 7 + stds * torch.randn(50_000, 5, generator=generator)
    gaussian = PPCA(5, 2)
    gaussian.fit(vectors, generator)
    points = gaussian.whiten(vectors[:9])
    torch.testing.assert_close(gaussian.unwhiten(points), vectors[:9])
    expected = torch.distributions.Normal(7, stds).log_prob(vectors[:9]).sum(1).double()
    log_prob = compute_normal_log_prob(points) - gaussian.compute_log_det()
    torch.testing.assert_close(log_prob, expected, atol=0.1, rtol=0)


def test_ebm_exceeds_its_gaussian_on_a_ring_and_withholds_an_unreliable_log_z():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 1500), rng.normal(1, 0.05, 1500)
    rows = (radii * [np.cos(angles), np.sin(angles)]).T.round(3)
    space = Space("table", (2,), np.zeros(2, int), np.full(2, 1e-3))
    model = Ebm(langevin_steps=4).fit(rows[:1000], space, Training(steps=200))
    log_prob, gaussian_log_prob, _ = model.statistics(rows[1000:], ["summary"])["summary"].T
    assert (log_prob - gaussian_log_prob).mean() > 0.3
    assert model.effective_sample_size > 16
    assert math.isfinite(model.log_z)
    weights = model.weights | {"log_z_estimate": np.array([model.log_z, 1.0])}
    assert math.isnan(replace(model, weights=weights).log_z)


def test_image_ebm_exceeds_its_gaussian_by_a_conservative_estimate(generator):
    # Blocks of 2×2 equal pixels span 256 dimensions, of which the Gaussian has only 64 axes.
    blocks = np.random.default_rng(0).integers(64, 192, (408, 16, 16, 1), np.uint8)
    images = blocks.repeat(2, 1).repeat(2, 2)
    space = Space("image", images.shape[1:])
    network = Ebm(langevin_steps=6).fit(images[:400], space, Training(steps=100)).network
    samples = network.to_tensor(images[400:])
    vectors, _ = network.dequantizer.encode(samples, Noise.from_content(samples))
    points, compute_model_energy = (
        network.gaussian.whiten(vectors),
        network.create_energy_function(),
    )
    reverse = run_annealing(compute_model_energy, points, 200, generator, is_reversed=True)
    gain = (reverse.log_weights - compute_model_energy(points)).mean() / network.dimension
    assert gain > 0.3
