"""The CPU kernels of the default image detector equal the torch graphs, and need no torch."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddbits import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.kinds.image.adaptive import Adaptive
from oddbits.kinds.image.adaptive.kernel import compute_statistics
from oddbits.kinds.image.adaptive.tensors import compute_tensor_statistics
from oddbits.kinds.image.outline import Outline
from oddbits.models.local import Local
from oddbits.nn.network import create_network

TESTS_DIRECTORY = Path(__file__).parents[1]
SHAPES = st.tuples(st.integers(1, 13), st.integers(1, 37), st.sampled_from([1, 3]))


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


@given(SHAPES, st.sampled_from([2, 7, 64, 127, 131, 200, 323]))
def test_outline_kernel_equals_the_network(shape, point_count):
    model = fit_model(Outline(), generate_images(point_count, shape))
    images, names = generate_images(35, shape, seed=1), model.gives("image")
    actual, expected = model.statistics(images, names), model.network.evaluate(images, names)
    for name in names:
        assert actual[name].dtype == expected[name].dtype
        np.testing.assert_allclose(actual[name], expected[name], 1e-3, 1e-3, err_msg=name)


@given(SHAPES, st.integers(0, 99))
def test_adaptive_kernel_equals_the_array_operations(shape, seed):
    images = generate_images(5, shape, seed)
    expected = compute_tensor_statistics(images, np)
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
