"""The times of log records."""

from collections.abc import Sequence

import numpy as np

from oddbits.core.space import Array
from oddbits.io.timestamps import DAY_SECONDS, DEFAULT_YEAR, parse_line_times, parse_log_timestamps

ROLLOVER_SECONDS = 300 * DAY_SECONDS
"""A longer step between two timestamps without a year crosses New Year."""
YEAR_START, YEAR_END, MAX_INFERRED_TIME = (
    float(np.datetime64(str(DEFAULT_YEAR + count), "s").astype(int)) for count in (0, 1, 20)
)


def parse_record_times(
    timestamps: Sequence[str], texts: Sequence[str], dates: str | None, previous_time: float
) -> Array:
    """Return the Unix time in each of `timestamps`, or else in the header of its text, or NaN.

    Args:
        timestamps: The time field or the leading timestamp of each record, or "".
        texts: The rest of each record.
        dates: The order of day and month.
        previous_time: The time of the record before the first one, or NaN.
    """
    seconds = parse_log_timestamps(timestamps, dates)
    if rows := np.isnan(seconds).nonzero()[0].tolist():
        seconds[rows] = parse_line_times([f"{timestamps[i]} {texts[i]}" for i in rows], dates)
    if (is_yearless := (seconds >= YEAR_START) & (seconds < YEAR_END)).any():
        seconds[is_yearless] = _infer_years(seconds[is_yearless], previous_time)
    return seconds


def _infer_years(seconds: Array, previous_time: float) -> Array:
    """Move times in `DEFAULT_YEAR` one year ahead whenever December is followed by January."""
    year_count, previous = 0, seconds[0]
    if YEAR_START <= previous_time < MAX_INFERRED_TIME:
        year = np.datetime64(int(previous_time), "s").astype("M8[Y]")
        year_count = int(year.astype(int)) + 1970 - DEFAULT_YEAR
        previous = previous_time - year.astype("M8[s]").astype(int) + YEAR_START
    steps = np.diff(seconds, prepend=previous)
    year_counts = year_count - (np.sign(steps) * (abs(steps) > ROLLOVER_SECONDS)).cumsum()
    months = seconds.astype("M8[s]").astype("M8[M]")
    moved = months + (12 * year_counts).astype("m8[M]")
    return seconds + (moved.astype("M8[s]") - months.astype("M8[s]")).astype(int)
