"""The choice between the CPU kernels and a GPU, made without torch if the machine has no GPU."""

__lazy_modules__ = ["oddbits.nn.device"]

import ctypes
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from oddbits.core.device import get_device_name
from oddbits.core.errors import require_module
from oddbits.nn.device import resolve_device

CUDA_DRIVER_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
ROCM_DEVICE_PATH = Path("/dev/kfd")
"""torch's ROCm build presents AMD GPUs as CUDA devices."""


def is_gpu_selected() -> bool:
    """Return whether `use_device` selects a GPU. torch is imported only if it might.

    Raises:
        OddbitsError: If a GPU is selected by name and is unavailable.
    """
    name = get_device_name()
    if name.startswith("cuda"):
        require_module("torch", "torch", f"device {name}")
    elif name == "cpu" or not (sys.modules.get("torch") or _may_have_gpu()):
        return False
    return resolve_device().type == "cuda"


@cache
def _may_have_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or find_spec("torch") is None:
        return False
    try:
        ctypes.CDLL(CUDA_DRIVER_NAME)  # Loading the driver does not initialise CUDA.
    except OSError:
        return ROCM_DEVICE_PATH.exists()
    return True
