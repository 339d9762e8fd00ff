"""The comparison of new batches with the past batches of a detector."""

import math
from calendar import SATURDAY
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from oddbits.analysis.drift.failure import FailedCheck
from oddbits.analysis.drift.sequence import find_absent_days, find_replays, find_stale_batches
from oddbits.analysis.drift.statistics import BatchStatistic, StatisticBuilder
from oddbits.analysis.drift.weekdays import WeeklyPattern, get_weekdays
from oddbits.calibration.history import BatchHistory
from oddbits.calibration.range_test import Observations, RangeTest
from oddbits.core.space import Array
from oddbits.pipeline.fitted import FittedDetector

MIN_FRACTION_CHANGE = 0.01
"""A fraction passes if it is within this distance of its past range."""
MAX_SINGLE_BATCH_RATIO = 1.25
"""An input with at most this multiple of the usual row count of its weekdays is one batch."""
MIN_DAY_FRACTION = 0.9
"""A batch that spans several dates has a weekday if one date has this fraction of its rows."""
MAX_WEEKEND_RATIO = 6
"""If the past batches are one Monday to Friday, a weekend's row count may differ by this factor."""
MAX_DISPERSION_Z_SCORE = 2.5


@dataclass(frozen=True)
class BatchComparison:
    p_value: float
    batch_count: int
    """The number of batches that the input was tested as."""
    failed_checks: Sequence[FailedCheck]
    """The most significant failure of each column or check in each batch, in that order."""
    max_difference: float
    """The largest distance of a fraction from its past range."""
    dispersion: float | None
    """`TwoSampleTest.dispersion`, or None if the past batches differ beyond sampling error."""


def compare_batches(
    fitted: FittedDetector, labels: Sequence[str], batches: BatchHistory, level: float
) -> BatchComparison:
    """Test each of `batches` against `fitted.batch_history`, with a Bonferroni correction.

    If the past batches have independent rows, the p-values are doubled, which leaves half of
    `level` to the two-sample test.
    """
    past = fitted.batch_history
    assert past is not None
    failures = list(find_replays(past, labels, batches))
    is_repeated = np.isin(batches.days, past.days)
    # Rows from many of the past dates are a held-out sample of that period, of any size.
    is_holdout = is_repeated.sum() >= max(3, min(len(past), len(batches)) / 2)
    weekdays, total_count = get_weekdays(batches.days), batches.row_counts.sum()
    if len(batches) > 1 and (is_holdout or _count_days(past, batches) <= MAX_SINGLE_BATCH_RATIO):
        main = int(batches.row_counts.argmax())
        main_fraction = batches.row_counts[main] / total_count
        label = labels[main] if main_fraction > 0.5 else f"{labels[0]} to {labels[-1]}"
        weekdays = np.array([weekdays[main] if main_fraction >= MIN_DAY_FRACTION else -1])
        labels, batches = [label], batches.merge()
    if not is_holdout and not failures:
        failures += find_stale_batches(past, labels, batches)
    absences = [check for check in find_absent_days(past, batches) if check.p_value <= level]
    failures += absences

    statistics = [
        statistic
        for statistic in StatisticBuilder(fitted, past, batches).build_statistics()
        if np.isfinite(statistic.values[: len(past)]).any()
        and not (is_holdout and statistic.check == "rows")
    ]
    # Scores of training rows vary with their role in the fit, so columns are the better evidence.
    ignored_checks = ["rows", "duplicates", *["score"] * (len(fitted.kind.drift_features) > 1)]
    dispersion = _estimate_dispersion(
        [statistic for statistic in statistics if statistic.check not in ignored_checks], past
    )
    tester = _StatisticTester(statistics, past, batches)
    p_value, max_difference, ranked_failures = 1.0, 0.0, []
    for weekday in np.unique(weekdays).tolist():
        rows = np.flatnonzero(weekdays == weekday)
        result = tester.test_batches(rows, weekday)
        p_values = result.p_values * len(batches) * (2 if dispersion else 1)
        p_value = min(p_value, float(p_values.min()))
        max_difference = max(max_difference, float(result.differences.max()))
        for offset, index in np.argwhere(p_values <= level).tolist():
            row, statistic = rows[offset], statistics[index]
            failure = FailedCheck(
                statistic.check,
                statistic.name,
                statistic.description,
                labels[row],
                float(p_values[offset, index]),
                float(statistic.values[len(past) + row]),
                statistic.unit,
                statistic.values[: len(past)],
                float(batches.days[row]),
                result.is_compared[:, index],
                result.pattern.describe_group(index, weekday),
            )
            ranked_failures.append(((result.tail_p_values[offset, index], row, index), failure))
    first_failures: dict[tuple[str, str, bool], FailedCheck] = {}
    for _, failure in sorted(ranked_failures, key=lambda pair: pair[0]):
        first_failures.setdefault((failure.batch, failure.name, failure.check == "score"), failure)
    failures += first_failures.values()
    p_value = min([p_value, *(failure.p_value for failure in failures)])
    batch_count = len(batches) + len(absences)
    return BatchComparison(p_value, batch_count, failures, max_difference, dispersion)


def _count_days(past: BatchHistory, batches: BatchHistory) -> float:
    """Return the number of rows of `batches`, in units of the usual count of their weekdays."""
    past_weekdays = get_weekdays(past.days)
    usual_counts = [
        np.median(past.row_counts[(past_weekdays == weekday) | (weekday not in past_weekdays)])
        for weekday in get_weekdays(batches.days)
    ]
    return float((batches.row_counts / usual_counts).sum())


class _TestResult(NamedTuple):
    p_values: Array
    """N×J, for N new batches and J statistics."""
    tail_p_values: Array
    differences: Array
    """N×J distances of fractions from their past range."""
    is_compared: Array
    """The B×J mask of the past values that form that range."""
    pattern: WeeklyPattern


class _StatisticTester:
    """Applies the range test to both sides of each statistic, net of its weekly pattern."""

    def __init__(
        self, statistics: Sequence[BatchStatistic], past: BatchHistory, batches: BatchHistory
    ) -> None:
        self.statistics, self.past_count = statistics, (count := len(past))
        self.raw_values = np.column_stack([statistic.values for statistic in statistics])
        self.units = np.array([statistic.unit for statistic in statistics])
        values = np.column_stack([statistic.stabilize_variance() for statistic in statistics])
        values[:count] = np.where(np.isnan(values), np.nanmedian(values[:count], 0), values)[:count]
        self.values = values
        self.variances = 1 / np.column_stack([s.sample_counts for s in statistics]).clip(min=1)
        self.variances[:, self.units == "count"] = 1 / np.median(past.row_counts)
        times = np.nan_to_num(batches.days, nan=2 * past.days[-1] - past.days[0])
        self.times = np.r_[past.days, times]
        if np.isnan(past.days).any():  # Without dates, a trend is extrapolated by one span.
            self.times = np.r_[:count, np.full(len(batches), 2.0 * count)]
        self.pattern = WeeklyPattern.fit(values[:count], get_weekdays(past.days))

    def test_batches(self, rows: Array, weekday: int) -> _TestResult:
        """Test the new batches with the indices `rows`, which have one `weekday`, or -1."""
        past, rows, pattern = slice(self.past_count), self.past_count + rows, self.pattern
        if not pattern.has_weekday(weekday):
            pattern = WeeklyPattern.fit(self.values[past], np.full(self.past_count, -1))
        tail_p_values, p_values, is_lone = self._test_sides(
            Observations(pattern.residuals, self.variances[past], self.times[past]),
            Observations(
                self.values[rows] - pattern.offsets[weekday], self.variances[rows], self.times[rows]
            ),
        )
        histories, values = self.raw_values[past], self.raw_values[rows]
        is_compared = pattern.find_group(weekday) & ~is_lone & np.isfinite(histories)
        is_compared |= ~is_compared.any(0)
        histories = np.where(is_compared, histories, np.nan)
        nearest = values.clip(np.nanmin(histories, 0), np.nanmax(histories, 0))
        differences, is_fraction = np.nan_to_num(np.abs(values - nearest)), self.units == "fraction"
        p_values[(differences == 0) | (is_fraction & (differences < MIN_FRACTION_CHANGE))] = 1
        if self._is_first_weekend(weekday):
            distances = np.abs(self.values[rows] - np.median(self.values[past], 0))
            p_values[(self.units == "count") & (distances <= math.log(MAX_WEEKEND_RATIO))] = 1
        return _TestResult(p_values, tail_p_values, differences * is_fraction, is_compared, pattern)

    def _is_first_weekend(self, weekday: int) -> bool:
        return weekday >= SATURDAY and self.pattern.weekdays.tolist() == list(range(SATURDAY))

    def _test_sides(self, past: Observations, new: Observations) -> tuple[Array, Array, Array]:
        """Return N×J tail and final p-values, and the B×J mask of lone extreme past values."""
        statistics, count = self.statistics, len(self.statistics)
        two_sided = np.flatnonzero([statistic.is_two_sided for statistic in statistics])
        columns = np.r_[:count, two_sided]
        signs = np.where(np.arange(len(columns)) < count, 1, -1)
        past, new = (
            Observations(signs * values[:, columns], variances[:, columns], times)
            for values, variances, times in (past, new)
        )
        # Each column or check has an equal share of the level, whatever its number of statistics.
        keys = [(statistics[index].name, statistics[index].check) for index in columns]
        sizes = Counter(keys)
        test = RangeTest(
            past,
            np.array([statistic.min_scale for statistic in statistics])[columns],
            np.array([1 / len(sizes) / sizes[key] for key in keys]),
        )
        sides = test.compute_tail_p_values(new)
        p_values, lower = np.split(np.array([sides, test.calibrate(sides)]), [count], axis=2)
        p_values[..., two_sided] = np.minimum(p_values[..., two_sided], lower)
        is_lone = test.is_lone_maximum[:, :count].copy()
        is_lone[:, two_sided] |= test.is_lone_maximum[:, count:]
        return p_values[0], p_values[1], is_lone


def _estimate_dispersion(statistics: Sequence[BatchStatistic], past: BatchHistory) -> float | None:
    """Bound the ratio of the variance between `past` batches to that which sampling explains.

    Return None if it is significantly above 1 in any column. With few batches that test has little
    power, so passing it does not show that the ratio is 1.
    """
    count = len(past)
    dispersions: dict[str, list[float]] = {}
    for statistic in statistics:
        if statistic.unit == "mean":
            return None
        fractions, totals = statistic.values[:count], statistic.sample_counts[:count]
        mean = np.nansum(fractions * totals) / totals.sum()
        if min(mean, 1 - mean) * totals.mean() >= 1:
            chi_square = np.nansum(totals * (fractions - mean) ** 2) / (mean * (1 - mean))
            dispersions.setdefault(statistic.name, []).append(chi_square / (count - 1))
    dispersion = max(map(fmean, dispersions.values()), default=1.0)
    standard_error = math.sqrt(2 / (count - 1))
    if dispersion > 1 + MAX_DISPERSION_Z_SCORE * standard_error:
        return None
    return min(max(dispersion * (1 + standard_error), 1.0), past.max_dispersion)
