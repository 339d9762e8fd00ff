"""Parsing of regular delimited text with Polars, and the checks that the text is regular."""

__lazy_modules__ = ["polars"]

import numpy as np
import polars as pl

from oddbits.core.space import Array


def parse_regular_block(text: str, separator: str, width: int) -> pl.DataFrame | None:
    """Return `width` string columns, or None unless `RecordReader` would give the same cells."""
    if "\r" in text and text.count("\r") != text.count("\r\n"):
        return None
    try:
        data = text.rstrip("\r\n").encode() + b"\n"
    except UnicodeEncodeError:
        return None
    if (quotes := _find_paired_quotes(data, separator)) is None:
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    # Polars rejects long rows but pads short ones, so the total count of cells checks every row.
    if not len(quotes):
        return frame if data.count(ord(separator)) == len(frame) * (width - 1) else None
    separators, line_ends = _find_bytes(data, separator), _find_bytes(data, "\n")
    quoted_count = np.diff(separators.searchsorted(quotes))[::2].sum()
    if len(separators) - quoted_count != len(frame) * (width - 1):
        return None
    # Two stray quotes may have joined complete rows, which `RecordReader` decides.
    first_lines, last_lines = line_ends.searchsorted(quotes).reshape(-1, 2).T
    is_full = np.diff(separators.searchsorted(line_ends), prepend=0) == width - 1
    is_joined = (first_lines < last_lines) & is_full[first_lines] & is_full[last_lines]
    return None if is_joined.any() else frame


def has_one_record_per_line(data: bytes, separator: str) -> bool:
    """Return whether no line break in `data` can be quoted or escaped."""
    quotes = _find_paired_quotes(data, separator)
    if quotes is None or (b"\\" in data and (b"\\\n" in data or b"\\\r" in data)):
        return False
    return not len(quotes) or not (quotes.searchsorted(_find_bytes(data, "\n")) % 2).any()


def _find_paired_quotes(data: bytes, separator: str) -> Array | None:
    """Return the offsets of the quotes, if each opens a cell, closes one or is doubled in one."""
    if b'"' not in data:
        return np.zeros(0, int)
    padded, quotes = np.frombuffer(b"\n" + data + b"\n", np.uint8), _find_bytes(data, '"')
    neighbors = padded[quotes[::2]].tobytes() + padded[2:][quotes[1::2]].tobytes()
    has_stray_quotes = len(quotes) % 2 or neighbors.translate(None, f'{separator}\r\n"'.encode())
    return None if has_stray_quotes else quotes


def _find_bytes(data: bytes, character: str) -> Array:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(character))
