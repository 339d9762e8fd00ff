"""Parsing of regular delimited text with Polars, and the checks that the text is regular."""

__lazy_modules__ = ["polars"]

import numpy as np
import polars as pl

from oddbits.core.space import Array


def parse_regular_block(
    text: str, separator: str, width: int, min_width: int = 0
) -> pl.DataFrame | None:
    """Return `width` string columns, or None unless `RecordReader` would give the same cells.

    Rows of at least `min_width` cells, which defaults to `width`, are padded with nulls.
    """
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
    # Polars rejects long rows, but it pads short ones, and joins the rows between stray quotes.
    is_multiline = len(quotes) and len(frame) < data.count(b"\n")
    if not (is_multiline or frame.to_series(-1).has_nulls()):
        return frame
    totals = (np.frombuffer(data, np.uint8) == ord(separator)).cumsum(dtype=np.int32)
    quoted_counts = np.append(0, (totals[quotes[1::2]] - totals[quotes[::2]]).cumsum())
    line_ends = _find_bytes(data, "\n")
    separator_counts, quote_counts = totals[line_ends], quotes.searchsorted(line_ends)
    is_row_end = quote_counts % 2 == 0
    cell_counts = (
        np.diff((separator_counts - quoted_counts[quote_counts // 2])[is_row_end], prepend=0) + 1
    )
    is_full_line = np.diff(separator_counts, prepend=0) == width - 1
    is_joined = is_multiline and (is_full_line[:-1] & is_full_line[1:] & ~is_row_end[:-1]).any()
    return None if is_joined or cell_counts.min() < (min_width or width) else frame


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
