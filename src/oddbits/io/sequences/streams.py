"""Files and standard input as blocks of text, and blocks as lines, in constant memory."""

import codecs
import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from oddbits.core.errors import OddbitsError
from oddbits.io.pipes import read_available
from oddbits.io.text import Span, is_utf8, open_text, resolve_encoding
from oddbits.numerics.blocks import raise_trim_threshold

STDIN = "-"
BLOCK_LENGTH = 1 << 22
"""The length of a block, in characters."""
MAX_LINE_LENGTH = 10_000_000
"""The maximum length of a line, in characters."""


def read_blocks(
    source: Path | str,
    encoding: str | None,
    span: Span | None = None,
    training_encoding: str | None = None,
) -> Iterator[str]:
    """Yield the text of a file or of `STDIN` in blocks, with every line ending as a line feed."""
    if source == STDIN:
        yield from _read_stdin_blocks(encoding, training_encoding)
        return
    raise_trim_threshold()
    with open_text(source, encoding, span=span, training_encoding=training_encoding) as stream:
        while block := stream.read(BLOCK_LENGTH):
            yield block


def _read_stdin_blocks(encoding: str | None, training_encoding: str | None) -> Iterator[str]:
    """Yield text as it arrives. The first non-ASCII block decides on `training_encoding`."""
    decoder = _create_decoder(encoding or "utf-8-sig")
    try:
        while block := read_available(sys.stdin.buffer):
            if training_encoding and not encoding and not block.isascii():
                decoder = decoder if is_utf8(block) else _create_decoder(training_encoding)
                training_encoding = None
            yield decoder.decode(block)
        yield decoder.decode(b"", True)
    except UnicodeError as error:
        raise OddbitsError(f"cannot decode standard input; check --encoding: {error}") from None


def _create_decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    decoder = codecs.getincrementaldecoder(resolve_encoding(encoding))("surrogateescape")
    return io.IncrementalNewlineDecoder(decoder, translate=True)


def split_lines(blocks: Iterable[str], wrap: bool = False) -> Iterator[list[str]]:
    """Yield the complete lines of each block.

    A line that exceeds the maximum length is truncated just past it. With `wrap`, a line that
    exceeds a block is split into several lines instead.

    >>> list(split_lines(["one\\ntw", "o\\nthree"]))
    [['one'], ['two'], ['three']]
    """
    partial_line = ""
    for block in blocks:
        *lines, remainder = block.split("\n")
        if lines:
            lines[0], partial_line = partial_line + lines[0], ""
            yield lines
        if len(partial_line) <= MAX_LINE_LENGTH:
            partial_line += remainder
        if wrap and len(partial_line) >= BLOCK_LENGTH // 2:
            yield [partial_line]
            partial_line = ""
    if partial_line:
        yield [partial_line]
