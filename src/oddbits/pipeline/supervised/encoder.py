"""Conversion of a kind's features to points whose Euclidean distances compare samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.column_encoder import ColumnEncoder

MAX_INDICATOR_COUNT = 256
INDICATOR_SCALE = 1.5
"""A different category is about as far as a number that differs by two standard deviations."""


@dataclass(eq=False)
class PointEncoder(Stored, tag="feedback.encoder"):
    """Maps a number to the asinh of its standard score, and a category to indicators.

    Only the values that occur in the feedback have an indicator, including missing and invalid.
    """

    numeric_columns: Array
    standardizer: ColumnEncoder | None
    indicator_columns: Array
    indicator_values: Array
    noise_level: float

    @classmethod
    def fit(cls, inliers: Array, labeled: Array, levels: Array, noise_level: float) -> Self:
        """Fit on the features of training and feedback samples, as `get_levels` describes them."""
        numeric = np.flatnonzero(levels == 0)
        standardizer = (
            ColumnEncoder.fit(inliers[:, numeric], levels[numeric]) if len(numeric) else None
        )
        rows, columns = np.nonzero((levels > 0) | ((levels == 0) & ~np.isfinite(labeled)))
        pairs = np.column_stack([columns, _replace_missing(labeled[rows, columns])])
        pairs, counts = np.unique(pairs, axis=0, return_counts=True)
        pairs = pairs[np.argsort(-counts, kind="stable")[:MAX_INDICATOR_COUNT]]
        pairs = pairs[(pairs[:, 1] != -np.inf) | (noise_level == 0)]
        return cls(
            numeric, standardizer, pairs[:, 0].astype(np.int64), pairs[:, 1].copy(), noise_level
        )

    def __call__(self, features: Array) -> Array:
        is_equal = _replace_missing(features[:, self.indicator_columns]) == self.indicator_values
        parts = [INDICATOR_SCALE * is_equal, np.zeros((len(features), 1))]
        if self.standardizer:
            values = self.standardizer(features[:, self.numeric_columns])
            parts[1] = np.arcsinh(remove_noise(values, self.noise_level))
        return np.hstack(parts)


def remove_noise(values: Array, level: float) -> Array:
    """Move each value toward 0 by at most `level`."""
    return values - values.clip(-level, level)


def _replace_missing(values: Array) -> Array:
    return np.where(np.isnan(values), -np.inf, values)
