"""Selection of the device, which needs no GPU."""

import numpy as np
import pytest
import samples
import torch

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core.device import use_device
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.nn import device
from oddbits.nn.device import resolve_device
from oddbits.nn.isolation import isolate_torch


@pytest.fixture
def simulate_gpus(monkeypatch):
    """Return a function that installs GPUs, of which those in `unsupported` have no kernels."""

    def install_gpus(gpu_count, unsupported=()):
        def run_kernels(index):
            if index in unsupported:
                raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA.")

        monkeypatch.setattr(device, "_count_gpus", lambda: gpu_count)
        monkeypatch.setattr(device, "_run_test_kernels", run_kernels)

    device._select_working_device.cache_clear()
    yield install_gpus
    device._select_working_device.cache_clear()


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", None, 0])
def test_an_invalid_name_is_refused_before_data_is_read(name):
    with pytest.raises(OddbitsError, match="device must be auto, cpu, cuda or cuda:INDEX"):
        Detector(device=name).fit("nowhere")


@pytest.mark.parametrize(
    ("gpu_count", "name", "expected"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "cuda:1", "cuda:1")],
)
def test_names_resolve_to_devices(gpu_count, name, expected, simulate_gpus):
    simulate_gpus(gpu_count)
    with use_device(name):
        assert str(resolve_device()) == expected


@pytest.mark.parametrize(("gpu_count", "expected"), [(1, "cpu"), (2, "cuda:1")])
def test_auto_skips_an_unsupported_gpu_and_cuda_rejects_it(gpu_count, expected, simulate_gpus):
    simulate_gpus(gpu_count, unsupported=[0])
    with use_reporter(WarningCollector()) as collector:
        assert [str(resolve_device()) for _ in range(2)] == [expected] * 2
    assert list(collector.warnings) == [
        "Device cuda:0 is not used: CUDA error: no kernel image is available."
    ]
    with use_device("cuda"), pytest.raises(OddbitsError, match="unavailable: CUDA error: no kern"):
        resolve_device()


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."), OddbitsError),
        (RuntimeError("CUDA error: out of memory"), OddbitsError),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), OddbitsError),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), RuntimeError),
    ],
)
def test_only_gpu_memory_errors_are_converted(error, expected_type):
    with pytest.raises(expected_type, match=r"GPU is out of memory|shapes"), isolate_torch():
        raise error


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
