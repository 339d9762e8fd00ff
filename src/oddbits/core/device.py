"""The name of the device on which networks run. It is never stored in a model file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oddbits.core.errors import OddbitsError

_device_name = ContextVar("device_name", default="auto")


@contextmanager
def use_device(name: str) -> Iterator[None]:
    """Run this thread's networks on the device `name` inside the block.

    Args:
        name: `cpu`, `cuda`, `cuda:INDEX`, or `auto` for a GPU if there is one.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", str(name)):
        raise OddbitsError(f"device must be auto, cpu, cuda or cuda:INDEX, not {name!r}")
    token = _device_name.set(str(name))
    try:
        yield
    finally:
        _device_name.reset(token)


def get_device_name() -> str:
    """Return the name that the innermost `use_device` block selects, or `auto`."""
    return _device_name.get()
