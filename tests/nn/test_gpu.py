"""The CUDA path. These tests need a GPU."""

import numpy as np
import pytest
import torch

from oddbits import Detector, OddbitsError, load
from oddbits.core.device import use_device
from oddbits.core.model import MODELS, Training
from oddbits.core.space import Space
from oddbits.nn.device import resolve_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CASES = [
    ("local", "auto"),
    ("pixelcnn", "likelihood"),
    ("pixelcnn:architecture=gated", "background-ratio"),
    ("flow", "likelihood"),
    ("flow", "last-scale"),
    ("flow", "lid"),
    ("vae", "likelihood"),
    ("vae", "regret"),
    ("ebm", "likelihood"),
    ("injective-flow", "likelihood"),
]


def generate_images(count, seed):
    steps = np.random.default_rng(seed).normal(0, 2, (count, 16, 16, 3))
    return (128 + steps.cumsum(1).cumsum(2)).clip(0, 255).astype(np.uint8)


def assert_scores_agree(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * expected.std())


@pytest.mark.parametrize(("model", "method"), CASES)
def test_scores_do_not_depend_on_run_batch_or_device(model, method):
    training, test = generate_images(200, 0), generate_images(24, 1)
    name, _, option = model.partition(":")
    options = dict([option.split("=")]) if option else {}
    first, second = (
        Detector(model=name, method=method, options=options, steps=40, device="cuda").fit(training)
        for _ in range(2)
    )
    scores = first.assess(test).score
    np.testing.assert_array_equal(second.assess(test).score, scores)
    assert_scores_agree(first.assess(test[:3]).score, scores[:3])
    assert_scores_agree(first.set_params(device="cpu").assess(test).score, scores)


@pytest.mark.parametrize("name", ["flow", "vae", "ebm", "injective-flow"])
def test_table_models_are_reproducible_and_agree_with_the_cpu(name):
    rows = np.random.default_rng(0).normal(size=(200, 4)).round(3)
    space = Space("table", (4,), levels=np.zeros(4, int), resolution=np.full(4, 1e-3))
    with use_device("cuda"):
        first, second = (MODELS.resolve(name)().fit(rows, space, Training(steps=20)) for _ in "ab")
        log_prob = first.statistics(rows, ["log_prob"])["log_prob"]
        assert first.network.device.type == "cuda"
        assert first.sample(2).shape == (2, 4)
    np.testing.assert_equal(first.weights, second.weights)
    with use_device("cpu"):
        assert first.network.device.type == "cpu"
        assert_scores_agree(first.statistics(rows, ["log_prob"])["log_prob"], log_prob)


def test_an_index_beyond_the_last_gpu_is_refused():
    name = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(OddbitsError, match=f"device {name} is unavailable"):
        Detector(device=name).fit(generate_images(20, 0))


def test_a_model_fitted_on_a_gpu_scores_on_a_cpu_after_loading(tmp_path):
    detector, test = Detector(steps=40).fit(generate_images(200, 0)), generate_images(24, 1)
    assert resolve_device().type == "cuda"
    detector.save(tmp_path / "model")
    scores = load(tmp_path / "model", device="cpu").assess(test).score
    assert_scores_agree(scores, detector.assess(test).score)


@pytest.mark.parametrize("name", ["local", "pixelcnn", "flow", "vae", "ebm", "injective-flow"])
def test_image_models_sample_and_resume_from_a_checkpoint(name, tmp_path):
    images, space = generate_images(100, 0)[:, :8, :8], Space("image", (8, 8, 3))
    training = Training(steps=4, checkpoints=tmp_path)
    with use_device("cuda"):
        first, second = (MODELS.resolve(name)().fit(images, space, training) for _ in range(2))
        assert first.sample(2).shape == (2, 8, 8, 3)
    np.testing.assert_equal(first.weights, second.weights)


def test_running_out_of_memory_is_a_clear_and_recoverable_error():
    detector = Detector(model="pixelcnn", method="likelihood", steps=2, device="cuda")
    detector.fit(images := generate_images(400, 0))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(OddbitsError, match="the GPU is out of memory"):
            detector.assess(images.repeat(4, 0))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (detector.assess(images).status == "ok").all()
