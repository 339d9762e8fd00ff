"""Encoding of table rows as vectors: standardized numbers and category indicators."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored

MAX_INDICATOR_COUNT = 24
"""Only this many of a column's most frequent categories have an indicator."""
MAX_MAGNITUDE = 1e150


@dataclass(eq=False)
class ColumnEncoder(Stored, tag="column-encoder"):
    """Maps N×D cells to N×E features with mean 0 and, unless constant, variance 1.

    The scale is estimated after winsorizing, so extreme values do not set it. A missing or invalid
    cell maps to 0.
    """

    column: Array
    """The column index of each feature, in ascending order."""
    level: Array
    """The category that each feature indicates, or −1 for a number."""
    centre: Array
    scale: Array
    bound: Array
    """The magnitude at which `transform_clipped` clips each feature."""

    @classmethod
    def fit(cls, rows: Array, levels: Array) -> Self:
        indicated = [
            _find_frequent_categories(rows[:, j]) if count else [-1]
            for j, count in enumerate(levels)
        ]
        column = np.repeat(np.arange(len(levels)), [len(part) for part in indicated])
        level = np.concatenate(indicated)
        values = _expand_columns(rows, column, level)
        is_finite = np.isfinite(values)
        values = np.where(is_finite, values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE), np.nan)
        median, span = _compute_robust_range(values)
        values = np.where(is_finite, (values - median) / span, 0).clip(-1, 1)
        count = is_finite.sum(0).clip(min=1)
        mean = values.sum(0) / count
        deviation = np.sqrt((is_finite * (values - mean) ** 2).sum(0) / count)
        deviation[deviation == 0] = 1
        return cls(
            column, level, median + span * mean, span * deviation, (1 + abs(mean)) / deviation
        )

    def __call__(self, rows: Array) -> Array:
        values = _expand_columns(rows, self.column, self.level)
        with np.errstate(over="ignore"):
            features = values - self.centre
            features /= self.scale
        features.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=features)
        features[~np.isfinite(values)] = 0
        return features

    def transform_clipped(self, rows: Array) -> Array:
        """Return N×E features with extreme values clipped to ±`bound`."""
        return self(rows).clip(-self.bound, self.bound)


def count_features(levels: Array) -> Array:
    """Return the maximum number of features of each column."""
    return levels.clip(1, MAX_INDICATOR_COUNT)


def _find_frequent_categories(cells: Array) -> Array:
    counts = np.bincount(cells[np.isfinite(cells)].astype(np.intp), minlength=1)
    return np.argsort(-counts, kind="stable")[
        : np.count_nonzero(counts).clip(1, MAX_INDICATOR_COUNT)
    ]


def _expand_columns(rows: Array, column: Array, level: Array) -> Array:
    if level.max() < 0:
        return rows
    cells = rows[:, column]
    return np.where((level < 0) | np.isnan(cells), cells, cells == level)


def _compute_robust_range(values: Array) -> tuple[Array, Array]:
    """Return each column's median, and the distance from it at which values are winsorized."""
    count, columns = (~np.isnan(values)).sum(0), np.arange(values.shape[1])
    median = np.nan_to_num(np.sort(values, axis=0)[count // 2, columns])
    deviations = np.sort(np.nan_to_num(np.abs(values - median)), axis=0)
    nonzero_count = np.count_nonzero(deviations, axis=0)
    trim_count = np.minimum(nonzero_count // 100 + 1, nonzero_count // 2)
    span = 4 * deviations[len(deviations) - 1 - trim_count, columns]
    return median, np.where(span > 0, span, 1.0)
