"""The counts by which `drift` compares a batch with past batches."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored

MIN_ROW_COUNT = 5
"""The aggregates of fewer rows or values would reveal them."""


@dataclass(eq=False)
class BatchHistory(Stored, tag="batch-history"):
    """Aggregates of B batches, in order. It holds no samples and no labels other than dates."""

    stray_distance: ClassVar[float] = 5.0
    """The argument of `DriftBaseline.compute_limits`. Values beyond those limits are stray."""
    max_dispersion: ClassVar[float] = np.inf
    """The limit on `TwoSampleTest.dispersion`."""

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
    """B×3×F: the count, sum and sum of squares of each feature's finite values. They exclude the
    stray values of a batch if those are a minority."""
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

    def anonymize(self) -> Self:
        """Return a copy whose moments are too coarse to reveal a cell.

        A variance is rounded to a power of 2, and a mean to a multiple of its standard error.
        Otherwise, a sum would equal the only cell that is neither missing nor 0.
        """
        counts, sums, squares = self.moments.swapaxes(0, 1)
        divisors = np.where(counts < MIN_ROW_COUNT, np.nan, counts)
        means = sums / divisors
        variances = squares / divisors - means**2
        is_constant = variances <= 1e-13 * means**2  # The rest is rounding error.
        variances = np.exp2(np.log2(np.where(is_constant, 1, variances)).round())
        steps = np.sqrt(variances / divisors)
        means = np.where(is_constant, means, (means / steps).round() * steps)
        squares = counts * (variances * ~is_constant + means**2)
        return replace(self, moments=np.stack([counts, counts * means, squares], 1))

    def _get_arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def format_day(day: float) -> str:
    """Format a date in days since 1970 as YYYY-MM-DD."""
    return str(np.datetime64(int(day), "D"))
