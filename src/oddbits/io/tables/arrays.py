"""NumPy files. The table of an archive is its array `X`, or its only 2-D array."""

__lazy_modules__ = ["zipfile"]

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, BinaryIO, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import get_suffix
from oddbits.io.npy import read_header
from oddbits.io.tables.file import TableFile, TablePartition
from oddbits.io.tables.frames import ArraySource
from oddbits.io.tables.source import CellChunk

CHUNKS_PER_PARTITION = 16


class ArrayFile(TableFile):
    """An `.npy` file, which is memory-mapped, or an `.npz` archive, which is held in memory."""

    def read_header(self, known_names: Sequence[str]) -> None:
        self.member = find_table_member(self.path) if get_suffix(self.path) == ".npz" else None
        self.array = self._load_array()
        source = ArraySource(self.array)
        self.names, self.has_header = source.names, source.has_header
        self.is_array = source.is_array

    def _load_array(self) -> Array:
        try:
            if self.member is None:
                return np.load(self.path, mmap_mode="r")
            with np.load(self.path) as archive:
                return archive[self.member]
        except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
            raise OddbitsError(f"cannot read {self.name} as an array: {error}") from None

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        start, stop = self.span or (0, len(self.array))
        for offset in range(start, stop, chunk_size := self.get_chunk_row_count()):
            # A new memory map releases the pages that earlier chunks touched.
            array = self.array if self.member else self._load_array()
            rows = np.array(array[offset : min(offset + chunk_size, stop)])
            yield from ArraySource(rows).read_chunks(indices)

    def split(self) -> list[TablePartition]:
        starts = range(0, len(self.array), CHUNKS_PER_PARTITION * self.get_chunk_row_count())
        spans = pairwise([*starts, len(self.array)])
        return [replace(self.partition, span=span) for span in spans] or [self.partition]

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        if files[0].member is None:
            np.save(stream, np.concatenate([file.array for file in files])[keep])
            return
        archives = []
        for file in files:
            with np.load(file.path) as archive:
                archives.append(dict(archive))
        arrays = dict(archives[0])
        for name, array in archives[0].items():
            if array.shape[:1] == files[0].array.shape[:1]:  # Labels stay with their rows.
                arrays[name] = np.concatenate([archive[name] for archive in archives])[keep]
        np.savez_compressed(stream, **arrays)


def has_table_shape(stream: IO[bytes]) -> bool:
    """Return whether an `.npy` stream holds a 2-D array or a 1-D structured array."""
    shape, _, dtype = read_header(stream)
    return len(shape) == (1 if dtype.names else 2)


def find_table_member(path: Path) -> str:
    """Return the name of the table in an `.npz` archive, or raise `OddbitsError`."""
    is_table = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as stream:
                    is_table[member.removesuffix(".npy")] = has_table_shape(stream)
    except (ValueError, zipfile.BadZipFile) as error:
        raise OddbitsError(f"cannot read {path} as an archive of arrays: {error}") from None
    names = [name for name in is_table if name in ("X", "x")] or list(
        filter(is_table.get, is_table)
    )
    if len(names) != 1 or not is_table[names[0]]:
        raise OddbitsError(
            f"{path} needs one 2-D array, or one named X; it has {', '.join(is_table)}"
        )
    return names[0]
