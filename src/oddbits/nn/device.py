"""Selection of the torch device on which every network runs."""

from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from oddbits.core.device import get_device_name
from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.nn.isolation import isolate_torch


def resolve_device() -> torch.device:
    """Return the device that `use_device` selects. Key any cache of networks by it.

    Raises:
        OddbitsError: If the selected GPU is unavailable.
    """
    name = get_device_name()
    if name == "cpu" or (name == "auto" and not _count_gpus()):
        return torch.device("cpu")
    index = 0 if name == "auto" else torch.device(name).index or 0
    if index >= (gpu_count := _count_gpus()):
        raise OddbitsError(
            f"device {name} is unavailable: torch {torch.__version__} can use {gpu_count} CUDA "
            "devices in this process; use device cpu or auto"
        )
    return torch.device("cuda", index)


@isolate_torch()
def map_gpu_blocks(
    function: Callable[[Tensor, ModuleType], Tensor], rows: Array, block_size: int
) -> Array:
    """Compute `function(rows, torch)` on the selected device, `block_size` rows at a time."""
    blocks = torch.from_numpy(np.array(rows, order="C")).split(block_size)
    results = [function(block.to(resolve_device()), torch).cpu() for block in blocks]
    return torch.cat(results).numpy()


def _count_gpus() -> int:
    """CUDA cannot be used in a process that was forked after its parent initialised it."""
    is_usable = torch.cuda.is_available() and not torch.cuda._is_in_bad_fork()
    return torch.cuda.device_count() if is_usable else 0
