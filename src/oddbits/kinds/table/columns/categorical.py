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
from oddbits.kinds.table.cell_parser import CellParser, fill_unparsed, map_distinct
from oddbits.kinds.table.columns.base import Column, decode_codes
from oddbits.kinds.table.columns.hashing import (
    create_salt,
    format_stored_texts,
    hash_text,
    is_hash,
    is_sensitive,
)

MAX_LEVEL_COUNT = 250
MAX_CATEGORY_COUNT = 20_000
MAX_DIGIT_COUNT = 15
"""The length of the longest code that a float represents exactly."""
_EXACT = "="
"""Prefixes the hashed text of a category that differs from an earlier one only in spelling."""


@dataclass(eq=False)
class CategoricalColumn(Column, tag="column.category"):
    """The feature is the index of the category."""

    categories: tuple[str, ...] = ()
    """In order of decreasing frequency, with hashes in place of the rare ones. Those past
    `MAX_LEVEL_COUNT` share one level."""
    has_missing: bool = False
    """Whether the training data had empty cells."""
    salt: str = ""

    @classmethod
    def fit(cls, name: str, counts: Sequence[tuple[str, int]], row_count: int, seed: int) -> Self:
        """Select the categories, given the texts of `row_count` cells by decreasing count."""
        cell_count = sum(count for _, count in counts)
        totals = _merge_spellings(counts)
        texts = list(totals)[:MAX_CATEGORY_COUNT]
        # The fraction of values that occur once estimates the probability of an unseen value
        # (Good, 1953). Encoding them as unseen lets the models learn that probability.
        repeated_count = sum(totals[text] > 1 for text in texts)
        if len(texts) - repeated_count > max(5, cell_count / 1000) and repeated_count:
            del texts[repeated_count:]
        keys = list(map(normalize_text, texts))
        salt, categories, seen_keys = create_salt(keys, seed), [], set()
        for text, key in zip(texts, keys, strict=True):
            if is_sensitive(text, totals[text], cell_count):
                categories.append(hash_text(_EXACT + text if key in seen_keys else key, salt))
            else:
                categories.append(text)
            seen_keys.add(key)
        has_hashes = categories != texts
        column = cls(name, tuple(categories), cell_count < row_count, salt if has_hashes else "")
        column._labels[:] = texts
        return column

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches, which hold the texts of hashed categories."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def levels(self) -> list[int]:
        return [min(len(self.categories), MAX_LEVEL_COUNT)]

    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        text = format_cell(cell)
        if (index := self._indices.get(text)) is None:
            index = self._find_index(cell, text)
        if index is None:
            missing_index = self._indices[""]
            if not is_missing(text) or not (self.has_missing or missing_index >= 0):
                return math.inf
            index = missing_index
        return MAX_LEVEL_COUNT - 1 if index >= MAX_LEVEL_COUNT else index

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        parse = partial(self.parse_cell, parser=parser)
        if cells.dtype != pl.String:
            return map_distinct(cells, parse)
        indices = cells.cast(self._get_enum(), strict=False).to_physical().cast(pl.Float64)
        if len(self.categories) > MAX_LEVEL_COUNT:
            indices = indices.clip(upper_bound=MAX_LEVEL_COUNT - 1)
        codes = fill_unparsed(indices.to_numpy(), cells, parse)
        return np.where(np.isnan(codes), parse(None), codes) if cells.null_count() else codes

    def decode(self, features: Array) -> dict[str, Array]:
        return {self.name: decode_codes(features[:, 0], self._labels)}

    def describe(self) -> str:
        return f"category of {len(self.categories):,}: {format_stored_texts(self.categories)}"

    def format_value(self, code: float, feature: int = 0) -> str:
        if self._is_rare(code):
            return "one of its rare values"
        return truncate_text(self.categories[int(code)])

    def format_cell_value(self, text: str, code: float, feature: int) -> str:
        if text and not math.isnan(code) and self._is_rare(code):
            return truncate_text(text)
        return super().format_cell_value(text, code, feature)

    def format_typical_range(self, typical: list[float], feature: int) -> str | None:
        if self._is_rare(typical[0]) or self._is_rare(typical[2]):
            return None
        return super().format_typical_range(typical, feature)

    def explain_invalid(self, text: str) -> str:
        return f"{self.name} {truncate_text(text)} was never seen"

    def _is_rare(self, code: float) -> bool:
        is_shared = code >= MAX_LEVEL_COUNT - 1 and len(self.categories) > MAX_LEVEL_COUNT
        return is_shared or is_hash(self.categories[int(code)])

    @cached_property
    def _labels(self) -> list[str]:
        """`categories`, with each hash replaced by the first text that matches it."""
        return list(self.categories)

    def _get_enum(self) -> pl.Enum:
        if "_enum" not in vars(self):
            self._enum = pl.Enum(self._labels)
        return self._enum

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
        is_number = isinstance(cell, int | float)
        for key, label in self._list_keys(cell, text, is_number):
            if (index := self._indices.get(key)) is not None:
                if is_hash(self._labels[int(index)]):
                    self._labels[int(index)] = label
                    vars(self).pop("_enum", None)
                return index
        return None

    def _list_keys(self, cell: Any, text: str, is_number: bool) -> Iterator[tuple[Any, str]]:
        """Yield the keys that a cell may match, best first, with the text that each stands for."""
        if self.salt:
            yield hash_text(_EXACT + text, self.salt), text
        normalized = normalize_text(text)
        yield (cell if is_number else normalized), text
        if self.salt:
            yield hash_text(normalized, self.salt), text
            if is_number and text.isdecimal():
                for code in map(text.zfill, range(len(text) + 1, MAX_DIGIT_COUNT + 1)):
                    yield hash_text(code, self.salt), code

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
