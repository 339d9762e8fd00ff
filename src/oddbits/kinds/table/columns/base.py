"""The interface of a column type."""

__lazy_modules__ = ["polars"]

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.space import Array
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

    def explain_unusual(self, text: str, code: float, typical: list[float], feature: int) -> str:
        """Return the reason for a cell with this `text`, whose feature `code` is finite or NaN.

        `typical` holds the low, median and high values of the feature in similar rows.
        """
        subject = f"{self.name} is {self.format_cell_value(text, code, feature)}"
        if (
            not all(map(math.isfinite, typical))
            or typical[0] <= code <= typical[2]
            or not (expected := self.format_typical_range(typical, feature))
        ):
            return f"{subject}, which is unusual for such a row"
        return f"{subject}; such rows usually have {expected}"

    def format_cell_value(self, text: str, code: float, feature: int) -> str:
        """Format a value in the reason for its own row."""
        return "missing" if math.isnan(code) else self.format_value(code, feature)

    def format_typical_range(self, typical: list[float], feature: int) -> str | None:
        """Format the (low, median, high) of a feature, or return None if it has no range."""
        low, high = self.format_value(typical[0], feature), self.format_value(typical[2], feature)
        return low if low == high else f"{low} to {high}"


def decode_codes(codes: Array, labels: Sequence[str]) -> Array:
    """Convert category indices to an object array of their labels."""
    indices = np.nan_to_num(codes, nan=-1, posinf=-2).astype(int)
    return np.array([*labels, "(unseen)", None], object)[indices]
