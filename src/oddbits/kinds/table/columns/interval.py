"""The time between two date columns, which is modeled beside them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from oddbits.core.space import Array
from oddbits.io.tables.names import truncate_text
from oddbits.kinds.table.columns.numeric import DURATION, NumericColumn, infer_resolution

MIN_ROW_COUNT = 20
MAX_ROW_COUNT = 5_000
MAX_START_COUNT = 16
"""The number of earlier date columns that are compared with each date column."""
MAX_VIOLATION_RATE = 0.005
MIN_PERMUTED_VIOLATION_RATE = 0.05


@dataclass(eq=False, kw_only=True)
class Interval(NumericColumn, tag="column.interval"):
    """The feature is the number of seconds from the column `start` to the column `end`."""

    start: str
    end: str
    is_ordered: bool
    """Whether a negative interval is invalid."""
    is_stationary: bool
    """Whether the two dates advance together. If not, the feature is 0 for any valid interval."""

    @property
    def levels(self) -> list[int]:
        return [0 if self.is_stationary else 1]

    def compute_feature(self, times: Mapping[str, Array]) -> Array:
        """Return N values, given the seconds of each date column, with NaN for no date."""
        seconds = (times[self.end] - times[self.start]).round(6)
        is_invalid = self.is_ordered & (seconds < 0)
        return np.where(is_invalid, np.inf, seconds * self.is_stationary + 0.0)

    def explain_invalid(self, text: str) -> str:
        return f"{self.end} is {truncate_text(text)}, which is before {self.start}"


def find_intervals(times: Mapping[str, Array]) -> Iterator[Interval]:
    """Link each date column to the nearest earlier one that it follows or advances with.

    Args:
        times: The seconds of each date column in the training rows, with NaN for no date.
    """
    samples = {name: values[:: len(values) // MAX_ROW_COUNT + 1] for name, values in times.items()}
    names = [name for name in times if np.isfinite(samples[name]).sum() >= MIN_ROW_COUNT]
    for index, name in enumerate(names):
        nearby_names = names[max(index - MAX_START_COUNT, 0) : index + MAX_START_COUNT]
        candidates = [
            candidate
            for other_index, other in enumerate(nearby_names, max(index - MAX_START_COUNT, 0))
            if (candidate := _fit_interval(other, name, samples, other_index < index))
        ]
        if candidates:
            yield min(candidates, key=lambda pair: (not pair[1].is_ordered, pair[0]))[1]


def _fit_interval(
    start: str, end: str, times: Mapping[str, Array], allows_tie: bool
) -> tuple[float, Interval] | None:
    """Return the interval with its typical length, or None if `end` does not follow `start`."""
    is_complete = np.isfinite(times[end] - times[start])
    if (row_count := int(is_complete.sum())) < MIN_ROW_COUNT:
        return None
    starts, ends = times[start][is_complete], times[end][is_complete]
    seconds = (ends - starts).round(6)
    if (np.sign(seconds).sum() or allows_tie - 0.5) < 0:
        return None
    lows, highs = np.quantile([seconds, starts, ends], [0.1, 0.9], axis=1)
    spread, *date_spreads = highs - lows
    is_stationary = bool(spread < min(date_spreads) / 2)
    permuted_rate = np.mean(np.random.default_rng(0).permutation(ends) < starts)
    is_ordered = bool(
        np.sum(seconds < 0) <= 1 + MAX_VIOLATION_RATE * row_count
        and permuted_rate >= max(MIN_PERMUTED_VIOLATION_RATE, 8 / row_count)
    )
    if not (is_ordered or is_stationary):
        return None
    interval = Interval(
        f"{end} − {start}",
        units=(DURATION,),
        start=start,
        end=end,
        is_ordered=is_ordered,
        is_stationary=is_stationary,
    )
    resolution = infer_resolution(seconds) if is_stationary else 1.0
    return math.fsum([lows[0], highs[0]]) / 2, replace(interval, resolution=resolution)
