"""The comparison of new batches with the past batches of a detector."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oddbits.analysis.drift.statistics import BatchStatistic, CheckType, StatisticBuilder
from oddbits.analysis.formatting import format_percent, to_json_float
from oddbits.calibration.history import BatchHistory, format_day
from oddbits.calibration.range_test import Observations, RangeTest
from oddbits.core.space import Array
from oddbits.pipeline.fitted import FittedDetector

MIN_FRACTION_CHANGE = 0.01
"""A fraction passes if it is within this distance of its past range."""
MAX_SINGLE_BATCH_RATIO = 1.25
"""An input with at most this multiple of the median row count is one batch."""
MAX_DISPERSION_Z_SCORE = 2.5


@dataclass(frozen=True, eq=False)
class FailedCheck:
    """A statistic of one batch that lies outside the range of the past batches."""

    check: CheckType
    name: str
    """The name of the column, or of the check if it concerns whole rows."""
    values: str
    """Which values of the column are counted."""
    batch: str
    """The date, label or file name of the batch, if it has one."""
    p_value: float
    """Adjusted for all statistics and batches."""
    value: float = np.nan
    unit: str = ""
    history: Array = field(default_factory=lambda: np.zeros(0))
    """The statistic of each past batch. It is empty for a stale batch."""
    day: float = np.nan
    """The date of the batch in days since 1970, if it has one."""

    @property
    def usual_value(self) -> float:
        return float(np.nanmedian(self.history)) if len(self.history) else np.nan

    @property
    def usual_range(self) -> tuple[float, float]:
        return (np.nanmin(self.history), np.nanmax(self.history)) if self.unit else (np.nan, np.nan)

    @property
    def size(self) -> float:
        """The fraction of the batch that the change concerns."""
        if self.unit == "count":
            return 1 - min(self.value, self.usual_value) / max(self.value, self.usual_value)
        return abs(self.value - self.usual_value) if self.unit == "fraction" else 1.0

    def format_value(self, value: float) -> str:
        if self.unit == "fraction":
            return format_percent(value)
        return f"{value:,.0f}" if self.unit == "count" or abs(value) >= 1e4 else f"{value:.4g}"

    def format_usual_range(self) -> str:
        return " to ".join(dict.fromkeys(map(self.format_value, self.usual_range)))

    def __str__(self) -> str:
        subject = f"{self.name} {self.values}".strip()
        if not self.unit:
            return f"{self.name}: {self.values}"
        value = self.format_value(self.value)
        is_share = self.unit == "fraction" and self.values
        change = f"in {value} of the rows" if is_share else f"is {value}"
        return f"{subject} {change}, against {self.format_usual_range()} in past batches"

    def to_dict(self) -> dict[str, Any]:
        low, high = map(to_json_float, self.usual_range)
        return {
            "check": self.check,
            "name": self.name,
            "values": self.values,
            "batch": self.batch,
            "value": to_json_float(self.value),
            "usual_low": low,
            "usual_high": high,
            "p_value": self.p_value,
            "message": str(self),
        }


@dataclass(frozen=True)
class BatchComparison:
    p_value: float
    batch_count: int
    """The number of batches that the input was tested as."""
    failed_checks: Sequence[FailedCheck]
    """The most significant failure of each column or check in each batch, in that order."""
    max_difference: float
    """The largest distance of a fraction from its past range."""
    has_independent_rows: bool
    """Whether the past batches differ only by sampling error."""


def compare_batches(
    fitted: FittedDetector, labels: Sequence[str], batches: BatchHistory, level: float
) -> BatchComparison:
    """Test each of `batches` against `fitted.batch_history`, with a Bonferroni correction.

    If the past batches have independent rows, the p-values are doubled, which leaves half of
    `level` to the two-sample test.
    """
    past = fitted.batch_history
    assert past is not None
    failures = list(_find_replays(past, labels, batches))
    is_repeated = np.isin(batches.days, past.days)
    # Rows from many of the past dates are a held-out sample of that period, of any size.
    is_holdout = is_repeated.sum() >= max(3, min(len(past), len(batches)) / 2)
    total_count, usual_count = batches.row_counts.sum(), np.median(past.row_counts)
    if len(batches) > 1 and (is_holdout or total_count <= MAX_SINGLE_BATCH_RATIO * usual_count):
        is_main = batches.row_counts > total_count / 2
        label = labels[is_main.argmax()] if is_main.any() else f"{labels[0]} to {labels[-1]}"
        labels, batches = [label], batches.merge()
    if not is_holdout and not failures:
        failures += _find_stale_batches(past, labels, batches)

    statistics = [
        statistic
        for statistic in StatisticBuilder(fitted, past, batches).build_statistics()
        if np.isfinite(statistic.values[: len(past)]).any()
        and not (is_holdout and statistic.check == "rows")
    ]
    # Scores of training rows vary with their role in the fit, so columns are the better evidence.
    ignored_checks = ["rows", "duplicates", *["score"] * (len(fitted.kind.drift_features) > 1)]
    has_independent_rows = _has_independent_rows(
        [statistic for statistic in statistics if statistic.check not in ignored_checks], len(past)
    )
    differences, tail_p_values, p_values = _test_statistics(statistics, past, batches)
    p_values *= len(batches) * (1 + has_independent_rows)
    names = set()
    significant = np.argwhere(p_values <= level).tolist()
    for row, index in sorted(significant, key=lambda entry: tail_p_values[*entry]):
        statistic, p_value = statistics[index], float(p_values[row, index])
        if (key := (row, statistic.name, statistic.check == "score")) not in names:
            names.add(key)
            failures.append(
                FailedCheck(
                    statistic.check,
                    statistic.name,
                    statistic.description,
                    labels[row],
                    p_value,
                    float(statistic.values[len(past) + row]),
                    statistic.unit,
                    statistic.values[: len(past)],
                    float(batches.days[row]),
                )
            )
    p_value = min(1.0, float(p_values.min()), *(failure.p_value for failure in failures))
    return BatchComparison(
        p_value, len(batches), failures, float(differences.max()), has_independent_rows
    )


def _test_statistics(
    statistics: Sequence[BatchStatistic], past: BatchHistory, batches: BatchHistory
) -> tuple[Array, Array, Array]:
    """Return B×J arrays: distances of fractions from their range, tail and final p-values."""
    count = len(past)
    values = np.column_stack([statistic.stabilize_variance() for statistic in statistics])
    values[:count] = np.where(np.isnan(values), np.nanmedian(values[:count], 0), values)[:count]
    variances = 1 / np.column_stack([s.sample_counts for s in statistics]).clip(min=1)
    variances[:, [statistic.unit == "count" for statistic in statistics]] = 1 / np.median(
        past.row_counts
    )
    past_times, times = past.days, np.nan_to_num(batches.days, nan=2 * past.days[-1] - past.days[0])
    if np.isnan(past_times).any():  # Without dates, a trend is extrapolated by one span.
        past_times, times = np.arange(count * 1.0), np.full(len(batches), 2.0 * count)

    # Each column or check has an equal share of the level, whatever its number of statistics.
    two_sided = np.flatnonzero([statistic.is_two_sided for statistic in statistics])
    columns = np.concatenate([np.arange(len(statistics)), two_sided])
    keys = [(statistics[index].name, statistics[index].check) for index in columns]
    sizes = Counter(keys)
    values = np.hstack([values, -values[:, two_sided]])
    test = RangeTest(
        Observations(values[:count], variances[:count, columns], past_times),
        np.array([statistic.min_scale for statistic in statistics])[columns],
        np.array([1 / len(sizes) / sizes[key] for key in keys]),
    )
    sides = test.compute_tail_p_values(
        Observations(values[count:], variances[count:, columns], times)
    )
    p_values, lower = np.split(np.array([sides, test.calibrate(sides)]), [len(statistics)], axis=2)
    p_values[..., two_sided] = np.minimum(p_values[..., two_sided], lower)

    raw_values = np.column_stack([statistic.values for statistic in statistics])
    low, high = np.nanmin(raw_values[:count], 0), np.nanmax(raw_values[:count], 0)
    differences = np.nan_to_num(np.abs(raw_values - raw_values.clip(low, high))[count:])
    is_fraction = np.array([statistic.unit == "fraction" for statistic in statistics])
    p_values[:, is_fraction & (differences < MIN_FRACTION_CHANGE)] = 1
    return differences * is_fraction, p_values[0], p_values[1]


def _has_independent_rows(statistics: Sequence[BatchStatistic], count: int) -> bool:
    """Test each column for more variance between batches than sampling explains."""
    dispersions: dict[str, list[float]] = {}
    for statistic in statistics:
        if statistic.unit == "mean":
            return False
        fractions, totals = statistic.values[:count], statistic.sample_counts[:count]
        mean = np.nansum(fractions * totals) / totals.sum()
        if min(mean, 1 - mean) * totals.mean() >= 1:
            chi_square = np.nansum(totals * (fractions - mean) ** 2) / (mean * (1 - mean))
            dispersions.setdefault(statistic.name, []).append(chi_square / (count - 1))
    max_dispersion = 1 + MAX_DISPERSION_Z_SCORE * np.sqrt(2 / (count - 1))
    return all(np.mean(values) <= max_dispersion for values in dispersions.values())


def _find_replays(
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


def _find_stale_batches(
    past: BatchHistory, labels: Sequence[str], batches: BatchHistory
) -> Iterator[FailedCheck]:
    for row in np.flatnonzero(np.isin(batches.days, past.days)).tolist():
        text = (
            f"{past.column} is {format_day(batches.days[row])}, which a past batch already has; "
            f"the latest is {format_day(past.days[-1])}"
        )
        yield FailedCheck("stale", "stale batch", text, labels[row], 0.0)
