"""Images of one size in an array, or in a `.npy`, `.npz` or IDX file that is read in chunks."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import get_suffix
from oddbits.io.images.opening import MAX_PIXEL_COUNT
from oddbits.io.images.values import ValueSummary
from oddbits.io.npy import read_header

CHUNK_VALUE_COUNT = 2**22
MAX_CHUNK_SIZE = 2_048
NUMPY_SUFFIXES = (".npy", ".npz")
IDX_NAME_PATTERN = re.compile(r"idx[34]|ubyte|\.idx", re.IGNORECASE)
IDX_DTYPES = {8: "u1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
NPZ_IMAGE_KEYS = ("x", "images")

type Header = tuple[tuple[int, ...], bool, np.dtype]
"""An array's shape, whether it is in Fortran order, and its type."""


@dataclass(frozen=True)
class ImageArray:
    """A range of the images of an N×H×W, N×H×W×C or N×C×H×W array."""

    data: Array | Path
    header: Header
    rows: range
    summaries: tuple[ValueSummary, ...] = ()
    """The summary of the whole array, so that every slice has the same scale."""

    @classmethod
    def from_data(cls, data: Array | Path) -> Self:
        """Validate the shape of an array or array file, and summarize its values."""
        shape, _, dtype = header = _read_array_header(data)
        if len(shape) not in (3, 4) or (len(shape) == 3 and shape[2] in (1, 3, 4)):
            raise OddbitsError(
                f"images come as N×H×W or N×H×W×C, not {'×'.join(map(str, shape))}; "
                "put a single image in a list"
            )
        if not 0 < math.prod(shape[1:]) <= MAX_PIXEL_COUNT:
            raise OddbitsError(
                f"an image may have 1 to {MAX_PIXEL_COUNT:,} pixels, not {shape[1:]}"
            )
        images = cls(data, header, range(shape[0]))
        return replace(images, summaries=(ValueSummary.from_arrays(dtype, images.read_batches()),))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def read_batches(self) -> Iterator[Array]:
        """Yield consecutive N×H×W×C batches of bounded size, with their values unchanged."""
        return map(to_channels_last, self._read_slices())

    def _read_slices(self) -> Iterator[Array]:
        shape, is_fortran_order, dtype = self.header
        value_count = math.prod(shape[1:])
        size = min(max(CHUNK_VALUE_COUNT // value_count, 1), MAX_CHUNK_SIZE)
        spans = [self.rows[start : start + size] for start in range(0, len(self), size)]
        if isinstance(self.data, np.ndarray):
            yield from (self.data[span.start : span.stop] for span in spans)
            return
        with _open_array(self.data) as (stream, _):
            if is_fortran_order:
                array = _read_array(stream, shape[::-1], dtype).T
                yield from (array[span.start : span.stop] for span in spans)
                return
            stream.seek(self.rows.start * value_count * dtype.itemsize, 1)
            yield from (_read_array(stream, (len(span), *shape[1:]), dtype) for span in spans)


def is_image_array_file(path: Path) -> bool:
    """Return whether `path` is a NumPy file of more than two dimensions, or has an IDX name."""
    if _is_numpy_file(path):
        return len(_read_array_header(path)[0]) > 2
    return bool(IDX_NAME_PATTERN.search(path.name)) and path.is_file()


def to_channels_last(batch: Array) -> Array:
    """Return an N×H×W×C view of an N×H×W, N×H×W×C or N×C×H×W batch."""
    if batch.ndim == 3:
        return batch[..., None]
    if batch.shape[3] <= 4:
        return batch
    if batch.shape[1] > 4:
        raise OddbitsError(f"images must have 1 to 4 channels, but the shape is {batch.shape[1:]}")
    return batch.transpose(0, 2, 3, 1)


def _is_numpy_file(path: Path) -> bool:
    """A copy of standard input has no suffix, so its signature decides."""
    if (suffix := get_suffix(path)) or not path.is_file():
        return suffix in NUMPY_SUFFIXES
    with path.open("rb") as stream:
        return stream.read(6) == np.lib.format.MAGIC_PREFIX


def _read_array_header(data: Array | Path) -> Header:
    if isinstance(data, np.ndarray):
        return data.shape, False, data.dtype
    with _open_array(data) as (_, header):
        return header


@contextmanager
def _open_array(path: Path) -> Iterator[tuple[IO[bytes], Header]]:
    """Yield a stream positioned at the first value, and the array's header."""
    try:
        with ExitStack() as stack:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
            stream: IO[bytes] = stack.enter_context(opener(path, "rb"))
            if get_suffix(path) == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(_find_image_member(archive)))
            yield stream, read_header(stream) if _is_numpy_file(path) else _read_idx_header(stream)
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise OddbitsError(f"cannot read {path}: {error}") from error


def _find_image_member(archive: zipfile.ZipFile) -> str:
    ranks = {name: len(read_header(archive.open(name))[0]) for name in archive.namelist()}
    names = [name for name, rank in ranks.items() if rank > 2] or list(ranks)[:1]
    names = [name for name in names if Path(name).stem.lower() in NPZ_IMAGE_KEYS] or names
    if len(names) != 1:
        keys = ", ".join(Path(name).stem for name in names) or "none"
        raise ValueError(f"expected one image array, or one named x; found {keys}")
    return names[0]


def _read_idx_header(stream: IO[bytes]) -> Header:
    *magic, type_code, rank = _read_array(stream, (4,), np.dtype("u1")).tolist()
    if any(magic) or type_code not in IDX_DTYPES:
        raise ValueError("it is not an IDX file")
    shape = tuple(_read_array(stream, (rank,), np.dtype(">u4")).tolist())
    return shape, False, np.dtype(IDX_DTYPES[type_code])


def _read_array(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> Array:
    byte_count = math.prod(shape) * dtype.itemsize
    if len(content := stream.read(byte_count)) < byte_count:
        raise EOFError("it is truncated")
    return np.frombuffer(content, dtype).reshape(shape)
