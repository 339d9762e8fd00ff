"""A table on a pipe as consecutive sources, so that each row is read as soon as it arrives."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.io.pipes import has_ended, read_available
from oddbits.io.tables.delimited import DelimitedFile
from oddbits.io.tables.file import TableFile
from oddbits.io.tables.names import match_columns
from oddbits.io.tables.prometheus import is_response_head
from oddbits.io.tables.textfile import MAX_LINE_LENGTH, TextFile
from oddbits.io.text import detect_encoding

MAX_PREAMBLE_LINE_COUNT = 64
"""After this many lines, a header that has not appeared is reported as missing."""
_WHOLE_FILE = re.compile(
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|PAR1|PK\x03\x04|\xff\xfe|\xfe\xff"
    rb"|(\xef\xbb\xbf)?\s*\[\s*(\{|\Z)|[^\0]{0,256}\0"
)
"""The start of a compressed or binary file, of UTF-16 text, or of one JSON array."""
_QUOTED_CELL = re.compile(rb'(?:^|(?<=[,;|\t ]))"(?:[^"]++|"")*+("|\Z)', re.MULTILINE)


def open_pipe(
    data: Any, open_file: Callable[[Path], TableFile], known_names: Sequence[str]
) -> Iterator[TableFile]:
    """Yield a source for the complete rows of each burst of input.

    The first rows determine the layout of all. Input that is not plain lines is read to its end.

    Args:
        data: `-`, or the path of a pipe.
        open_file: Opens a temporary file that holds the first rows.
        known_names: The columns that the table is expected to have.
    """
    is_stdin = str(data) == "-"
    with (
        tempfile.TemporaryDirectory() as directory,
        nullcontext(sys.stdin.buffer) if is_stdin else Path(data).open("rb") as stream,
    ):
        path = Path(directory, "standard input" if is_stdin else Path(data).name)
        first: TextFile | None = None
        pending, is_ascii = b"", True
        while not (stream.seekable() or has_ended(stream)):
            pending += read_available(stream)
            is_whole = not first and (_WHOLE_FILE.match(pending) or is_response_head(pending))
            if has_ended(stream, wait=False) or is_whole:
                break
            lines = pending[: pending.rfind(b"\n") + 1]
            if not lines and len(pending) > MAX_LINE_LENGTH:
                break
            if not lines or _ends_inside_record(lines, first):
                continue
            path.write_bytes(lines)
            source = (
                _continue(first, is_ascii) if first else _open_head(path, open_file, known_names)
            )
            if isinstance(source, DelimitedFile):
                path.write_bytes(lines := _remove_possible_footer(lines, source))
            if source and lines:
                yield source
                first, pending = source, pending[len(lines) :]
                is_ascii &= lines.isascii()
        with path.open("wb") as file:
            file.write(pending)
            shutil.copyfileobj(stream, file)
        if not first:
            yield open_file(path)
        elif path.stat().st_size:
            yield _continue(first, is_ascii)


def _open_head(
    path: Path, open_file: Callable[[Path], TableFile], known_names: Sequence[str]
) -> TextFile | None:
    """Open the first lines, or return None until they hold the header and a row."""
    if path.read_bytes().count(b"\n") > MAX_PREAMBLE_LINE_COUNT:
        file = open_file(path)
        return file if isinstance(file, TextFile) else None
    with suppress(OddbitsError):
        file = open_file(path)
        if file.has_header and known_names:
            has_columns = any(match_columns(known_names, file.names))
        else:
            has_columns = len(file.names) >= len(known_names)
        has_rows = any(len(chunk.cells) for chunk in file.read_chunks([0]))
        if isinstance(file, TextFile) and has_columns and has_rows:
            return file
    return None


def _continue(previous: TextFile, is_ascii: bool) -> TextFile:
    """Return a source with the layout of `previous`, for the rows that its file now holds."""
    source, options = copy(previous), previous.options
    source.is_first_partition = False
    if is_ascii:  # The earlier rows fit any encoding.
        source.encoding = detect_encoding(source.path, options.encoding, options.training_encoding)
    return source


def _ends_inside_record(lines: bytes, first: TextFile | None) -> bool:
    """Return whether the last line break is escaped, or is inside a quoted cell."""
    is_json = first.is_sparse if first else lines.lstrip().startswith(b"{")
    if is_json or len(lines) > MAX_LINE_LENGTH:
        return False
    if lines.endswith((b"\\\n", b"\\\r\n")):
        return True
    return lines.count(b'"') % 2 == 1 and b"" in _QUOTED_CELL.findall(lines)[-1:]


def _remove_possible_footer(lines: bytes, source: DelimitedFile) -> bytes:
    """Totals and notes are a footer only if the input ends there, so they wait for the next row."""
    text = lines.decode(source.encoding, "replace")
    line_count = text.count("\n", source.find_footer(text))
    if line_count >= lines.count(b"\n") or len(lines) > MAX_LINE_LENGTH:
        return lines * (len(lines) > MAX_LINE_LENGTH)
    return lines.rsplit(b"\n", line_count + 1)[0] + b"\n"
