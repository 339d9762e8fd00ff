"""Detection of columns that only identify their rows, so that a new value is no anomaly.

A column's name can support the evidence of its values, but never suffices.
"""

__lazy_modules__ = ["polars"]

import re

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.kinds.table.columns.categorical import MAX_CATEGORY_COUNT

IDENTIFIER, COUNTER = "an identifier", "a counter"
MIN_DISTINCT_COUNT = 20
"""With at most this many values, their order and their repetitions are weak evidence."""


def split_name(name: str) -> list[str]:
    """Split a column name into lowercase words.

    >>> split_name("userId"), split_name("Price (USD)")
    (['user', 'id'], ['price', 'usd'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]


def has_time_name(name: str) -> bool:
    words = split_name(name)
    return words[-1] in ("t", "ts", "at") or any(
        re.match("time|date|epoch|created|updated", word) for word in words
    )


def _has_identifier_name(name: str) -> bool:
    is_index = name in ("Unnamed: 0", "index", "__index_level_0__")
    return is_index or split_name(name)[-1] in ("id", "uuid", "guid")


def is_monotonic(values: Array) -> bool:
    """Return whether `values` are sorted, not constant, and too many to be sorted by chance."""
    ascending = values if values[0] < values[-1] else values[::-1]
    is_sorted = values[0] != values[-1] and (ascending[1:] >= ascending[:-1]).all()
    return bool(len(values) > MIN_DISTINCT_COUNT and is_sorted)


@np.errstate(over="ignore")
def is_row_counter(values: Array, total_count: int) -> bool:
    """Return whether `values`, an ordered sample of `total_count` rows, are row numbers."""
    span = values[-1] - values[0]
    is_sample = len(values) < total_count
    is_dense = span == total_count - 1 or (is_sample and 0.99 * total_count < span < total_count)
    return bool(
        total_count >= 5 and is_dense and (values % 1 == 0).all() and (np.diff(values) > 0).all()
    )


@np.errstate(over="ignore", invalid="ignore")
def classify_numbers(name: str, cells: pl.Series, values: Array, total_count: int) -> str | None:
    """Return `COUNTER`, `IDENTIFIER`, or None if the finite `values` may be measurements."""
    count, is_sorted = len(values), is_monotonic(values)
    if is_sorted and (has_time_name(name) or split_name(name)[-1] == "timestamp"):
        # A clock advances evenly. A sorted random sample deviates from even progress by at least
        # 0.3/√n (Kolmogorov), and a random subsample of a clock by less than 2/√n.
        progress = (values - values[0]) / (values[-1] - values[0])
        deviation = np.abs(progress - np.linspace(0, 1, count)).max()
        if deviation * np.sqrt(count) < (0.25 if len(cells) == total_count else 2):
            return COUNTER
    if (values != np.rint(values)).any():
        return None
    if is_row_counter(values, total_count):
        return COUNTER
    distinct_count, range_size = len(np.unique(values)), np.ptp(values) + 1
    # Independent measurements repeat at least as often as uniform ones: the birthday problem.
    expected_repeat_count = count + range_size * np.expm1(-count / range_size)
    has_few_repeats = count - distinct_count <= expected_repeat_count / 10
    if has_few_repeats and count * (count - 1) / 2 > 10 * range_size:
        return COUNTER if is_sorted else IDENTIFIER
    is_unique = distinct_count == count >= 5
    # A measurement is not recorded with more digits than a float holds.
    if is_unique and values.min() > 2**53 and _holds_integers(cells):
        return IDENTIFIER
    is_grouped = np.count_nonzero(np.diff(values)) + 1 == distinct_count > MIN_DISTINCT_COUNT
    return IDENTIFIER if _has_identifier_name(name) and (is_unique or is_grouped) else None


def classify_texts(name: str, texts: pl.Series, counts: pl.Series) -> str | None:
    """Return `IDENTIFIER`, `free text`, or None if `texts` are categories with these `counts`."""
    # This fraction estimates the probability that a new row has an unseen value.
    singleton_fraction = (counts == 1).sum() / len(texts)
    is_identifier = len(counts) > MAX_CATEGORY_COUNT or (
        len(counts) > 5 and singleton_fraction > (0.5 if len(counts) > MIN_DISTINCT_COUNT else 0.8)
    )
    is_numbered = _has_identifier_name(name) or split_name(name)[-1] in ("number", "no", "nr")
    if is_numbered and len(counts) > MIN_DISTINCT_COUNT:
        # Such as an order id with a few rows for each order, or with its rows together.
        is_identifier |= len(counts) > len(texts) / 5 or len(texts.rle()) == len(counts)
    if not is_identifier:
        return None
    has_spaces = texts.head(100).str.count_matches(" ", literal=True).to_numpy().mean() >= 1
    return "free text" if has_spaces else IDENTIFIER


def _holds_integers(cells: pl.Series) -> bool:
    if cells.dtype == pl.String:
        return cells.head(100).str.contains(r"^\s*\d*\s*$").all()
    return cells.dtype.is_integer()
