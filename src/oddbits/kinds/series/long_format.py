"""Recognition of a table that holds several series, with a column that names each row's series."""

__lazy_modules__ = ["polars"]

import shlex
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.segments import format_segment
from oddbits.core.space import Array
from oddbits.kinds.table.inference import format_cells

MIN_REPEAT_COUNT = 10
MIN_REPEAT_FRACTION = 0.2
MAX_UNEXPLAINED_FRACTION = 0.02
"""The fraction of the repeated times that may remain within the series."""
MIN_SERIES_LENGTH = 8
MAX_CANDIDATE_COUNT = 8


def reject_long_format(
    keys: Sequence[Array],
    cells: Mapping[str, pl.Series],
    values: Mapping[str, Array],
    total_count: int,
    segment_names: Sequence[str],
) -> None:
    """Raise `OddbitsError` if times repeat, and up to three other columns tell the rows apart.

    Args:
        keys: The time fields of a uniform sample of the rows, after their segment names if any.
        cells: The other columns of the sample, by name.
        values: The parsed values of those that are numeric.
        total_count: The number of rows from which the sample was drawn.
        segment_names: The columns of the `segment` option.
    """
    has_time = np.isfinite(keys[-1])
    times = [pl.Series(key.tolist()).filter(has_time) for key in keys]
    row_count, time_count = int(has_time.sum()), _count_distinct(times)
    repeat_count = row_count - time_count
    # Sampling keeps a pair of rows with the square of the probability of one.
    if repeat_count < max(MIN_REPEAT_COUNT, MIN_REPEAT_FRACTION * row_count**2 / total_count):
        return
    candidates = {}
    for name, column in cells.items():
        labels = format_cells(column).filter(has_time)
        max_count = row_count / MIN_SERIES_LENGTH
        if name in values:  # A number names a series only if most series occur at each time.
            max_count = min(max_count, 1.5 * total_count / time_count)
        if 1 < labels.n_unique() <= max_count:
            candidates[name] = labels
    names = sorted(candidates, key=values.__contains__)[:MAX_CANDIDATE_COUNT]
    for subset in (subset for size in (1, 2, 3) for subset in combinations(names, size)):
        columns = [candidates[name] for name in subset]
        series_count = _count_distinct(columns)
        remaining_count = row_count - _count_distinct([*times, *columns])
        is_dense = series_count * time_count <= 4 * total_count
        if remaining_count <= MAX_UNEXPLAINED_FRACTION * repeat_count and (
            is_dense or len(subset) == 1
        ):
            quoted = [shlex.quote(format_segment(name)) for name in (*segment_names, *subset)]
            raise OddbitsError(
                f"the data is in long format: each time occurs once for each value of "
                f"{' and '.join(map(format_segment, subset))}; pass --segment "
                f"{' --segment '.join(quoted)} (segment= in Python) to model each series"
            )


def _count_distinct(columns: Sequence[pl.Series]) -> int:
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)}).n_unique()
