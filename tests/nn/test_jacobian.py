import math

import numpy as np
import pytest
import torch

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.injective_flow import InjectiveFlow
from oddbits.models.injective_flow.network import Chart
from oddbits.nn.jacobian import (
    Jacobian,
    compute_log_volume,
    compute_log_volume_surrogate,
    compute_spectrum,
    estimate_spectrum,
)


def create_linear_jacobian(matrix, count=1):
    return Jacobian(lambda u: u @ matrix.T, torch.ones(count, matrix.shape[1], dtype=matrix.dtype))


def test_linear_embedding_has_closed_form_volume_and_gradient(generator):
    matrix = torch.randn(6, 3, generator=generator, dtype=torch.float64, requires_grad=True)
    gram = matrix.T @ matrix
    exact = compute_log_volume(create_linear_jacobian(matrix))[0]
    torch.testing.assert_close(exact, gram.logdet() / 2)
    # These four probes have the identity as their second moment, so their mean is exact.
    probes = torch.tensor([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]).double()
    surrogate = compute_log_volume_surrogate(create_linear_jacobian(matrix, 4), probes).mean()
    for value in (exact, surrogate):
        torch.testing.assert_close(torch.autograd.grad(value, matrix)[0], matrix @ gram.inverse())
    assert surrogate.item() == pytest.approx(3 / 2)


def test_uniform_density_on_circle_is_inverse_circumference():
    circle = Jacobian(lambda u: 3 * torch.cat([u.cos(), u.sin()], 1), torch.arange(5.0)[:, None])
    density = (-math.log(2 * math.pi) - compute_log_volume(circle)).exp()
    np.testing.assert_allclose(density.detach(), 1 / (2 * math.pi * 3), rtol=1e-5)


def test_jitter_applies_only_to_singular_jacobians():
    points = torch.tensor([[0.0, 1.0], [1e-3, 1.0]])
    volumes = compute_log_volume(Jacobian(lambda u: u.square() / 2, points))
    assert volumes[0].isfinite()
    assert volumes[1].item() == pytest.approx(math.log(1e-3))


def test_chart_is_bijective_and_projection_is_idempotent(build_randomized, generator):
    chart = build_randomized(lambda: Chart(7, 2, 8, 2), 0.3)
    vectors = torch.randn(20, 7, generator=generator)
    chart.ppca.fit(vectors, generator)
    coordinates, residuals = chart(vectors)
    torch.testing.assert_close(chart.inverse(coordinates, residuals), vectors)
    projected, residuals = chart(chart.inverse(coordinates))
    torch.testing.assert_close(projected, coordinates)
    assert residuals.abs().max() < 1e-5


@pytest.mark.parametrize("objective", ["exact", "conjugate-gradient", "two-step"])
def test_each_objective_fits_parabola(objective):
    x_values = np.random.default_rng(0).uniform(-1, 2, 70)
    rows = np.stack([x_values, x_values**2], 1)
    space = Space("table", (2,), np.zeros(2, int), np.full(2, 1e-6))
    model = InjectiveFlow(objective=objective).fit(rows, space, Training(steps=70))
    inlier_error, outlier_error = (
        model.statistics(x, ["reconstruction"])["reconstruction"] for x in (rows, rows - [0, 1])
    )
    assert inlier_error.mean() < 0.03 < np.median(outlier_error)  # A line's error is 0.2.


def test_lanczos_recovers_singular_values_and_multiplicities(generator):
    matrix = torch.tensor([2.0] * 10 + [0.5] * 60 + [0.01] * 30).double().diag()
    signs = torch.randn(1, 100, generator=generator).sign().double()
    with torch.no_grad():
        spectrum = estimate_spectrum(create_linear_jacobian(matrix), signs, 3)
        exact = compute_spectrum(create_linear_jacobian(matrix))
    np.testing.assert_allclose(spectrum[0], [[2, 0.5, 0.01, 0], [10, 60, 30, 0]], atol=1e-9)
    np.testing.assert_allclose(exact[0], [matrix.diagonal(), np.ones(100)])
