import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from oddbits.core.space import Space
from oddbits.nn.dequantization import ImageDequantizer, LogitImageDequantizer, TableDequantizer
from oddbits.nn.noise import Noise, compute_normal_log_prob

CPU = torch.device("cpu")


def create_noise(count):
    return Noise.from_generator(count, torch.Generator().manual_seed(0), CPU)


def test_noise_is_standard_normal_with_independent_streams():
    noise = Noise.from_content(torch.arange(200)[:, None])
    first, second = (noise.draw_normal(50, stream=stream).numpy() for stream in (1, 2))
    assert stats.kstest(first.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.04
    assert abs(np.corrcoef(first[1:].ravel(), first[:-1].ravel())[0, 1]) < 0.04


def test_noise_ignores_sign_of_zero_and_nan():
    rows = torch.tensor([[0.0, math.nan], [1.0, 2.0], [-0.0, -math.nan]], dtype=torch.float64)
    values = Noise.from_content(rows).draw_uniform(3)
    assert torch.equal(values[0], values[2])
    assert not torch.equal(values[0], values[1])


def test_new_process_draws_same_noise_and_zuko_import_keeps_validation():
    script = (
        "import torch, oddbits.nn.splines; from oddbits.nn.noise import Noise\n"
        "print(Noise.from_content(torch.ones(1, 3)).draw_uniform(1).item(), flush=True)\n"
        "torch.distributions.Normal(0.0, -1.0)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(process.stdout) == Noise.from_content(torch.ones(1, 3)).draw_uniform(1).item()
    assert "ValueError: Expected parameter scale" in process.stderr


def test_uniform_density_costs_8_bits_per_value():
    _, log_jacobian = ImageDequantizer((2, 3, 1)).encode(torch.zeros(1, 2, 3, 1), create_noise(1))
    assert -log_jacobian.item() / 6 / math.log(2) == pytest.approx(8)


@given(arrays(np.uint8, (2, 3, 2, 3)))
def test_images_round_trip(images):
    dequantizer, samples = LogitImageDequantizer((3, 2, 3)), torch.tensor(images)
    assert torch.equal(dequantizer.decode(dequantizer.encode(samples, create_noise(2))[0]), samples)


def compute_total_probability(dequantizer, samples, repeat_count=200):
    """Σₓ Eᵤ p(x + u), when the vectors are standard normal."""
    samples = samples.repeat_interleave(repeat_count, 0)
    vectors, log_jacobian = dequantizer.encode(samples, create_noise(len(samples)))
    return (compute_normal_log_prob(vectors) + log_jacobian).exp().sum().item() / repeat_count


def test_pixel_probabilities_sum_to_one():
    values = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1)
    assert compute_total_probability(LogitImageDequantizer((1, 1, 1)), values) == pytest.approx(
        1, abs=1e-3
    )


def fit_table_dequantizer(rows, levels, resolution):
    dequantizer = TableDequantizer(
        Space("table", rows.shape[1:], np.array(levels), np.array(resolution))
    )
    dequantizer.fit(rows)
    return dequantizer


def test_cell_probabilities_sum_to_one():
    dequantizer = fit_table_dequantizer(
        np.random.default_rng(0).normal(5, 3, (500, 1)).round(1), [0], [0.1]
    )
    values = torch.arange(-600, 700, dtype=torch.float64)[:, None] / 10
    assert compute_total_probability(dequantizer, values, 20) == pytest.approx(1, abs=1e-3)


def test_rows_round_trip_and_categories_are_ordered_by_frequency():
    rows = np.array(
        [[1.5, 2], [np.nan, 2], [-4.0, 2], [0.5, 0], [30.0, 0], [2.0, 1], [1.0, np.nan]]
    )
    dequantizer = fit_table_dequantizer(rows, [0, 3], [0.5, 0])
    vectors, _ = dequantizer.encode(torch.tensor(rows), create_noise(len(rows)))
    np.testing.assert_allclose(dequantizer.decode(vectors), rows)
    assert vectors[0, 1] < vectors[3, 1] < vectors[5, 1]


@given(arrays(np.float64, (8, 2), elements=st.floats()))
def test_any_cells_give_finite_vectors(rows):
    rows[np.isinf(rows)] = np.inf
    dequantizer = fit_table_dequantizer(rows[:5], [0, 0], [1e-3, 1.0])
    assert all(
        part.isfinite().all() for part in dequantizer.encode(torch.tensor(rows), create_noise(8))
    )
    assert all(value.isfinite().all() for value in dequantizer.state_dict().values())
