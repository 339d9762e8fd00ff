"""One relationship between the cells of a row, and the surprisal of its violations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.table.relationships.predictors import Predictor

KEY_RADIX = 2.0**16
"""Exceeds the category count of any column, so that two category indices form one key."""
MAX_RATIO = 1e30
CATEGORY_DISTANCE = 10.0
"""The distance between any two categories, in units of `scale`."""
MIN_PSEUDO_COUNT = 1e-6
STRAY_FRACTION = 0.002


@dataclass(eq=False)
class Relationship(Stored, tag="relationship"):
    """The residual of the `target` feature lies in one of the `intervals` of the row's key.

    - A lookup has `keys`, and its residual is the target itself.
    - A formula has `predictors`, and its residual is the deviation from the nearest prediction.
    - An order is a formula with the one interval [0, ∞).

    It does not apply to a row with an unknown key, or with a missing or invalid cell in it.
    """

    target: int
    keys: list[int] = field(default_factory=list)
    predictors: list[Predictor] = field(default_factory=list)
    is_relative: bool = False
    """Whether the residual is the log of the ratio to the prediction, and not the difference."""
    is_categorical: bool = False
    intervals: Array = field(default_factory=lambda: np.array([[0, 0, math.inf]]))
    """M×3: the key, lowest residual and highest residual of each, in ascending order."""
    margin: float = 0.0
    """The distance from an interval up to which a residual is no violation."""
    scale: float = 1.0
    """The unit of the distance of a violation."""
    training_distances: Array = field(default_factory=lambda: np.zeros(0))
    """The distances of the violations among `row_count` training rows, in ascending order."""
    row_count: int = 1

    @cached_property
    def sources(self) -> list[int]:
        """The indices of the features that determine the target."""
        sources = [source for predictor in self.predictors for source in predictor.sources]
        return list(dict.fromkeys(self.keys + sources))

    @property
    def is_order(self) -> bool:
        return bool(self.intervals[-1, 2] == math.inf)

    def compute_keys(self, rows: Array) -> Array:
        keys = np.zeros(len(rows))
        for feature in self.keys:
            keys = keys * KEY_RADIX + rows[:, feature]
        return keys

    def predict(self, rows: Array) -> Array:
        """Return for each row the prediction that is nearest to its target."""
        if not self.predictors:
            return np.full(len(rows), float(self.is_relative))
        nearest, *others = (predictor.predict(rows) for predictor in self.predictors)
        for other in others:
            errors = np.abs([nearest, other] - rows[:, self.target])
            nearest = np.where(np.isnan(other) | (errors[1] < errors[0]), other, nearest)
        return nearest

    def compute_residuals(self, rows: Array) -> Array:
        """Return N residuals, which are NaN where a cell is missing or invalid."""
        targets, predictions = rows[:, self.target], self.predict(rows)
        residuals = targets - predictions
        is_defined = np.isfinite(residuals)
        if self.is_relative:
            residuals = np.log((targets / predictions).clip(1 / MAX_RATIO, MAX_RATIO))
        return np.where(is_defined, residuals, np.nan)

    def compute_distances(self, rows: Array) -> Array:
        """Return the distance of each row's violation: 0 for none, NaN if it does not apply."""
        keys, residuals = self.compute_keys(rows), self.compute_residuals(rows)
        distances = self._find_nearest_intervals(keys, residuals)[1]
        distances = np.maximum(distances - self.margin, 0) / self.scale
        return np.sign(distances) * CATEGORY_DISTANCE if self.is_categorical else distances

    def compute_surprisals(self, rows: Array) -> Array:
        """Return −log Pr(an inlier has a violation at least as large), or 0 without a violation.

        One larger training violation, and `STRAY_FRACTION` of the rows more, may be strays. Like a
        pseudo-count of 1, each counts as (1 + distance)⁻², so that they hide no gross fault.
        """
        distances, surprisals = self.compute_distances(rows), np.zeros(len(rows))
        if len(violating_rows := np.flatnonzero(distances > 0)):
            distances = distances[violating_rows]
            counts = len(self.training_distances) - self.training_distances.searchsorted(distances)
            stray_counts = np.minimum(counts, 1 + int(STRAY_FRACTION * self.row_count))
            weights = np.maximum((1 + distances) ** -2, MIN_PSEUDO_COUNT)
            counts = counts - stray_counts + (1 + stray_counts) * weights
            surprisals[violating_rows] = np.log((self.row_count + 1) / counts)
        return surprisals

    def compute_expected_ranges(self, rows: Array, max_count: int) -> Array:
        """Return N×`max_count`×2 ranges of the target for violating `rows`, padded with NaN.

        If a key has more intervals, the result has the one range that spans them or, for a
        residual inside that span or a category, the nearest ones.
        """
        keys, residuals = self.compute_keys(rows), self.compute_residuals(rows)
        interval_keys = self._columns[0]
        starts, stops = interval_keys.searchsorted(keys), interval_keys.searchsorted(keys, "right")
        nearest = self._find_nearest_intervals(keys, residuals)[0]
        first = np.maximum(starts, np.minimum(nearest - max_count // 2, stops - max_count))
        indices = first[:, None] + np.arange(max_count)
        ranges = self.intervals[:, 1:].take(indices, axis=0, mode="clip")
        ranges[indices >= stops[:, None]] = np.nan
        lows, highs = self.intervals[starts, 1], self.intervals[stops - 1, 2]
        if not self.is_categorical:
            is_outside = (residuals < lows) | (residuals > highs)
            ranges[is_outside] = np.nan
            ranges[is_outside, 0] = np.column_stack([lows, highs])[is_outside]
        predictions = self.predict(rows)[:, None, None]
        return np.sort(predictions * np.exp(ranges) if self.is_relative else predictions + ranges)

    def describe(self, names: Sequence[str]) -> str:
        """Return the relationship as text, given the name of each feature."""
        target = names[self.target]
        if self.keys:
            return f"{target} depends on {' and '.join(names[key] for key in self.keys)}"
        formulas = ", or ".join(predictor.describe(names) for predictor in self.predictors)
        if self.is_order:
            return f"{target} ≥ {formulas}"
        is_exact = np.abs(self.intervals[:, 1:]).max() <= 1.1 * self.margin and not self.is_relative
        return f"{target} {'=' if is_exact else '≈'} {formulas}"

    def _find_nearest_intervals(self, keys: Array, residuals: Array) -> tuple[Array, Array]:
        """Return the index of each row's nearest interval, and the signed distance outside it."""
        after = self._starts.searchsorted(_pair_values(keys, residuals))
        indices = np.stack([after - 1, after]).clip(0, len(self.intervals) - 1)
        interval_keys, lows, highs = self._columns.take(indices, axis=1)
        distances = np.maximum(lows - residuals, residuals - highs)
        distances[interval_keys != keys] = np.nan
        nearest = np.fmin(*distances)
        return np.where(distances[0] == nearest, *indices), nearest

    @cached_property
    def _columns(self) -> Array:
        return self.intervals.T.copy()

    @cached_property
    def _starts(self) -> Array:
        return _pair_values(*self._columns[:2])


def _pair_values(keys: Array, residuals: Array) -> Array:
    """Return complex numbers, which NumPy orders by key and then by residual."""
    return np.column_stack([keys, residuals]).view(np.complex128)[:, 0]
