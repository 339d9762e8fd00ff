"""What numeric and date columns share: placeholders that stand for an unknown value."""

__lazy_modules__ = ["polars"]

import math
from abc import ABC
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import is_missing, normalize_text, parse_number
from oddbits.kinds.table.columns.base import MAX_TEXT_LENGTH, Column
from oddbits.kinds.table.columns.hashing import (
    create_salt,
    format_stored_texts,
    hash_text,
    is_sensitive,
)

MAX_TOKEN_COUNT = 1_000
MAX_SENTINEL_COUNT = 3
"""The limit for each end of the range."""


@dataclass(eq=False, kw_only=True)
class ScalarColumn(Column, ABC):
    """A column of values on a numeric scale."""

    missing_tokens: tuple[str, ...] = ()
    """The unparsable texts of the training data, which count as missing. Rare ones are hashed."""
    salt: str = ""
    sentinels: tuple[float, ...] = ()
    """Repeated values far outside the range of the others. Each is a category of its own."""

    def fit_missing_tokens(self, invalid_cells: pl.Series, seed: int) -> Self:
        """Return a copy whose `missing_tokens` are the texts in `invalid_cells`."""
        if invalid_cells.dtype != pl.String or not len(invalid_cells):
            return self
        counts: Counter[str] = Counter()
        texts = invalid_cells.alias("text").value_counts()
        for text, count in texts.sort("count", "text", descending=True)[:MAX_TOKEN_COUNT].rows():
            if len(text) <= MAX_TEXT_LENGTH and not parse_number(text):
                counts[normalize_text(text)] += count
        salt = create_salt(sorted(counts), seed)
        tokens = (
            hash_text(text, salt) if is_sensitive(text, count, len(invalid_cells)) else text
            for text, count in counts.items()
        )
        return replace(self, missing_tokens=tuple(tokens), salt=salt)

    def parse_placeholder(self, text: str) -> float:
        """Return NaN if the unparsable `text` is one of `missing_tokens`, and otherwise +inf."""
        text = normalize_text(text)
        is_token = text in self._token_set or hash_text(text, self.salt) in self._token_set
        return math.nan if is_token else math.inf

    def encode_sentinels(self, values: Array, tolerance: float) -> Array:
        """Return k for the k-th sentinel, NaN for a value that is not finite, and otherwise 0."""
        codes = np.where(np.isfinite(values), 0.0, np.nan)
        for code, sentinel in enumerate(self.sentinels, 1):
            codes[(values >= sentinel - tolerance) & (values <= sentinel + tolerance)] = code
        return codes

    def describe_placeholders(self, format_sentinel: Callable[[float], str]) -> str:
        description = ""
        if self.sentinels:
            description += f"; placeholders: {', '.join(map(format_sentinel, self.sentinels))}"
        if self.missing_tokens:
            description += f"; counted as missing: {format_stored_texts(self.missing_tokens)}"
        return description

    def format_cell_value(self, text: str, code: float, feature: int) -> str:
        if self.sentinels and math.isnan(code) and not is_missing(text):
            return truncate_text(text)
        return super().format_cell_value(text, code, feature)

    @cached_property
    def _token_set(self) -> frozenset[str]:
        return frozenset(self.missing_tokens)


@np.errstate(over="ignore")
def find_sentinels(
    values: Array,
    counts: Array,
    is_sentinel: Callable[[float, int, float, float], bool],
    min_value_count: int,
) -> tuple[float, ...]:
    """Return the largest set of repeated extreme values that all satisfy `is_sentinel`.

    Args:
        values: The distinct finite values, in ascending order.
        counts: The count of each.
        is_sentinel: Takes a value, its count, its distance from the other values, and the width
            of the central 98% of those.
        min_value_count: The number of distinct values that must remain.
    """
    low_count, high_count = (
        int(np.cumprod(end[:MAX_SENTINEL_COUNT] > 1).sum()) for end in (counts, counts[::-1])
    )
    best: tuple[float, ...] = ()
    for start, end_count in product(range(low_count + 1), range(high_count + 1)):
        stop = len(values) - end_count
        if start + end_count <= len(best) or stop - start < min_value_count:
            continue
        low, high, trim_count = values[start], values[stop - 1], (stop - start) // 100
        width = values[stop - 1 - trim_count] - values[start + trim_count]
        indices = [*range(start), *range(stop, len(values))]
        if all(
            is_sentinel(values[i], counts[i], max(low - values[i], values[i] - high), width)
            for i in indices
        ):
            best = tuple(values[indices].tolist())
    return best
