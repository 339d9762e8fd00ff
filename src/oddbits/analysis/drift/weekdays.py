"""The weekly pattern of the statistics of daily batches."""

import calendar
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array

GROUPINGS = np.array([[0] * 7, [0] * 5 + [1] * 2, range(7)])
"""The group of each weekday: with no pattern, with a weekend, and with seven distinct days."""
MAX_ERROR_RATIO = 0.7
"""A finer grouping is selected if it reduces the mean prediction error to this fraction."""


def get_weekdays(days: Array) -> Array:
    """Convert days since 1970 to weekdays from 0 (Monday) to 6. NaN becomes -1."""
    return np.nan_to_num((days + 3) % 7, nan=-1).astype(int)


@dataclass(frozen=True)
class WeeklyPattern:
    """The usual value of J statistics on each weekday, from B past batches.

    >>> weekdays = np.arange(21) % 7
    >>> pattern = WeeklyPattern.fit(np.where(weekdays < 5, 9.0, 2.0)[:, None], weekdays)
    >>> pattern.offsets[:, 0], pattern.describe_group(0, weekday=1)
    (array([9., 9., 9., 9., 9., 2., 2.]), 'on past weekdays')
    """

    weekdays: Array
    """Those of the past batches."""
    groupings: Array
    """J indices into `GROUPINGS`."""
    offsets: Array
    """7×J medians of each weekday's group. They are 0 for a statistic with no pattern, and NaN for
    a group with no past batch."""
    residuals: Array
    """B×J past values, minus the offset that the other batches give. So the residual of a new batch
    is no larger on average."""

    @classmethod
    def fit(cls, values: Array, weekdays: Array) -> Self:
        """Select a grouping for each column of B×J finite `values`. A weekday of -1 is unknown."""
        groupings, offsets = np.zeros(values.shape[1], int), np.zeros((7, values.shape[1]))
        residuals, errors = values.copy(), _compute_errors(_subtract_other_median(values))
        for index, groups in enumerate(GROUPINGS[1:], 1):
            past_groups = groups[weekdays]
            if (weekdays < 0).any() or 1 in np.bincount(past_groups):
                continue
            new_offsets, new_residuals = np.full_like(offsets, np.nan), np.empty_like(values)
            for group in np.unique(past_groups):
                rows = past_groups == group
                new_offsets[groups == group] = np.median(values[rows], 0)
                new_residuals[rows] = _subtract_other_median(values[rows])
            new_errors = _compute_errors(new_residuals)
            is_better = new_errors < MAX_ERROR_RATIO * errors
            groupings[is_better], errors[is_better] = index, new_errors[is_better]
            offsets[:, is_better] = new_offsets[:, is_better]
            residuals[:, is_better] = new_residuals[:, is_better]
        return cls(weekdays, groupings, offsets, residuals)

    def has_weekday(self, weekday: int) -> bool:
        """Return whether every statistic has an offset for `weekday`, which may be -1."""
        return weekday >= 0 and bool(np.isfinite(self.offsets[weekday]).all())

    def find_group(self, weekday: int) -> Array:
        """Return the B×J mask of the past batches that are in the group of `weekday`."""
        groups = GROUPINGS[self.groupings].T
        return groups[self.weekdays] == groups[weekday]

    def describe_group(self, index: int, weekday: int) -> str:
        """Name the past batches that `find_group` selects for the statistic `index`."""
        return [
            "in past batches",
            "on past weekdays" if weekday < calendar.SATURDAY else "on past weekends",
            f"on past {calendar.Day(weekday % 7).name.title()}s",
        ][self.groupings[index]]


def _compute_errors(residuals: Array) -> Array:
    """Return each column's mean absolute residual, without the largest, which may be a fault."""
    return np.sort(np.abs(residuals), axis=0)[:-1].mean(0)


def _subtract_other_median(values: Array) -> Array:
    """Subtract from each of at least two rows the median of the other rows.

    >>> _subtract_other_median(np.array([[1.0], [2.0], [9.0]]))[:, 0]
    array([-4.5, -3. ,  7.5])
    """
    ordered, count = np.sort(values, axis=0), len(values) - 1
    middles = (
        np.where(values <= ordered[index], ordered[index + 1], ordered[index])
        for index in ((count - 1) // 2, count // 2)
    )
    return values - sum(middles) / 2
