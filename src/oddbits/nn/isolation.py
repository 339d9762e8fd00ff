"""Isolation of torch computations from the state of the calling process."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from oddbits.core.errors import OddbitsError

PF_FORKNOEXEC = 0x40
"""The Linux flag of a process that was forked and has not called exec."""
GPU_MEMORY_ERROR_PATTERN = re.compile(
    r"(CUDA|HIP)( error:)? out of memory|CU\w+_ALLOC(ATION)?_FAILED"
)
"""torch's allocator, the driver, cuBLAS and cuDNN each report it in their own way."""
RANDOM_FUNCTIONS = frozenset(
    {"rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial"}
    | {"uniform_", "normal_", "random_", "bernoulli_", "kaiming_uniform_"}
)


@contextmanager
def isolate_torch(*, keep_tensor_defaults: bool = False) -> Iterator[None]:
    """Run a block under torch's default settings, and restore the caller's settings afterwards.

    Inside, gradients are enabled, autocast and inference mode are off, new tensors are float32 on
    the CPU, and matrix products and convolutions have full float32 precision. cuDNN is
    deterministic. Blocks may nest and run in threads. torch holds the default dtype, the precision
    and cuDNN's flags for the whole process, so other threads see them until the last block exits.

    Args:
        keep_tensor_defaults: Keep the caller's default dtype and device, for a user's own model.

    Raises:
        OddbitsError: If the block runs out of GPU memory.
    """
    with ExitStack() as stack:
        stack.enter_context(_settings.use_defaults(keep_dtype=keep_tensor_defaults))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        # A device context slows every operation, so it is entered only if it changes something.
        if not keep_tensor_defaults and torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        # OpenMP's threads do not survive a fork, and a parallel operation would wait for them.
        if _settings.is_forked and (thread_count := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            stack.callback(torch.set_num_threads, thread_count)
        try:
            yield
        except RuntimeError as error:
            if not GPU_MEMORY_ERROR_PATTERN.search(str(error)):
                raise
            raise OddbitsError(
                "the GPU is out of memory; stop other programs that use it, use fewer jobs, "
                "or use device cpu"
            ) from error


class SeededRandom(TorchFunctionMode):
    """A context in which this thread's `RANDOM_FUNCTIONS` draw from a private CPU generator.

    Layers initialise their weights from torch's global generator, which all threads share. This
    gives the values that `torch.manual_seed(seed)` would, without reading or changing its state.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.__name__ in RANDOM_FUNCTIONS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self.generator}
        return function(*args, **kwargs)


class _ProcessSettings:
    """torch's process-wide settings, which stay at their defaults while any thread needs them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.thread_ids: list[int] = []
        self.restore_stack = ExitStack()
        self.is_forked = _is_forked_process()

    @contextmanager
    def use_defaults(self, keep_dtype: bool) -> Iterator[None]:
        try:
            with self.lock:
                self.thread_ids.append(threading.get_ident())
                self._set_defaults(keep_dtype)
            yield
        finally:
            with self.lock:
                self.thread_ids.remove(threading.get_ident())
                if not self.thread_ids:
                    self.restore_stack.close()

    def reset_after_fork(self) -> None:
        """Discard the state of the threads that do not exist in the child process."""
        self.lock, self.is_forked = threading.Lock(), True
        self.thread_ids = [value for value in self.thread_ids if value == threading.get_ident()]
        if not self.thread_ids:
            self.restore_stack.close()

    def _set_defaults(self, keep_dtype: bool) -> None:
        if not keep_dtype and (dtype := torch.get_default_dtype()) != torch.float32:
            torch.set_default_dtype(torch.float32)
            self.restore_stack.callback(torch.set_default_dtype, dtype)
        backends: Any = torch.backends
        operations = backends.mkldnn.matmul, backends.mkldnn.conv, backends.cuda.matmul
        if any(operation.fp32_precision not in ("none", "ieee") for operation in operations):
            for operation in operations:
                self.restore_stack.callback(_restore_precision, operation, operation.fp32_precision)
            # torch raises when this older setting disagrees with those of the operations.
            with suppress(RuntimeError):
                precision = torch.get_float32_matmul_precision()
                self.restore_stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
            backends.mkldnn.conv.fp32_precision = "ieee"
        self._set_flag(backends.mkldnn, "enabled", True)
        if torch.cuda.is_available():
            self._configure_cudnn(backends.cudnn)

    def _configure_cudnn(self, cudnn: Any) -> None:
        """By default, cuDNN rounds to TF32 and uses algorithms whose summation order varies."""
        self._set_flag(cudnn, "deterministic", True)
        self._set_flag(cudnn, "benchmark", False)
        if cudnn.conv.fp32_precision != "ieee":
            for operation in (cudnn.conv, cudnn.rnn):
                self.restore_stack.callback(_restore_precision, operation, operation.fp32_precision)
            with suppress(RuntimeError):
                self._set_flag(cudnn, "allow_tf32", False)
            cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"

    def _set_flag(self, backend: Any, name: str, value: bool) -> None:
        if getattr(backend, name) != value:
            setattr(backend, name, value)
            self.restore_stack.callback(setattr, backend, name, not value)


def _is_forked_process() -> bool:
    """Detect a fork that preceded the import of this module. Only Linux records one."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & PF_FORKNOEXEC)


def _restore_precision(operation: Any, precision: str) -> None:
    """Restore an inherited precision as "none", so that it still follows its backend's."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


_settings = _ProcessSettings()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_settings.reset_after_fork)
