import sys

import pytest
import samples

from oddbits import Detector, OddbitsError
from oddbits.core.device import use_device
from oddbits.nn import selection


@pytest.mark.parametrize(
    ("has_driver", "visible_devices", "expected"),
    [(True, "0", True), (True, "", False), (False, "0", False)],
)
def test_a_gpu_is_possible_only_with_a_driver(has_driver, visible_devices, expected, monkeypatch):
    def load_library(name):
        if not has_driver:
            raise OSError(name)

    monkeypatch.setattr(selection.ctypes, "CDLL", load_library)
    monkeypatch.setattr(selection, "ROCM_DEVICE_PATH", selection.Path(__file__) / "missing")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert selection._may_have_gpu.__wrapped__() == expected


@pytest.mark.parametrize(("name", "expected"), [("auto", True), ("cuda", True), ("cpu", False)])
def test_an_available_gpu_is_selected(name, expected, monkeypatch):
    monkeypatch.setattr("oddbits.nn.device._count_gpus", lambda: 1)
    monkeypatch.setattr("oddbits.nn.device._run_test_kernels", lambda index: None)
    with use_device(name):
        assert selection.is_gpu_selected() == expected


def test_without_torch_a_gpu_and_fitting_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(selection, "_may_have_gpu", selection._may_have_gpu.__wrapped__)
    assert not selection.is_gpu_selected()
    with use_device("cuda"), pytest.raises(OddbitsError, match="device cuda needs torch"):
        selection.is_gpu_selected()
    with pytest.raises(OddbitsError, match=r"fitting the local model needs torch.*\[torch\]"):
        Detector().fit(samples.generate_images(40))
