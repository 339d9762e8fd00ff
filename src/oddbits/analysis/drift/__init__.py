"""Detection of a distribution shift in a batch, with its size and the features that cause it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.analysis.drift.checks import BatchComparison, compare_batches
from oddbits.analysis.drift.failure import FailedCheck
from oddbits.analysis.drift.regions import describe_region
from oddbits.analysis.drift.result import Compression, Drift, FeatureDrift
from oddbits.analysis.summary import ScoreSummary
from oddbits.calibration.baseline import Change
from oddbits.calibration.two_sample import TwoSampleTest
from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.core.kind import DriftFeature
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.pipeline.baseline import STATISTIC_WEIGHTS, count_region_samples
from oddbits.pipeline.batches import BatchCollector
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.stream import Executor, run_locally, score_stream

__all__ = ["DEFAULT_LEVEL", "Drift", "FailedCheck", "FeatureDrift", "detect_drift"]

DEFAULT_LEVEL = 0.05
SEGMENT_LEVEL_FRACTION = 0.02
"""The fraction of the significance level that the tests of single segments add to it."""
MIN_Z_SCORE = 2.58
"""The number of standard errors by which two mean code lengths must differ."""


def detect_drift(
    fitted: FittedDetector,
    data: Any,
    options: ReadOptions,
    level: float = DEFAULT_LEVEL,
    preview_count: int = 0,
    executor: Executor = run_locally,
) -> Drift:
    """Test data against the past batches, or else the calibration samples, in bounded memory.

    Args:
        fitted: The detector.
        data: One or more batches.
        options: How to read it.
        level: The significance level of the test.
        preview_count: The maximum number of previews in each chunk.
        executor: Where the chunks are scored.
    """
    level = validate_probability("level", level)
    if options.batch:
        raise OddbitsError("batch is set at fit; drift divides new data in the same way")
    totals = _Totals(fitted)
    alpha = totals.summary.alpha
    if fitted.batch_history is None:
        counts = np.zeros_like(fitted.drift_baseline.counts)
        for result, chunk_counts in score_stream(
            fitted,
            data,
            options,
            alpha,
            preview_count=preview_count,
            summarize=count_region_samples,
            executor=executor,
        ):
            totals.add_result(result)
            counts += chunk_counts
        totals.validate()
        return _add_segment_changes(_test_samples(totals, counts, level))

    collector = BatchCollector(fitted, fitted.batch_history.column)
    for result in collector.score_data(data, options, alpha, preview_count, executor):
        totals.add_result(result)
        if collector.is_truncated:
            raise OddbitsError(
                f"drift tests at most {collector.max_count:,} batches at once, but the data has "
                f"more values of {collector.column or 'file'}"
            )
    totals.validate()
    labels, batches = collector.build_history()
    comparison = compare_batches(fitted, labels, batches, level)
    drift = _combine_tests(totals, batches.region_counts.sum(0), comparison, level)
    return _add_segment_changes(drift)


def _add_segment_changes(drift: Drift) -> Drift:
    """List the segments that changed. If the samples are independent, that alone is a shift."""
    summary, fitted = drift.summary, drift.summary.fitted
    if summary.segments is None:
        return drift
    changes = summary.segments.find_changes(summary.alpha, SEGMENT_LEVEL_FRACTION * drift.level)
    drift = replace(drift, segments=changes)
    if not changes or fitted.batch_history or fitted.is_time_ordered:
        return drift
    p_value = min(drift.p_value, changes[0].p_value / SEGMENT_LEVEL_FRACTION)
    return replace(drift, p_value=p_value, size=max(drift.size, *(x.size for x in changes)))


class _Totals:
    """The summary of the scores, and the moments of the code lengths."""

    def __init__(self, fitted: FittedDetector) -> None:
        self.summary = ScoreSummary(fitted, fitted.resolve_alpha())
        self.uses_model = fitted.sources[fitted.model].has_code_length(fitted.kind.form)
        source = fitted.model if self.uses_model else fitted.kind.reference
        self.usual_moments = _sum_moments(
            fitted.compute_bits(fitted.calibration_statistics, source)
        )
        self.moments = np.zeros(3)

    def add_result(self, result: Result) -> None:
        self.summary.add_result(result)
        self.moments += _sum_moments(
            result.model_bits if self.uses_model else result.reference_bits
        )

    def validate(self) -> None:
        if not self.summary.scored_count:
            error = self.summary.unreadable.reason[0]
            raise OddbitsError(f"none of the {self.summary.items:,} samples could be read: {error}")


def _test_samples(
    totals: _Totals, counts: Array, level: float, correction: int = 1, dispersion: float = 1.0
) -> Drift:
    """Run the two-sample test, and multiply its p-values by `correction`."""
    fitted = totals.summary.fitted
    test = TwoSampleTest(fitted.drift_baseline, counts, totals.summary.items, dispersion)
    test = test.discount_phases(len(STATISTIC_WEIGHTS))
    p_values = (correction * test.compute_p_values()).clip(max=1)
    p_value = float(p_values.min())
    shifts = dict(_find_shifts(fitted, test, p_values, level))
    compression: Compression = "cannot tell"
    if (
        list(STATISTIC_WEIGHTS).index("model bits" if totals.uses_model else "reference bits")
        in shifts
    ):
        compression = _compare_means(totals.moments, totals.usual_moments)
    columns = [shift for index, shift in shifts.items() if index >= len(STATISTIC_WEIGHTS)]
    return Drift(
        p_value=p_value,
        level=level,
        size=max(float(test.excess_fractions.max()), 0),
        foreign_share_lower=test.compute_min_outlier_fraction() if p_value <= 0.05 else 0.0,
        compression=compression,
        bits=_get_mean(totals.moments),
        usual_bits=_get_mean(totals.usual_moments),
        statistics=[shift for index, shift in shifts.items() if index < len(STATISTIC_WEIGHTS)],
        columns=sorted(columns, key=lambda shift: -abs(shift.share - shift.usual_share)),
        summary=totals.summary,
    )


def _combine_tests(
    totals: _Totals, counts: Array, comparison: BatchComparison, level: float
) -> Drift:
    """Add the failed checks to the two-sample test, which counts only for independent rows."""
    drift = _test_samples(totals, counts, level, 2, comparison.dispersion or 1.0)
    checks = comparison.failed_checks
    if comparison.dispersion is None:
        drift = replace(drift, p_value=1.0, columns=[], statistics=[])
        score_checks = [check for check in checks if check.check == "score"]
        # Outliers are counted beyond the highest fraction in a past batch.
        excess = (check.value - check.usual_range[1] for check in score_checks)
        bound = max(excess, default=0.0) / comparison.batch_count
        drift = replace(
            drift,
            foreign_share_lower=min(drift.foreign_share_lower, bound),
            compression=drift.compression if score_checks else "cannot tell",
        )
    columns: dict[str, FeatureDrift] = {}
    statistics: dict[str, FeatureDrift] = {}
    for check in checks:
        is_column = check.check in ("nulls", "categories", "values")
        (columns if is_column else statistics).setdefault(check.name, _to_feature_drift(check))
    sizes = [drift.size] * drift.shifted + [check.size for check in checks]
    return replace(
        drift,
        p_value=min(drift.p_value, comparison.p_value),
        size=max(sizes, default=comparison.max_difference),
        columns=[*columns.values(), *(s for s in drift.columns if s.name not in columns)],
        statistics=[
            *statistics.values(),
            *(s for s in drift.statistics if s.name not in statistics),
        ],
        checks=checks,
        batch_count=comparison.batch_count,
    )


def _to_feature_drift(check: FailedCheck) -> FeatureDrift:
    if check.unit == "fraction":
        values = check.values or "repeats another row"
        return FeatureDrift(check.name, values, check.value, check.usual_value, check.p_value)
    values = str(check).removeprefix(check.name).lstrip(": ")
    return FeatureDrift(check.name, values, check.size, 0.0, check.p_value)


def _find_shifts(
    fitted: FittedDetector, test: TwoSampleTest, p_values: Array, level: float
) -> Iterator[tuple[int, FeatureDrift]]:
    """Yield each shifted statistic's index, and its largest significant excess."""
    baseline, excess = fitted.drift_baseline, test.excess_fractions
    region_p_values = test.compute_region_p_values()
    features = [*map(DriftFeature, STATISTIC_WEIGHTS), *fitted.kind.drift_features]
    for index in np.flatnonzero(p_values <= level).tolist():
        rows = np.flatnonzero(baseline.statistic_index == index)
        min_p_value = region_p_values[rows].min()
        rows = rows[region_p_values[rows] <= max(math.sqrt(min_p_value), min_p_value)]
        row = rows[excess[rows].argmax()]
        change, feature = Change(baseline.change[row]), features[index]
        fraction = float(test.counts[row] / test.sample_count)
        baseline_fraction = float(baseline.counts[row] / baseline.sample_count)
        if change == Change.LESS_FREQUENT:
            fraction, baseline_fraction = 1 - fraction, 1 - baseline_fraction
        values = describe_region(feature, baseline, row)
        p_value = float(p_values[index])
        yield index, FeatureDrift(feature.name, values, fraction, baseline_fraction, p_value)


def _sum_moments(bits: Array) -> Array:
    """Return the count, sum and sum of squares of the finite values."""
    bits = bits[np.isfinite(bits)]
    return np.array([len(bits), bits.sum(), bits @ bits])


def _get_mean(moments: Array) -> float:
    return float(moments[1] / moments[0]) if moments[0] else math.nan


def _compare_means(batch: Array, baseline: Array) -> Compression:
    """Apply a z-test, since a shift in code lengths can change their spread alone."""
    variance = sum(
        max(moments[2] - moments[1] * _get_mean(moments), 0) / max(moments[0], 1) ** 2
        for moments in (batch, baseline)
    )
    difference = _get_mean(batch) - _get_mean(baseline)
    if abs(difference) > MIN_Z_SCORE * math.sqrt(variance):
        return "worse" if difference > 0 else "better"
    return "cannot tell"
