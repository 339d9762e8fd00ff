"""Selection of the torch device on which every network runs."""

from functools import cache

import torch

from oddbits.core.device import get_device_name
from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.nn.isolation import isolate_torch


def resolve_device() -> torch.device:
    """Return the device that `use_device` selects. Key any cache of networks by it.

    Raises:
        OddbitsError: If the selected GPU is unavailable.
    """
    name = get_device_name()
    if name == "cpu":
        return torch.device("cpu")
    gpu_count = _count_gpus()
    if name == "auto":
        return _select_working_device(gpu_count)
    index = torch.device(name).index or 0
    failure = f"torch {torch.__version__} can use {gpu_count} CUDA devices in this process"
    if index >= gpu_count or (failure := _probe_gpu(index)):
        raise OddbitsError(f"device {name} is unavailable: {failure}; use device cpu or auto")
    return torch.device("cuda", index)


def _count_gpus() -> int:
    """CUDA cannot be used in a process that was forked after its parent initialized it."""
    is_usable = torch.cuda.is_available() and not torch.cuda._is_in_bad_fork()
    return torch.cuda.device_count() if is_usable else 0


@cache
def _select_working_device(gpu_count: int) -> torch.device:
    """Return the first GPU that works, or the CPU. Cached, so each failure is reported once."""
    for index in range(gpu_count):
        if not (failure := _probe_gpu(index)):
            return torch.device("cuda", index)
        warn(f"Device cuda:{index} is not used: {failure}.")
    return torch.device("cpu")


def _probe_gpu(index: int) -> str:
    """Return why the GPU cannot run a network, or "" if it can.

    torch also lists a GPU that its build has no kernels for, or that another process has locked.
    """
    try:
        _run_test_kernels(index)
    except (RuntimeError, AssertionError, OddbitsError) as error:
        return str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0]
    return ""


@cache
@isolate_torch()
def _run_test_kernels(index: int) -> None:
    """Call torch's own kernels, cuDNN and cuBLAS. Only a success is cached."""
    values = torch.ones(2, 2, 2, 2, device=torch.device("cuda", index))
    (torch.conv2d(values, values).sum() + values @ values).cpu()
