"""Resolution of a path, directory, glob, list or pipe into the sources that readers open."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.io.files import COMPRESSIONS, get_suffix, is_path_input, is_pipe, list_files
from oddbits.io.text import open_binary, open_text
from oddbits.io.urls import get_scheme, get_url

HEAD_SIZE = 1 << 17
"""The length of a source's head, in bytes or characters."""

_AUXILIARY_NAME = re.compile(r"(?:^|/)(?:\.|~\$|_[^=/]*(?:/|$))")
_ROTATED_NAME = re.compile(
    r"(?P<stem>.+?)(?:\.(?P<age>0|[1-9]\d{0,3})|[-._](?P<date>\d{4}-?\d\d-?\d\d[-_.T\d]*?))"
    r"(?P<suffix>\.log)?"
)


@dataclass(frozen=True)
class Source:
    """One file or pipe of an input. It can be passed wherever a path is expected."""

    path: Path
    """The local file, or `-` for standard input."""
    name: str
    """The POSIX path relative to `root`, or as given if `origin` is `file`. It prefixes ids."""
    root: Path
    """The directory that was listed, or else the file's parent."""
    origin: Literal["file", "directory", "glob", "pipe"] = "file"
    url: str = ""
    """The URL without credentials, if `path` is a temporary copy of it."""

    @property
    def suffix(self) -> str:
        """The lower-case suffix, ignoring a compression suffix."""
        return get_suffix(self.path)

    @property
    def is_auxiliary(self) -> bool:
        """Whether it was listed and is metadata: `.DS_Store`, `_SUCCESS`, `~$book.xlsx`."""
        return self.origin in ("directory", "glob") and bool(_AUXILIARY_NAME.search(self.name))

    @cached_property
    def head(self) -> bytes:
        """The first decompressed bytes. They are empty for a pipe, which reading would consume."""
        if self.origin == "pipe":
            return b""
        with self.open() as stream:
            return stream.read(HEAD_SIZE)

    @cached_property
    def head_lines(self) -> list[str]:
        """The first lines with their endings, or none for a pipe or a binary file."""
        if not self.head:
            return []
        try:
            with open_text(self.path, newline="") as stream:
                return stream.read(HEAD_SIZE).splitlines(keepends=True)
        except OddbitsError:
            return []

    def open(self) -> io.BufferedReader:
        """Open the decompressed bytes of a file."""
        return open_binary(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Sources:
    """The sources of one input, in reading order. There is at least one."""

    name: str
    """The location as the user gave it, or a description of a list."""
    files: tuple[Source, ...]
    """All of them, including the auxiliary files. Readers call `select`."""

    @property
    def is_pipe(self) -> bool:
        """Whether the input can be read only once."""
        return self.files[0].origin == "pipe"

    @property
    def is_collection(self) -> bool:
        """Whether it is a directory, a glob or several files, so that ids need a file name."""
        return len(self.files) > 1 or self.files[0].origin in ("directory", "glob")

    def select(
        self,
        is_supported: Callable[[Source], bool] = bool,
        noun: str = "",
        keep_auxiliary: bool = False,
    ) -> list[Source]:
        """Return the sources to read.

        Args:
            is_supported: Selects among the files of directories, unless it rejects all of them.
                Files that are named, or that match a glob, are always read.
            noun: What the supported files are, in the plural. If given, skipped files are reported.
            keep_auxiliary: Whether to treat auxiliary files like others, as for `_DSC0001.jpg`.
        """
        files = [file for file in self.files if keep_auxiliary or not file.is_auxiliary]
        if not files:
            raise OddbitsError(f"{self.name} holds no files")
        listed = [file for file in files if file.origin == "directory"]
        skipped = dict.fromkeys(file for file in listed if not is_supported(file))
        if len(skipped) in (0, len(listed)):
            return files
        if noun:
            count, first = f"{len(skipped):,} of {len(files):,}", next(iter(skipped))
            warn(f"Skipped {count} files in {self.name} that are not {noun}, first: {first.name}")
        return [file for file in files if file not in skipped]

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class RemoteSources(Sources):
    """The temporary copy of what a URL names. `name` has no credentials."""

    local_path: Path
    """The file or directory that holds the copy."""
    pattern: str
    """A glob pattern of the URLs or files that were read, which no output may match."""

    def __fspath__(self) -> str:
        return str(self.local_path)


def resolve_sources(
    data: Any, strings_are_samples: bool = False, keep_missing: bool = False
) -> Sources | None:
    """Return the sources that `data` names, or None for in-memory data.

    A list keeps its order. The files of a directory or glob are sorted by path, except that a
    rotated set (`app.log.2.gz`, `app.log.1`, `app.log`) is ordered oldest first.

    Args:
        data: A file, directory, glob, pipe or `-`; a list of these; or an earlier result.
        strings_are_samples: Whether a list of `str` is in-memory data. A list of `Path` is not.
        keep_missing: Whether a missing file of a list is kept, for the reader to report.

    Raises:
        OddbitsError: If a path or glob matches no file, or a list of several inputs has a pipe.
    """
    if isinstance(data, Sources):
        return data
    is_list = isinstance(data, list | tuple)
    items = data if is_list else [data]
    if (is_list and strings_are_samples and items and isinstance(items[0], str)) or (
        not is_path_input(data)
    ):
        return None
    files = tuple(file for item in items for file in _resolve_item(item, is_list and keep_missing))
    if len(files) > 1 and (pipe := next((f for f in files if f.origin == "pipe"), None)):
        raise OddbitsError(f"{pipe} is a pipe, so it cannot be read together with other files")
    return Sources(str(items[0]) + (f" and {len(items) - 1:,} more" * (len(items) > 1)), files)


def resolve_location(data: Any) -> Sources | None:
    """Return the sources of one existing file, directory or glob, and None for any other data."""
    if isinstance(data, str | os.PathLike) and not is_pipe(data):
        with suppress(OddbitsError, OSError, ValueError):
            return resolve_sources(data)
    return None


def _resolve_item(item: Any, keep_missing: bool) -> Iterator[Source]:
    """Yield the sources of one local location. `io.remote` has already downloaded any URL."""
    if isinstance(item, Source):
        yield item
        return
    if url := get_url(item):
        raise OddbitsError(
            f"a URL ({get_scheme(url)}://) is read only as the whole data argument, not from a "
            "list; for text, logs or DNA, pass it as Path(url)"
        )
    path = Path(item)
    if str(item) != "-" and path.is_file():
        yield Source(path, path.as_posix(), path.parent)
    elif is_pipe(item):
        yield Source(path, path.as_posix(), path.parent, "pipe")
    elif path.is_dir():
        if not (files := list_files(path)):
            raise OddbitsError(f"{path} holds no files")
        yield from create_sources(files, path, "directory")
    elif files := list(filter(Path.is_file, map(Path, glob.iglob(str(path), recursive=True)))):  # noqa: PTH207
        root = Path(os.path.commonpath({file.parent for file in files}))
        yield from create_sources(files, root, "glob")
    elif keep_missing:
        yield Source(path, path.as_posix(), path.parent)
    else:
        raise OddbitsError(f"{path} does not exist")


def create_sources(
    files: list[Path], root: Path, origin: Literal["directory", "glob"]
) -> Iterator[Source]:
    """Yield the listed `files` below `root` in reading order."""
    depth = len(root.parts)  # `relative_to` is as slow as decoding a small image.
    for file in sorted(files, key=_get_rotation_key):
        yield Source(file, "/".join(file.parts[depth:]), root, origin)


def _get_rotation_key(path: Path) -> tuple[tuple[str, ...], int, str]:
    """Sort a rotated file before the current file of its set: by descending number, or by date."""
    name = path.stem if path.suffix.lower() in COMPRESSIONS else path.name
    if match := _ROTATED_NAME.fullmatch(name):
        current = match["stem"] + (match["suffix"] or "")
        if match["stem"].endswith(".log") or path.with_name(current).is_file():
            return (*path.parts[:-1], current), -1 - int(match["age"] or 0), match["date"] or ""
    return path.parts, 0, ""
