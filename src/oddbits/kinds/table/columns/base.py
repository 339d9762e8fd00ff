"""The interface of a column type."""

__lazy_modules__ = ["polars"]

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.finding import Finding
from oddbits.core.space import UNSEEN_CATEGORY, Array
from oddbits.core.stored import Stored
from oddbits.kinds.table.cell_parser import CellParser

MAX_TEXT_LENGTH = 1_000
"""The length of the longest category or placeholder."""


@dataclass(eq=False)
class Column(Stored, ABC):
    """Parses each cell to a float: NaN if it is missing, and infinite if it is invalid.

    The parsed values give one or more features, which are the columns of the batch.
    """

    name: str

    @property
    @abstractmethod
    def levels(self) -> list[int]:
        """For each feature, the number of its categories, or 0 for a number."""

    @abstractmethod
    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        """Parse one cell of any type."""

    @abstractmethod
    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        """Return `parse_cell` of each cell."""

    def parse_objects(self, cells: Sequence[Any], parser: CellParser) -> Array:
        """Return `parse_cell` of each of a few cells, without the overhead of Polars."""
        return np.array([self.parse_cell(cell, parser) for cell in cells], np.float64)

    def compute_features(self, values: Array) -> list[Array]:
        """Convert N parsed values to one array of N values for each entry of `levels`."""
        return [values]

    @abstractmethod
    def decode(self, features: Array) -> dict[str, Array]:
        """Convert N×k features to named columns of numbers or strings."""

    @abstractmethod
    def describe(self) -> str:
        """Return this column's line of the fit summary."""

    @abstractmethod
    def format_value(self, code: float, feature: int = 0) -> str:
        """Format a finite value of the feature with index `feature`."""

    @abstractmethod
    def explain_invalid(self, text: str) -> str:
        """Return the reason for an invalid cell with this `text`."""

    def explain_unusual(
        self, text: str, code: float, typical: Sequence[float], feature: int
    ) -> Finding:
        """Explain a cell with this `text`, whose feature `code` is finite or NaN.

        `typical` holds the low and high values of the feature in similar rows.
        """
        details = {"value": self.format_cell_value(text, code, feature)}
        value, (low, high) = self.get_raw_value(details["value"], code, feature), typical
        change = "missing" if math.isnan(code) else "rare"
        if (
            not math.isfinite(low + high)
            or low <= code <= high
            or not (expected := self.format_typical_range(low, high, feature))
        ):
            template = "{column} is {value}, which is unusual for such a row"
            return Finding(change, template, self.name, value, details=details)
        details["expected"] = expected
        template = "{column} is {value}; such rows usually have {expected}"
        if self.levels[feature]:
            return Finding(change, template, self.name, value, expected=expected, details=details)
        change = "low" if code < low else "high" if code > high else change
        return Finding(change, template, self.name, value, low, high, details=details)

    def get_feature_name(self, feature: int) -> str:
        return self.name

    def get_raw_value(self, text: str, code: float, feature: int) -> float | str | None:
        """Return `Finding.value` for a cell that `format_cell_value` formats as `text`."""
        return None if math.isnan(code) else text if self.levels[feature] else code

    def is_hashed(self, codes: Array, feature: int) -> Array | bool:
        """Return for each code whether the model stores only a hash of its text."""
        return False

    def round_ranges(self, ranges: Array, feature: int) -> Array:
        """Round ranges, whose two ends are along the last axis, to the precision of a reason."""
        return ranges

    def format_cell_value(self, text: str, code: float, feature: int) -> str:
        """Format a value in the reason for its own row."""
        return "missing" if math.isnan(code) else self.format_value(code, feature)

    def format_typical_range(self, low: float, high: float, feature: int) -> str | None:
        """Format a range of a feature, or return None if the feature has no ranges."""
        if high == math.inf:
            return f"at least {self.format_value(low, feature)}"
        first, last = self.format_value(low, feature), self.format_value(high, feature)
        return first if first == last else f"{first} to {last}"


def decode_codes(codes: Array, labels: Sequence[str]) -> Array:
    """Convert category indices to an object array of their labels."""
    indices = np.nan_to_num(codes, nan=-1, posinf=-2).astype(int)
    return np.array([*labels, UNSEEN_CATEGORY, None], object)[indices]
