"""The checks of the sequence of batches: replayed, stale and absent ones."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from oddbits.analysis.drift.failure import FailedCheck
from oddbits.analysis.drift.weekdays import get_weekdays
from oddbits.calibration.history import MIN_ROW_COUNT, BatchHistory, format_day


def find_replays(
    past: BatchHistory, labels: Sequence[str], batches: BatchHistory
) -> Iterator[FailedCheck]:
    """Find the batches with the same rows as an earlier one, unless past batches repeat too."""
    names = [
        f"past batch {index}" if np.isnan(day) else format_day(day)
        for index, day in enumerate(past.days, 1)
    ]
    originals = dict(zip(past.fingerprints.tolist(), names, strict=True))
    if len(originals) < 0.9 * len(past):
        return
    min_count = past.row_counts.min() / 2
    for label, fingerprint, count in zip(
        labels, batches.fingerprints.tolist(), batches.row_counts, strict=True
    ):
        if fingerprint in originals and count >= min_count:
            text = f"it has the same rows as {originals[fingerprint]}"
            yield FailedCheck("stale", "replayed batch", text, label, 0.0)
        originals.setdefault(fingerprint, label)


def find_stale_batches(
    past: BatchHistory, labels: Sequence[str], batches: BatchHistory
) -> Iterator[FailedCheck]:
    for row in np.flatnonzero(np.isin(batches.days, past.days)).tolist():
        text = (
            f"{past.column} is {format_day(batches.days[row])}, which a past batch already has; "
            f"the latest is {format_day(past.days[-1])}"
        )
        yield FailedCheck("stale", "stale batch", text, labels[row], 0.0)


def find_absent_days(past: BatchHistory, batches: BatchHistory) -> Iterator[FailedCheck]:
    """Find each run of days between two new batches on whose weekdays there is usually a batch.

    Its p-value is the fraction of such days that the past batches lack, apart from one outage.
    """
    if np.isnan(past.days).any():
        return
    period = np.arange(past.days[0], past.days[-1] + 1)
    weekdays, is_absent = get_weekdays(period), ~np.isin(period, past.days)
    regular_weekdays = [day for day in set(weekdays) if is_absent[weekdays == day].mean() <= 0.5]
    is_absent = is_absent[np.isin(weekdays, regular_weekdays)]
    days = batches.days[(batches.days > past.days[-1]) & (batches.row_counts >= MIN_ROW_COUNT)]
    if not len(is_absent) or len(days) < 2:
        return
    outage_count = int(np.count_nonzero(np.diff(is_absent * 1, prepend=0) == 1))
    absent_fraction = max(outage_count - 1, 0) / len(is_absent)
    for start, stop in pairwise(
        batches.days[(batches.days >= days[0]) & (batches.days <= days[-1])]
    ):
        gap = np.arange(start + 1, stop)
        if len(gap := gap[np.isin(get_weekdays(gap), regular_weekdays)]):
            yield FailedCheck(
                "rows",
                "row count",
                "",
                " to ".join(dict.fromkeys(map(format_day, gap[[0, -1]]))),
                min(absent_fraction * (len(days) - 1), 1.0),
                0.0,
                "count",
                past.row_counts * 1.0,
                float(gap[0]),
            )
