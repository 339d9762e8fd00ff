"""Listing of input files, and atomic writing of output files."""

__lazy_modules__ = ["oddbits.io.objects", "xopen"]

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from oddbits.core.errors import OddbitsError
from oddbits.io.objects import ObjectLocation
from oddbits.io.urls import get_url

COMPRESSIONS: dict[str, Any] = {
    **dict.fromkeys([".gz", ".gzip", ".bgz"], "gz"),
    **dict.fromkeys([".zst", ".zstd"], "zst"),
    ".bz2": "bz2",
    ".xz": "xz",
}
"""The xopen format of each compression suffix."""


def is_path_input(data: Any) -> bool:
    """Return whether `data` is a path, or a non-empty list of paths."""
    items = data if isinstance(data, list | tuple) else [data]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def is_pipe(data: Any) -> bool:
    """Return whether `data` names standard input, a pipe or a character device."""
    if not isinstance(data, str | os.PathLike):
        return False
    return str(data) == "-" or Path(data).is_fifo() or Path(data).is_char_device()


@contextmanager
def spool_pipe(data: Any, is_enabled: bool = True) -> Iterator[Any]:
    """Yield `data`, or a temporary copy if it is a pipe, so that it can be read more than once."""
    if not (is_enabled and is_pipe(data)):
        yield data
        return
    is_stdin = str(data) == "-"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "standard input" if is_stdin else Path(data).name)
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else Path(data).open("rb") as stream,
            path.open("wb") as copy,
        ):
            shutil.copyfileobj(stream, copy)
        try:
            yield path
        except OddbitsError as error:
            error.args = (str(error).replace(str(path), path.name),)
            raise


def get_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix.

    >>> get_suffix(Path("rows.JSONL.xz"))
    '.jsonl'
    """
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSIONS else suffix


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory` in any order, except those in hidden directories."""
    files: list[Path] = []
    for root, subdirectories, names in os.walk(directory, followlinks=True):
        ancestors = Path(root).relative_to(directory).parents
        if any((directory / ancestor).samefile(root) for ancestor in ancestors):
            subdirectories.clear()  # A symbolic link forms a cycle.
            continue
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += (Path(root, name) for name in names)
    return files


@contextmanager
def open_local_copy(location: str | os.PathLike[str]) -> Iterator[Path | None]:
    """Yield the path of a file or of a temporary copy of an object, or None if there is none."""
    if url := get_url(location):
        with ObjectLocation(url).open_download() as path:
            yield path
    else:
        yield Path(location) if Path(location).is_file() else None


def get_file_version(path: Path) -> Hashable:
    """Return a value that changes when a file or an object is replaced, or None if it is absent."""
    with suppress(OSError, OddbitsError):
        if url := get_url(path):
            metadata = ObjectLocation(url).find_object()
            return metadata and (metadata["e_tag"], metadata["last_modified"], metadata["size"])
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


@contextmanager
def write_atomically(target: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `target` once it is complete and synced to disk."""
    if url := get_url(target):
        with ObjectLocation(url).open_upload() as upload:
            yield upload
        return
    path = Path(target)
    if path.exists() and not path.is_file():  # A pipe or a device is written in place.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise OddbitsError(f"cannot write {target}: its directory does not exist")
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def open_output(target: Path) -> Iterator[BinaryIO]:
    """Like `write_atomically`, with the compression that the suffix of `target` names."""
    compression = COMPRESSIONS.get(target.suffix.lower())
    with (
        write_atomically(target) as file,
        xopen(file, "wb", threads=0, format=compression)
        if compression
        else nullcontext(file) as stream,
    ):
        yield stream
