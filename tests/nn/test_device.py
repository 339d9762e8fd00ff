"""Selection of the device, which needs no GPU."""

import numpy as np
import pytest
import samples
import torch

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core.device import use_device
from oddbits.nn.device import map_gpu_blocks, resolve_device
from oddbits.nn.isolation import isolate_torch


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", None, 0])
def test_an_invalid_name_is_refused_before_data_is_read(name):
    with pytest.raises(OddbitsError, match="device must be auto, cpu, cuda or cuda:INDEX"):
        Detector(device=name).fit("nowhere")


@pytest.mark.parametrize(
    ("gpu_count", "name", "expected"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "cuda:1", "cuda:1")],
)
def test_names_resolve_to_devices(gpu_count, name, expected, monkeypatch):
    monkeypatch.setattr("oddbits.nn.device._count_gpus", lambda: gpu_count)
    with use_device(name):
        assert str(resolve_device()) == expected


def test_the_device_applies_to_each_call_and_is_not_stored(tmp_path, capsys):
    images, path = samples.generate_images(40), tmp_path / "model"
    detector = Detector(alpha=0.1, steps=2, device="cpu").fit(images)
    detector.set_params(device="cuda:99").save(path)
    assert load(path).device == "auto"
    assert (load(path, "cpu").assess(images).status == "ok").all()
    for unavailable in (detector, load(path, device="cuda:99")):
        with pytest.raises(OddbitsError, match="device cuda:99 is unavailable"):
            unavailable.assess(images)
    data_path = tmp_path / "images.npy"
    np.save(data_path, images)
    assert run(["score", str(path), str(data_path), "--device", "cuda:99"]) != 0
    assert "device cuda:99 is unavailable" in capsys.readouterr().err
    assert run(["score", str(path), str(data_path), "--json"]) == 0


def test_the_adaptive_code_is_the_same_in_torch_and_in_the_kernel():
    images = np.random.default_rng(0).integers(256, size=(5, 9, 7, 3), dtype=np.uint8)
    adaptive = pytest.importorskip("oddbits.kinds.image.adaptive")
    actual = map_gpu_blocks(adaptive.compute_tensor_statistics, images, 2)
    np.testing.assert_allclose(actual, adaptive.compute_statistics(images), rtol=1e-6)


def test_cudnn_is_deterministic_without_tf32_only_inside_a_call(monkeypatch):
    cudnn = torch.backends.cudnn

    def get_settings():
        return cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cudnn, "benchmark", True)
    original_settings = get_settings()
    with isolate_torch():
        assert get_settings() == (True, False, "ieee")
    assert get_settings() == original_settings
    assert cudnn.allow_tf32
