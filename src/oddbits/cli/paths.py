"""Validation of output paths before any work, so that no output replaces or joins an input."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TextIO

from oddbits.core.errors import OddbitsError
from oddbits.io.objects import ObjectLocation
from oddbits.io.sources import RemoteSources, resolve_location
from oddbits.io.urls import get_url

REPORT_SUFFIXES = ("", ".html", ".htm")

type Input = Path | str | None
"""A file, a directory, a glob pattern, `-` for standard input, or None for an omitted option."""
type FileId = tuple[int, int]
"""The device and inode of a regular file, which are equal for all of its paths."""


def validate_outputs(
    inputs: Sequence[Input], *outputs: Path | None, report: Path | None = None
) -> None:
    """Raise `OddbitsError` if an output cannot be written, or would modify or join an input."""
    if report and report.suffix.lower() not in REPORT_SUFFIXES:
        raise OddbitsError(f"a report is written as .html, not {report.suffix}")
    validate_stdout(inputs)
    resolved_paths = {Path(data).resolve() for data in inputs if data}
    for output in filter(None, (*outputs, report)):
        if output.exists() and not output.is_file():  # A pipe or a device is never replaced.
            continue
        if url := get_url(output):
            ObjectLocation(url)  # Validates the URL and the extra.
        location = PurePosixPath(url or output.resolve())
        for data in inputs:
            if isinstance(data, RemoteSources) and location.full_match(data.pattern):
                raise OddbitsError(f"{url or output} would replace or join the input {data}")
        if not url and not output.resolve().parent.is_dir():
            raise OddbitsError(f"cannot write {output}: its directory does not exist")
        if output.resolve() in resolved_paths or _is_input(_get_file_id(output), inputs):
            raise OddbitsError(f"{output} is also an input or another output; choose another path")
        resolved_paths.add(output.resolve())
        for data in inputs:
            if data and _is_collection(data):
                validate_outside_input(data, [output])


def validate_stdout(inputs: Sequence[Input]) -> None:
    """Raise `OddbitsError` if standard output is redirected to one of the input files."""
    if _is_input(_get_file_id(sys.stdout), inputs):
        raise OddbitsError("standard output is also an input; redirect it elsewhere, or use -o")


def validate_outside_input(data: Path | str, outputs: Sequence[Path]) -> None:
    """Raise `OddbitsError` if the directory or glob pattern `data` would include an output."""
    is_directory = Path(data).is_dir()
    root = Path(data).resolve()
    for output in outputs:
        path = output.parent.resolve() / output.name
        if path.name.startswith("."):  # Listings skip hidden files.
            continue
        if path.is_relative_to(root) if is_directory else path.full_match(root):
            raise OddbitsError(
                f"{output} would be read as part of {data} in a later run; write it elsewhere"
            )


def _is_input(file_id: FileId | None, inputs: Sequence[Input]) -> bool:
    files = (file for data in inputs if data for file in _list_input_files(data))
    return file_id is not None and file_id in map(_get_file_id, files)


def _is_collection(data: Path | str) -> bool:
    return Path(data).is_dir() or (data != "-" and not Path(data).exists())


def _list_input_files(data: Path | str) -> Iterator[Path | TextIO]:
    if data == "-":
        yield sys.stdin
        return
    # The files below a directory that a pattern matches are probably meant as inputs too.
    for sources in filter(None, map(resolve_location, [data, f"{os.fspath(data)}/**"])):
        yield from (file.path for file in sources.files)


def _get_file_id(file: Path | TextIO | None) -> FileId | None:
    with suppress(OSError):
        if file is not None:
            status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None
