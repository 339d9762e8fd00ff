"""Parsing of regular delimited text with Polars, and the checks that the text is regular."""

__lazy_modules__ = ["polars"]

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.dialect import are_separate_rows


def parse_regular_block(text: str, separator: str, width: int) -> pl.DataFrame | None:
    """Return `width` string columns, or None unless `RecordReader` would give the same cells."""
    if "\r" in text and text.count("\r") != text.count("\r\n"):
        return None
    try:
        data = text.rstrip("\r\n").encode()
    except UnicodeEncodeError:
        return None
    if (quotes := _find_paired_quotes(data, separator)) is None:
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    # Polars rejects rows with extra cells, but pads short rows with nulls.
    if frame.to_series(-1).has_nulls() and _has_short_rows(data, quotes, separator, width):
        return None
    is_multiline = len(quotes) and len(frame) < len(_find_line_ends(data))
    return None if is_multiline and _has_joined_rows(data, quotes, separator, width) else frame


def has_one_record_per_line(data: bytes, separator: str) -> bool:
    """Return whether no line break in `data` can be quoted or escaped."""
    quotes = _find_paired_quotes(data, separator)
    if quotes is None or (b"\\" in data and (b"\\\n" in data or b"\\\r" in data)):
        return False
    return not len(quotes) or not (np.searchsorted(quotes, _find_line_ends(data)) % 2).any()


def _find_paired_quotes(data: bytes, separator: str) -> Array | None:
    """Return the offsets of the quotes, if each opens a cell, closes one or is doubled in one."""
    if b'"' not in data:
        return np.zeros(0, int)
    padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(padded[1:] == ord('"'))
    neighbors = padded[quotes[::2]].tobytes() + padded[2:][quotes[1::2]].tobytes()
    has_stray_quotes = len(quotes) % 2 or neighbors.translate(None, f'{separator}\r\n"'.encode())
    return None if has_stray_quotes else quotes


def _find_line_ends(data: bytes) -> Array:
    return np.append(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), len(data))


def _find_bits(data: bytes, character: str) -> Array:
    """Return a bit vector, in 64-bit words, of the bytes that equal `character`."""
    bits = np.packbits(np.frombuffer(data, np.uint8) == ord(character), bitorder="little")
    return np.pad(bits, (0, 8 - len(bits) % 8)).view("<u8")


def _count_before(bits: Array, offsets: Array) -> Array:
    """Return the number of set bits before each offset."""
    totals, indices = np.bitwise_count(bits).cumsum(dtype=np.int64), offsets >> 6
    return totals[indices] - np.bitwise_count(bits[indices] >> (offsets & 63).astype(np.uint64))


def _find_quoted_bits(data: bytes) -> Array:
    """Return a bit vector of the bytes inside quotes: the prefix XOR of the quote bits."""
    bits = _find_bits(data, '"')
    for shift in (1, 2, 4, 8, 16, 32):
        bits ^= bits << shift
    starts_quoted = np.append(False, (bits[:-1] >> 63).cumsum() % 2 == 1)
    return np.where(starts_quoted, ~bits, bits)


def _has_short_rows(data: bytes, quotes: Array, separator: str, width: int) -> bool:
    separators, row_ends = _find_bits(data, separator), _find_line_ends(data)
    if len(quotes):
        separators &= ~_find_quoted_bits(data)
        row_ends = row_ends[np.searchsorted(quotes, row_ends) % 2 == 0]
    return bool((np.diff(_count_before(separators, row_ends), prepend=0) < width - 1).any())


def _has_joined_rows(data: bytes, quotes: Array, separator: str, width: int) -> bool:
    """Return whether any quoted cell with line breaks consists of complete rows."""
    line_ends = _find_line_ends(data)
    first_lines, last_lines = _count_before(_find_bits(data, "\n"), quotes).reshape(-1, 2).T
    is_full = np.diff(_count_before(_find_bits(data, separator), line_ends), prepend=0) == width - 1
    is_candidate = (first_lines < last_lines) & is_full[first_lines] & is_full[last_lines]
    starts = np.append(0, line_ends + 1)[first_lines[is_candidate]]
    return any(
        are_separate_rows(data[start:stop].decode().split("\n"), separator, width)
        for start, stop in zip(starts, line_ends[last_lines[is_candidate]], strict=True)
    )
