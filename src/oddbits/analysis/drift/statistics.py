"""The statistics of a batch that are compared with those of past batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oddbits.analysis.drift.regions import describe_region
from oddbits.calibration.baseline import Change
from oddbits.calibration.history import BatchHistory
from oddbits.calibration.range_test import MIN_TRIMMED_COUNT
from oddbits.core.kind import DriftFeature
from oddbits.core.space import Array
from oddbits.pipeline.baseline import STATISTIC_WEIGHTS
from oddbits.pipeline.fitted import FittedDetector

MIN_TAIL_FRACTION = 0.001
MAX_INTRACLASS_CORRELATION = 0.2
"""Above this fraction of variance between batches, a numeric feature is tested by its mean."""
MAX_CATEGORY_TURNOVER = 0.05
MAX_SCORE_FRACTION = 0.25
MIN_SCALES = {"fraction": 0.03, "count": 0.1, "score": 0.1}
"""Lower bounds on the scale, in radians for fractions and in natural logarithms for counts."""

type CheckType = Literal["rows", "duplicates", "stale", "score", "nulls", "categories", "values"]


@dataclass(frozen=True)
class BatchStatistic:
    """One statistic of B batches."""

    check: CheckType
    name: str
    """The name of the column, or of the check if it concerns whole rows."""
    description: str
    values: Array
    sample_counts: Array
    """The number of samples that each value is computed from."""
    unit: Literal["fraction", "count", "mean"] = "fraction"
    is_two_sided: bool = True
    standard_deviation: float = 1.0
    """For a mean: that of one sample within a batch."""

    @property
    def min_scale(self) -> float:
        if self.unit == "mean":
            return MIN_SCALES["fraction"]
        return MIN_SCALES["score" if self.check == "score" else self.unit]

    def stabilize_variance(self) -> Array:
        """Transform the values so that their sampling variance is about 1 / `sample_counts`."""
        if self.unit == "fraction":
            return 2 * np.arcsin(np.sqrt(self.values.clip(0, 1)))
        return (
            np.log(self.values) if self.unit == "count" else self.values / self.standard_deviation
        )


class StatisticBuilder:
    """Derives the statistics of the past batches, followed by those of new batches."""

    def __init__(self, fitted: FittedDetector, past: BatchHistory, new: BatchHistory) -> None:
        self.baseline, self.features = fitted.drift_baseline, fitted.kind.drift_features
        self.past_count = len(past)
        self._has_stable_scores = True
        """False if a column moves between batches, as every new batch may then score high."""
        self.row_counts = np.concatenate([past.row_counts, new.row_counts])
        self.region_counts = np.vstack([past.region_counts, new.region_counts], dtype=np.float64)
        self.isolated_null_counts = np.vstack([past.isolated_null_counts, new.isolated_null_counts])
        self.moments = np.vstack([past.moments, new.moments])
        self.duplicate_counts = np.vstack([past.duplicate_counts, new.duplicate_counts])

    def build_statistics(self) -> Iterator[BatchStatistic]:
        counts = self.row_counts
        yield BatchStatistic("rows", "row count", "", counts * 1.0, counts, "count")
        duplicate_counts, totals = self.duplicate_counts.T
        rates = _divide(duplicate_counts, totals)
        yield BatchStatistic("duplicates", "duplicate rate", "", rates, totals, is_two_sided=False)
        indices = np.arange(len(self.features) + 1) + len(STATISTIC_WEIGHTS)
        offsets = self.baseline.statistic_index.searchsorted(indices)
        for index, feature in enumerate(self.features):
            if not feature.is_cyclic:
                regions = np.arange(offsets[index], offsets[index + 1])
                yield from self._build_feature_statistics(index, feature, regions)
        if self._has_stable_scores:
            yield from self._build_score_statistics()

    def _build_score_statistics(self) -> Iterator[BatchStatistic]:
        """Past batches include training rows, whose scores are too low, so they are scaled up."""
        baseline, past = self.baseline, slice(self.past_count)
        expected_fractions = (baseline.counts + 1) / (baseline.sample_count + 1)
        is_tail = (expected_fractions >= 0.003) & (expected_fractions <= MAX_SCORE_FRACTION)
        for region in np.flatnonzero((baseline.statistic_index == 0) & is_tail).tolist():
            fractions = self.region_counts[:, region] / self.row_counts
            expected, mean = expected_fractions[region], fractions[past].mean()
            if mean < expected:
                scaled = fractions[past] * min(expected / max(mean, 1e-9), 3)
                fractions[past] = (scaled + expected - scaled.mean()).clip(max=1)
            text = describe_region(DriftFeature("score"), baseline, region)
            yield BatchStatistic(
                "score", "score", text, fractions, self.row_counts, is_two_sided=False
            )

    def _build_feature_statistics(
        self, index: int, feature: DriftFeature, regions: Array
    ) -> Iterator[BatchStatistic]:
        baseline, counts, name = self.baseline, self.region_counts, feature.name
        totals = counts[:, regions[-2:]].sum(1)  # The missing values, and all others.
        regions = regions[baseline.change[regions] != Change.LESS_FREQUENT]
        # The last two regions hold the values that are out of vocabulary, and the missing ones.
        regions, invalid_counts, null_counts = regions[:-2], *counts[:, regions[-2:]].T
        valid_counts = totals - invalid_counts - null_counts
        for text, null_count in (
            ("is missing", null_counts),
            ("alone is missing", self.isolated_null_counts[:, index]),
        ):
            yield BatchStatistic("nulls", name, text, _divide(null_count, totals), totals)
        totals = valid_counts + invalid_counts
        if feature.levels:
            is_recurring, new_counts = self._count_new_categories(feature, counts[:, regions])
            regions, invalid_counts = regions[is_recurring], invalid_counts + new_counts
        check: CheckType = "categories" if feature.levels else "values"
        is_category = feature.levels and not feature.is_calendar
        text = "is a new category" if is_category else "is invalid"
        fractions = _divide(invalid_counts, totals)
        yield BatchStatistic(check, name, text, fractions, totals, is_two_sided=False)
        if not feature.levels:
            if statistic := self._build_mean_statistic(index, name):
                self._has_stable_scores = False
                yield statistic
                fractions = 1 - _divide(statistic.sample_counts, valid_counts)
                yield BatchStatistic(
                    check, name, "is extreme", fractions, valid_counts, is_two_sided=False
                )
                return
            fractions = baseline.counts[regions] / baseline.sample_count
            is_beyond_range = baseline.counts[regions] == 0
            regions = regions[is_beyond_range | (fractions >= MIN_TAIL_FRACTION)]
            totals = valid_counts
        for region in regions:
            text = describe_region(feature, baseline, region)
            yield BatchStatistic(check, name, text, _divide(counts[:, region], totals), totals)

    def _count_new_categories(self, feature: DriftFeature, counts: Array) -> tuple[Array, Array]:
        """Return the mask of the recurring categories, and each batch's count of the others.

        The vocabulary was learned from the past batches, so none of their categories is new. To
        measure the usual turnover, a category is new in one half of them if the other lacks it.
        """
        middle, end = self.past_count // 2, self.past_count
        is_recurring = counts[:middle].any(0) & counts[middle:end].any(0)
        is_recurring[-1] &= not feature.has_shared_level
        new_counts = counts[:, ~is_recurring].sum(1)
        is_transient = ~is_recurring
        is_transient[-1] &= not feature.has_shared_level
        if counts[:end, is_transient].sum() > MAX_CATEGORY_TURNOVER * counts[:end].sum():
            self._has_stable_scores = False
        # A category that became established in the second half is not new in a new batch.
        new_counts[end:] = counts[end:, ~is_recurring & ~counts[middle:end].any(0)].sum(1)
        if feature.has_shared_level and counts[middle:end, -1].any():
            new_counts[end:] += counts[end:, -1]
        return is_recurring, new_counts

    def _build_mean_statistic(self, index: int, name: str) -> BatchStatistic | None:
        """Return the mean if the batches differ so much that fractions would saturate."""
        counts, sums, squares = self.moments[:, :, index].T
        means = _divide(sums, counts)
        used = np.flatnonzero(np.isfinite(means[: self.past_count]))
        if len(used) < 2:
            return None
        if len(used) >= MIN_TRIMMED_COUNT:
            used = np.delete(used, np.abs(means[used] - np.median(means[used])).argmax())
        within = np.median((_divide(squares, counts) - means**2)[used].clip(min=0))
        between = means[used].var() - within * np.mean(1 / counts[used])
        rounding_error = 1e-20 * squares[used].max()
        if between <= max(MAX_INTRACLASS_CORRELATION * (between + within), rounding_error):
            return None
        deviation = float(np.sqrt(max(within, 1e-4 * between)))
        return BatchStatistic("values", name, "mean", means, counts, "mean", True, deviation)


def _divide(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 0, denominators, np.nan)
