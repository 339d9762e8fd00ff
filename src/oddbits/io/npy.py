"""The header of a NumPy file, which distinguishes images from tables without reading values."""

from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    """Whether the values are in Fortran order."""
    dtype: np.dtype


def read_header(stream: IO[bytes]) -> ArrayHeader:
    """Read the header, and leave `stream` at the first value."""
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    return ArrayHeader(*read(stream))
