"""The CPU kernels of the default image detector equal direct implementations, and need no torch."""

import math
import subprocess
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.nn.functional import avg_pool2d, pad

from oddbits import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.kinds.image.adaptive import Adaptive
from oddbits.kinds.image.adaptive.kernel import compute_statistics
from oddbits.kinds.image.adaptive.tables import (
    BIN_COUNT,
    CONTEXT_COUNT,
    CONTEXT_LIMITS,
    MAGNITUDE_BINS,
    compute_log_rising_factorials,
)
from oddbits.kinds.image.outline import Outline
from oddbits.kinds.image.outline.layout import (
    CELL_COUNT,
    DIRECTION_COUNT,
    DIRECTION_FILTERS,
    MIN_SQUARED_NORM,
    STRENGTH_FLOOR,
    compute_pooling_weights,
    count_groups,
)
from oddbits.kinds.image.outline.network import OutlineNetwork
from oddbits.models.local import Local
from oddbits.nn.network import create_network

TESTS_DIRECTORY = Path(__file__).parents[2]
SHAPES = st.tuples(st.integers(1, 13), st.integers(1, 37), st.sampled_from([1, 3]))


CONTEXT_OFFSETS = np.searchsorted(CONTEXT_LIMITS, np.arange(511)).astype(np.int16) * 256
SYMBOL_COUNT = CONTEXT_COUNT * 256
BIN_INDICATORS = np.eye(BIN_COUNT, dtype=np.float32)[MAGNITUDE_BINS]


def compute_adaptive_statistics(images):
    """Return each image's log-probability, then its features."""
    counts, pixel_count = _count_residuals(images), math.prod(images.shape[1:3])
    symbol_table, total_table = compute_log_rising_factorials(pixel_count)
    indices = counts * 256 + np.arange(256)
    log_probs = symbol_table.take(indices).sum(1) - total_table[counts.sum(1)]
    fractions = (np.asarray(counts, dtype=np.float32) @ BIN_INDICATORS).reshape(
        len(images), -1
    ) / pixel_count
    return np.column_stack([log_probs.reshape(len(images), -1).sum(1), np.sqrt(fractions)])


def _count_residuals(images):
    """Return a row of 256 residual counts for each image, channel and context."""
    count, height, width, channel_count = images.shape
    shape = count, channel_count, height + 1, width + 1
    planes = np.zeros(shape, dtype=np.int16)
    planes[..., 1:, 1:] = np.moveaxis(images, 3, 1)
    left, above, corner = planes[..., 1:, :-1], planes[..., :-1, 1:], planes[..., :-1, :-1]
    prediction = np.clip(left + above - corner, np.minimum(left, above), np.maximum(left, above))
    residuals = planes[..., 1:, 1:] - prediction
    residuals[:, 1:] = residuals[:, 1:] - residuals[:, :-1]
    gradients = np.asarray(abs(left - corner) + abs(above - corner), dtype=np.int64)
    symbols = (residuals & 255) + np.asarray(CONTEXT_OFFSETS).take(gradients)
    symbols = symbols.reshape(-1, height * width)
    bin_indices = symbols + SYMBOL_COUNT * np.arange(len(symbols))[:, None]
    return np.bincount(bin_indices.ravel(), minlength=SYMBOL_COUNT * len(symbols)).reshape(-1, 256)


class OutlineReference(OutlineNetwork):
    block_size = 64

    def __init__(self, shape, point_count):
        super().__init__(shape[2], point_count)
        height, width, _ = shape
        self.row_weights = _create_constant(compute_pooling_weights(height))
        self.column_weights = _create_constant(compute_pooling_weights(width).T)
        self.direction_filters = _create_constant(DIRECTION_FILTERS)

    def statistics(self, images, names):
        grids = self._compute_grids(images).flatten(1)
        statistics = self._compute_neighbor_statistics((grids - self.mean_grid) @ self.projection)
        statistics["turned"] = self._compute_rotation_loss(self._rotate_grids(grids))
        statistics["edges"] = grids[:, : DIRECTION_COUNT * CELL_COUNT].square().mean(1)
        return {name: values.double() for name, values in statistics.items()}

    def _compute_neighbor_statistics(self, points):
        """Return the log distance to the nearest point, and 1 − the groups' mean top cosine."""
        products, squared_norms = points @ self.training_points, points.square().sum(1)
        nearest = self._training_squared_norms.add(products, alpha=-2).amin(1) + squared_norms
        products *= self._training_squared_norms.clamp(min=MIN_SQUARED_NORM).rsqrt()
        group_count = count_groups(len(self._training_squared_norms))
        max_projections = products.unfold(1, group_count, group_count).amax(1).mean(1)
        angle = 1 - max_projections * squared_norms.clamp(min=MIN_SQUARED_NORM).rsqrt()
        return {"distance": nearest.clamp(min=MIN_SQUARED_NORM).log() / 2, "angle": angle}

    @cached_property
    def _training_squared_norms(self):
        return self.training_points.square().sum(0)

    def _compute_grids(self, images):
        """Return an N × (DIRECTION_COUNT + C) × GRID_SIZE × GRID_SIZE tensor."""
        planes = images.permute(0, 3, 1, 2).contiguous() / 255
        # An integer sum, since the square root below would amplify a gradient of rounding errors.
        grey = images.sum(3)[:, None] / (255 * images.shape[3])
        grey = pad(grey, (1, 1, 1, 1), mode="replicate")[:, 0]
        x_gradient = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]
        y_gradient = grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
        gradients = torch.stack(
            [x_gradient, y_gradient, torch.hypot(x_gradient, y_gradient)]
        ).flatten(1)
        edges = (
            (self.direction_filters @ gradients).relu_().view(DIRECTION_COUNT, *x_gradient.shape)
        )
        edges = self._pool_cells(edges).transpose(0, 1)
        local_strength = avg_pool2d(edges.sum(1, keepdim=True), 3, 1, 1, count_include_pad=False)
        return torch.cat(
            [(edges / (local_strength + STRENGTH_FLOOR)).sqrt(), self._pool_cells(planes)], 1
        )

    def _pool_cells(self, planes):
        return self.row_weights @ planes @ self.column_weights


def _create_constant(values):
    return torch.nn.Buffer(torch.from_numpy(values.copy()), persistent=False)


def generate_images(count, shape, seed=0):
    """Return images from flat to noisy, with many values at 0 and 255."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(count, *shape)) * np.geomspace(0.1, 200, count)[:, None, None, None]
    return (rng.uniform(0, 255, (count, 1, 1, 1)) + noise).clip(0, 255).astype(np.uint8)


def fit_model(model, images):
    return model.fit(images, Space("image", images.shape[1:]), Training(steps=3))


@given(SHAPES, st.integers(0, 8), st.integers(1, 35), st.integers(0, 99))
def test_local_kernel_equals_the_network(shape, radius, width, seed):
    images, rng = generate_images(6, shape, seed), np.random.default_rng(seed)
    model = Local(radius, width, space=Space("image", shape))
    weights = {
        name: values + rng.normal(0, 0.01 if name == "skip_weight" else 0.1, values.shape)
        for name, values in create_network(model.build_network, seed).get_weights().items()
    }
    model = replace(model, weights={name: np.float32(values) for name, values in weights.items()})
    names = ["log_prob", "terms", "features", "summary"]
    actual, expected = model.statistics(images, names), model.network.evaluate(images, names)
    for name in names:
        assert (actual[name].shape, actual[name].dtype) == (
            expected[name].shape,
            expected[name].dtype,
        )
    # A probability is a difference of float32 CDFs, so its error is absolute.
    np.testing.assert_allclose(np.exp(actual["terms"]), np.exp(expected["terms"]), 2e-3, 5e-7)
    np.testing.assert_allclose(actual["log_prob"], actual["terms"].sum((1, 2, 3)), 1e-5, 1e-5)
    np.testing.assert_allclose(actual["summary"], expected["summary"], 2e-3, 1e-2)
    difference = np.abs(actual["features"] - expected["features"])
    assert difference[:, shape[2] : shape[2] + 2 * width].max() < 1e-3
    assert np.median(difference) < 1e-4


@pytest.mark.parametrize("channel_count", [1, 3])
def test_local_features_of_a_trained_network_are_equal(channel_count):
    images = generate_images(40, (14, 15, channel_count))
    model = Local().fit(images, Space("image", images.shape[1:]), Training(steps=60))
    actual, expected = (
        evaluate(images, ["features"])["features"]
        for evaluate in (model.statistics, model.network.evaluate)
    )
    np.testing.assert_allclose(actual, expected, atol=5e-4)


@pytest.mark.parametrize("point_count", [2, 7, 64, 127, 131, 200, 323])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 3), (8, 10, 1), (7, 14, 3), (13, 37, 1)])
def test_outline_kernel_equals_the_network(shape, point_count):
    model = fit_model(Outline(), generate_images(point_count, shape))
    images, names = generate_images(35, shape, seed=1), model.gives("image")
    reference = create_network(lambda: OutlineReference(shape, point_count), weights=model.weights)
    actual, expected = model.statistics(images, names), reference.evaluate(images, names)
    for name in names:
        assert actual[name].dtype == expected[name].dtype
        np.testing.assert_allclose(actual[name], expected[name], 1e-3, 1e-3, err_msg=name)


@given(SHAPES, st.integers(0, 99))
def test_adaptive_kernel_equals_the_array_operations(shape, seed):
    images = generate_images(5, shape, seed)
    expected = compute_adaptive_statistics(images)
    np.testing.assert_allclose(compute_statistics(images), expected, rtol=1e-6)


@pytest.mark.parametrize("model", [Local(), Outline(), Adaptive()], ids=lambda model: model.name)
def test_statistics_do_not_depend_on_the_batch_at_all(model):
    images = generate_images(300, (19, 21, 3))
    model, names = fit_model(model, images), set(model.gives("image")) - {"gram"}
    expected = model.statistics(images, names)
    for rows in [299], [17, 3, 250], slice(None, None, -1):
        actual = model.statistics(images[rows], names)
        for name in names:
            np.testing.assert_array_equal(actual[name], expected[name][rows], err_msg=name)


@pytest.mark.parametrize("model", [Local(), Outline()], ids=lambda model: model.name)
def test_wrong_shapes_are_rejected_before_a_kernel_runs(model):
    model = fit_model(model, generate_images(10, (6, 7, 1)))
    with pytest.raises(OddbitsError, match=r"shape \(6, 7, 1\), not \(7, 6, 1\)"):
        model.statistics(generate_images(2, (7, 6, 1)), model.gives("image"))
    for name, values in model.weights.items():
        for invalid in values[1:], values * np.nan:
            with pytest.raises(ValueError, match=f"finite values in {name}"):
                replace(model, weights=model.weights | {name: invalid})


def test_outline_neighbor_statistics_match_scipy():
    shape = (12, 12, 3)
    model = fit_model(Outline(), generate_images(120, shape))
    network = create_network(lambda: OutlineReference(shape, 120), weights=model.weights)
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(20, len(network.training_points), generator=generator)
    statistics = network._compute_neighbor_statistics(points)
    for name, metric, transform in ("distance", "euclidean", np.log), ("angle", "cosine", np.abs):
        expected = cdist(points, network.training_points.T, metric).min(1)
        np.testing.assert_allclose(statistics[name], transform(expected), atol=1e-4)


def test_a_gpu_evaluates_the_network(monkeypatch):
    images = generate_images(10, (6, 7, 1))
    model = fit_model(Local(), images)
    monkeypatch.setattr("oddbits.models.neural.is_gpu_selected", lambda: True)
    monkeypatch.setattr(Local, "build_kernel", None)
    expected = model.network.evaluate(images, ["log_prob"])
    np.testing.assert_equal(model.statistics(images, ["log_prob"]), expected)


SCORING_SCRIPT = """
import sys
from pathlib import Path

import numpy as np

from oddbits import load
from oddbits.cli import run

images = np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
np.save("images.npy", images)
for name in "format-1/image", "format-2/image-colour", "format-3/photo-default":
    path = str(Path(sys.argv[1], f"{name}.oddbits"))
    detector = load(path)
    result = detector.assess(images)
    assert result.flagged.any() and all(result.reason[result.flagged])
    assert len(detector.localize(images)) == len(images)
    assert detector.drift(images).p_value < 0.05
    assert run(["score", path, "images.npy", "-o", "scores.csv", "--report", "report.html"]) == 0
    run(["monitor", path, "images.npy"])
assert "torch" not in sys.modules
"""


def test_scoring_does_not_import_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-c", SCORING_SCRIPT, TESTS_DIRECTORY / "store" / "fixtures"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Scores have risen" in result.stdout
