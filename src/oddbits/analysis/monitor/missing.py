"""Triggers for data that is absent: a feature that stays missing, or an interval with no sample."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from oddbits.analysis.alarm import count_missing_values
from oddbits.analysis.monitor.incidents import Trigger
from oddbits.calibration.limits import count_runs
from oddbits.core.space import Array
from oddbits.pipeline import FittedDetector

MIN_MISSING_LENGTH = 10
SILENCE_KEY = "(no data)"


class MissingValueTest:
    """Finds runs of missing values that are over twice as long as all those of the calibration."""

    def __init__(self, fitted: FittedDetector) -> None:
        counts = count_missing_values(fitted)
        self._is_required = 2 * counts < fitted.drift_baseline.sample_count
        self._min_lengths = MIN_MISSING_LENGTH + 2 * counts
        self._names = [feature.name for feature in fitted.kind.drift_features]

    def find_triggers(
        self, features: Array, is_readable: Array, first_index: int, run_lengths: dict[int, int]
    ) -> list[tuple[int, Trigger]]:
        """Return each trigger with its index, and update `run_lengths`, which is by feature."""
        triggers, previous_lengths = [], run_lengths.copy()
        run_lengths.clear()
        if not (is_missing := np.isnan(features)).any():
            return []
        is_missing &= is_readable[:, None] & self._is_required
        for feature in np.flatnonzero(is_missing.any(axis=0)).tolist():
            lengths = count_runs(is_missing[:, feature], previous_lengths.get(feature, 0))
            run_lengths[feature], name = int(lengths[-1]), self._names[feature]
            excess = lengths - self._min_lengths[feature]
            for row in np.flatnonzero((excess >= 0) & (excess % MIN_MISSING_LENGTH == 0)).tolist():
                index, length = first_index + row, int(lengths[row])
                reason = f"{name} is missing in the last {length:,} samples."
                trigger = Trigger(index + 1 - length, MIN_MISSING_LENGTH, (name,), reason)
                triggers.append((index, trigger))
        return triggers


def find_silences(
    seconds: Array, previous_seconds: float, first_index: int, timeout: float
) -> Iterator[tuple[int, Trigger]]:
    """Yield a trigger at each sample that is more than `timeout` seconds after its predecessor."""
    intervals = np.diff(seconds, prepend=previous_seconds)
    for row in np.flatnonzero(intervals > timeout).tolist():
        yield first_index + row, create_silence_trigger(first_index + row - 1, intervals[row])


def create_silence_trigger(last_index: int, seconds: float) -> Trigger:
    """Return the trigger for `seconds` without a sample after the one at `last_index`."""
    duration = timedelta(seconds=round(seconds))
    return Trigger(last_index, 0, (SILENCE_KEY,), f"No sample arrived for {duration}.")
