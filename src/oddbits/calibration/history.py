"""The counts by which `drift` compares a batch with past batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored


@dataclass(eq=False)
class BatchHistory(Stored, tag="batch-history"):
    """Aggregates of B batches, in order. It holds no samples and no labels other than dates."""

    column: str | None
    """The column that labels the batches, or None if each batch is a file."""
    days: Array
    """B dates in days since 1970, or NaN for a batch that has no date."""
    row_counts: Array
    region_counts: Array
    """B×R: the sample count in each region of the `DriftBaseline`."""
    isolated_null_counts: Array
    """B×F: for each drift feature, the rows in which no other column is missing."""
    moments: Array
    """B×3×F: the count, sum and sum of squares of each feature's finite values."""
    duplicate_counts: Array
    """B×2: the rows that repeat another row, and all rows, in a subsample chosen by row hash."""
    fingerprints: Array
    """B sums of row hashes, which do not depend on the order or the dates of the rows."""

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, **{name: array[rows] for name, array in self._get_arrays().items()})

    def describe(self) -> str:
        """State the number of batches, and what divides them."""
        if np.isnan(self.days).any():
            return f"{len(self):,} past batches, one for each {self.column or 'file'}"
        span = f"{format_day(self.days[0])} to {format_day(self.days[-1])}"
        return f"{len(self):,} past days of the column {self.column}, from {span}"

    def merge(self) -> Self:
        """Return the union of the batches as one batch, with the date of the largest."""
        sums = {name: array.sum(0, keepdims=True) for name, array in self._get_arrays().items()}
        sums["days"] = self.days[[self.row_counts.argmax()]]
        return replace(self, **sums)

    def _get_arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def format_day(day: float) -> str:
    """Format a date in days since 1970 as YYYY-MM-DD."""
    return str(np.datetime64(int(day), "D"))
