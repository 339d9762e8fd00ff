"""Decompression and decoding of text files.

An undecodable byte becomes a lone surrogate (`surrogateescape`), so that a reader can reject the
record that holds it, and a writer can restore it.
"""

__lazy_modules__ = ["chardet", "xopen"]

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import chardet
from xopen import xopen

from oddbits.core.errors import OddbitsError

type FilePath = str | os.PathLike[str]
type Span = tuple[int, int]
"""The start and stop of a range of bytes or rows."""

SAMPLE_SIZE = 1 << 20
"""The number of bytes from which the encoding is detected."""
INVALID_BYTES_MESSAGE = "holds bytes that cannot be decoded; name the encoding with --encoding"
INVISIBLE_PATTERN = re.compile("\ufeff|\x1b\\[[0-9;]{0,40}[mK]")
"""Byte-order marks of concatenated files, and ANSI color codes."""

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS_1252_PRIOR = 0.015
"""Added to its confidence: chardet scores Latin code pages almost equally on a few words."""


class CorruptFileError(OddbitsError):
    """A file cannot be read or decompressed."""


@contextmanager
def open_text(
    path: FilePath,
    encoding: str | None = None,
    newline: str | None = None,
    span: Span | None = None,
    training_encoding: str | None = None,
) -> Iterator[TextIO]:
    """Open a file or pipe, compressed or not, as text without a byte-order mark.

    Args:
        path: The file.
        encoding: Its encoding, or None to detect it. A byte-order mark takes precedence.
        newline: As for `open`.
        span: The range of bytes to read from an uncompressed file.
        training_encoding: The encoding to assume if the file is not detected as Unicode.

    Raises:
        OddbitsError: If the file is truncated, corrupt or not text.
    """
    with open_binary(path, span) as stream:
        sample = stream.peek()
        marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if sample.startswith(mark))
        encoding = next(marked, None) or encoding or _infer(path, sample, training_encoding)
        try:
            yield io.TextIOWrapper(stream, resolve_encoding(encoding), "surrogateescape", newline)
        except UnicodeDecodeError:  # UTF-16 and UTF-32 have no escape for an invalid byte.
            raise OddbitsError(f"{path} {INVALID_BYTES_MESSAGE}") from None


def open_binary(path: FilePath, span: Span | None = None) -> io.BufferedReader:
    """Open the decompressed bytes of `path`. A failed read raises `CorruptFileError`."""
    return io.BufferedReader(_CheckedStream(path, span), SAMPLE_SIZE)


def detect_encoding(
    path: FilePath, encoding: str | None = None, training_encoding: str | None = None
) -> str:
    """Return the name of the codec that `open_text` uses for these arguments."""
    with open_text(path, encoding, training_encoding=training_encoding) as stream:
        return stream.encoding


def resolve_encoding(encoding: str) -> str:
    """Return the canonical name of a text encoding, or raise `OddbitsError`."""
    try:
        "".encode(encoding)
    except LookupError:
        raise OddbitsError(f"--encoding {encoding} is not a known text encoding") from None
    return codecs.lookup(encoding).name


def has_invalid_bytes(text: str) -> bool:
    """Return whether `text` holds a byte that could not be decoded."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return True
    return False


def is_utf8(data: bytes) -> bool:
    """Return whether `data` is UTF-8, apart from some corrupt lines and a truncated end.

    chardet rules out UTF-8 at the first invalid byte. In other encodings, almost no line with
    non-ASCII characters is valid UTF-8, so one such line in ten is enough.
    """
    text = codecs.utf_8_decode(data, "surrogateescape")[0]
    if not has_invalid_bytes(text):
        return True
    lines = [line for line in text.splitlines() if not line.isascii()]
    return sum(map(has_invalid_bytes, lines)) <= 0.9 * len(lines)


def _infer(path: FilePath, sample: bytes, training_encoding: str | None) -> str:
    is_binary = False
    if b"\0" in sample or b"\x1b$" in sample:  # These encodings can also be valid UTF-8.
        name = chardet.detect(sample)["encoding"]
        if name and name.lower().startswith(("utf-16", "utf-32", "iso-2022", "iso2022")):
            return name
        is_binary = not name
    if (training_encoding and sample.isascii()) or not is_utf8(sample):
        sample += _read_later_sample(path)
    # A full sample may end inside a character, but a complete file may not.
    if is_utf8(sample + b"\n" * (len(sample) < SAMPLE_SIZE)):
        return "utf-8"
    if training_encoding and not resolve_encoding(training_encoding).startswith("utf"):
        return training_encoding
    # Digits and repeated values would outweigh the few words that identify a code page.
    words = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]+", sample))
    matches = chardet.detect_all(
        b" ".join(word for word in words if not word.isascii()),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["utf-8"],
    )
    name = max(
        matches,
        key=lambda m: m["confidence"] + _WINDOWS_1252_PRIOR * (m["encoding"] == "Windows-1252"),
    )["encoding"]
    if is_binary or not name:
        raise OddbitsError(f"cannot detect the text encoding of {path}; name it with --encoding")
    return name


def _read_later_sample(path: FilePath) -> bytes:
    """Return the first block after the sample that is not ASCII. A pipe cannot be read ahead."""
    if not Path(path).is_file():
        return b""
    with open_binary(path) as stream:
        stream.read(SAMPLE_SIZE)
        blocks = iter(lambda: stream.read(SAMPLE_SIZE) + stream.readline(SAMPLE_SIZE), b"")
        return next((block for block in blocks if not block.isascii()), b"")


class _CheckedStream(io.RawIOBase):
    """The stream of xopen, limited to a span, with the errors of all decompressors as one type."""

    def __init__(self, path: FilePath, span: Span | None) -> None:
        self.path, self.span = path, span
        self.file: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            if self.file is None:
                self.file = xopen(self.path, "rb", threads=0)
                if self.span:
                    self.file.seek(self.span[0])
            size = self.span[1] - self.file.tell() if self.span else None
            return self.file.readinto(memoryview(buffer)[:size])
        except EOFError:
            raise CorruptFileError(
                f"{self.path} is cut short: the compressed data is truncated"
            ) from None
        except Exception as error:
            raise CorruptFileError(f"cannot read {self.path}: {error}") from None

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()
