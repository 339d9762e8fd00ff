"""Columns of categories."""

__lazy_modules__ = ["polars"]

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import format_cell, is_missing, normalize_text
from oddbits.kinds.table.cell_parser import CellParser, map_distinct
from oddbits.kinds.table.columns.base import Column, decode_codes
from oddbits.kinds.table.columns.forms import CategoryForms
from oddbits.kinds.table.columns.hashing import (
    create_salt,
    format_stored_texts,
    hash_text,
    is_hash,
    is_sensitive,
)

MAX_CATEGORY_COUNT = 20_000
RARE_VALUE = "one of its rare values"
MAX_DIGIT_COUNT = 15
"""The length of the longest code that a float represents exactly."""
_EXACT = "="
"""Prefixes the hashed text of a category that differs from an earlier one only in spelling."""


@dataclass(eq=False)
class CategoricalColumn(Column, tag="column.category"):
    """The first feature is the index of the category.

    If new categories are usual, a second feature is 0 for a familiar form and otherwise invalid.
    The parsed value of a cell with an unfamiliar form is −inf.
    """

    categories: tuple[str, ...] = ()
    """In order of decreasing frequency, with hashes in place of the rare ones."""
    has_missing: bool = False
    """Whether the training data had empty cells."""
    salt: str = ""
    forms: CategoryForms | None = None

    @classmethod
    def fit(cls, name: str, counts: Sequence[tuple[str, int]], row_count: int, seed: int) -> Self:
        """Select the categories, given the texts of `row_count` cells by decreasing count."""
        cell_count = sum(count for _, count in counts)
        totals = _merge_spellings(counts)
        texts = list(totals)[:MAX_CATEGORY_COUNT]
        # The fraction of values that occur once estimates the probability of an unseen value
        # (Good, 1953). Encoding them as unseen lets the models learn that probability.
        repeated_count = sum(totals[text] > 1 for text in texts)
        singleton_count, forms = len(texts) - repeated_count, None
        if singleton_count > 1 and repeated_count:
            forms = CategoryForms.fit(list(totals.items()))
            is_few = singleton_count <= max(5, cell_count / 1000)
            texts[repeated_count:] = filter(forms.is_familiar, texts[repeated_count:] * is_few)
        keys = list(map(normalize_text, texts))
        salt, categories, seen_keys = create_salt(keys, seed), [], set()
        for text, key in zip(texts, keys, strict=True):
            if is_sensitive(text, totals[text], cell_count):
                categories.append(hash_text(_EXACT + text if key in seen_keys else key, salt))
            else:
                categories.append(text)
            seen_keys.add(key)
        salt = salt if categories != texts else ""
        column = cls(name, tuple(categories), cell_count < row_count, salt, forms)
        column.labels = tuple(texts)
        return column

    def __getstate__(self) -> dict[str, Any]:
        """Omit `labels` and the caches, which hold the texts of hashed categories."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def levels(self) -> list[int]:
        return [len(self.categories), 1] if self.forms else [len(self.categories)]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """`categories` without hashes after `fit`, and with them in a loaded or copied column."""
        return self.categories

    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        text = format_cell(cell)
        if (index := self._indices.get(text)) is None:
            index = self._find_index(cell, text)
        if index is not None:
            return index
        if not is_missing(text):
            return -math.inf if self.forms and not self.forms.is_familiar(text) else math.inf
        missing_index = self._indices[""]
        return missing_index if self.has_missing or missing_index >= 0 else math.inf

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        parse = partial(self.parse_cell, parser=parser)
        if cells.dtype != pl.String:
            return map_distinct(cells, parse)
        indices = cells.cast(self._enum, strict=False).to_physical().cast(pl.Float64)
        codes = parser.fill_unparsed(indices.to_numpy(), cells, self, parse)
        return np.where(np.isnan(codes), parse(None), codes) if cells.null_count() else codes

    def compute_features(self, values: Array) -> list[Array]:
        return [values, np.where(values == -np.inf, np.inf, 0)] if self.forms else [values]

    def decode(self, features: Array) -> dict[str, Array]:
        return {self.name: decode_codes(features[:, 0], self.labels)}

    def describe(self) -> str:
        return f"category of {len(self.categories):,}: {format_stored_texts(self.categories)}"

    def format_value(self, code: float, feature: int = 0) -> str:
        if feature:
            return "a familiar form"
        return RARE_VALUE if self._is_hash[int(code)] else truncate_text(self.categories[int(code)])

    def format_cell_value(self, text: str, code: float, feature: int) -> str:
        if text and not math.isnan(code):
            return truncate_text(text)
        return super().format_cell_value(text, code, feature)

    def format_typical_range(self, low: float, high: float, feature: int) -> str | None:
        return None if feature or self._is_hash[int(low)] else self.format_value(low)

    def explain_invalid(self, text: str) -> str:
        return f"{self.name} {truncate_text(text)} was never seen"

    def is_hashed(self, codes: Array, feature: int) -> Array | bool:
        return bool(feature) or self._is_hash[np.nan_to_num(codes, posinf=0).astype(np.intp)]

    @cached_property
    def _is_hash(self) -> Array:
        return np.array(list(map(is_hash, self.categories)))

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.labels)

    @cached_property
    def _indices(self) -> dict[str | float, float]:
        """The index of each category by its exact text, its normalized text and its synonyms."""
        exact = {category: float(index) for index, category in enumerate(self.categories)}
        aliases: dict[str | float, float] = {}
        for category, index in reversed(exact.items()):
            aliases[normalize_text(category)] = index
            if category.isdecimal() and len(category) <= MAX_DIGIT_COUNT:
                aliases[int(category)] = index  # A typed number has lost its leading zeros.
        for synonyms in (("true", "yes", "1"), ("false", "no", "0")):
            if len(exact) <= 2 and (indices := [aliases[s] for s in synonyms if s in aliases]):
                aliases = dict.fromkeys(synonyms, indices[0]) | aliases
        return aliases | exact | {"": self._find_missing_index(exact)}

    def _find_index(self, cell: Any, text: str) -> float | None:
        """Look up a cell whose `text` is not a key of `_indices`."""
        indices = map(self._indices.get, self._list_keys(cell, text))
        return next((index for index in indices if index is not None), None)

    def _list_keys(self, cell: Any, text: str) -> Iterator[Any]:
        """Yield the keys that a cell may match, best first."""
        is_number, normalized = isinstance(cell, int | float), normalize_text(text)
        if self.salt:
            yield hash_text(_EXACT + text, self.salt)
        yield cell if is_number else normalized
        if self.salt:
            yield hash_text(normalized, self.salt)
            if is_number and text.isdecimal():
                for length in range(len(text) + 1, MAX_DIGIT_COUNT + 1):
                    yield hash_text(text.zfill(length), self.salt)

    def _find_missing_index(self, indices: dict[str, float]) -> float:
        """Return the index of an empty cell. A frame has empty cells where its file has `NA`.

        Among codes such as `US` and `DE`, `NA` is not a missing value.
        """
        for category, index in indices.items():
            if is_missing(category) and not self.has_missing:
                codes = [code for code in indices if len(code) == len(category) and code.isupper()]
                if len(codes) < 2 or not category.isupper():
                    return index
        return math.nan


def _merge_spellings(counts: Sequence[tuple[str, int]]) -> dict[str, int]:
    """Add rare spellings to the most frequent one, and sort. Frequent ones, `Aa` and `aa`, stay."""
    totals: dict[str, int] = {}
    first_spellings: dict[str, str] = {}
    for text, count in counts:
        first = first_spellings.setdefault(normalize_text(text), text)
        category = text if count >= max(5, totals.get(first, 0) / 10) else first
        totals[category] = totals.get(category, 0) + count
    return dict(sorted(totals.items(), key=lambda item: (-item[1], normalize_text(item[0]))))
