"""A two-sample test of a batch against the calibration samples, from counts in regions."""

__lazy_modules__ = ["scipy.special"]

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln, ndtr

from oddbits.calibration.baseline import DECILES, Change, DriftBaseline
from oddbits.core.space import Array

RANK_SUM_WEIGHT = 0.4
"""The fraction of a statistic's significance level that is allocated to its rank-sum tests."""


@dataclass(frozen=True)
class TwoSampleTest:
    """Tests whether any region holds a larger fraction of a batch than of the calibration set.

    Each region has Fisher's exact test, which allows for sampling error in both sets, so it is
    valid at any batch size. Each direction of a statistic also has a rank-sum test over its
    deciles, for small shifts of the whole distribution. A weighted Bonferroni correction combines
    the tests. The samples of the batch must be independent, unless `dispersion` allows for it.

    >>> from oddbits.calibration.baseline import DriftStatistic
    >>> values = np.arange(99.0)
    >>> baseline = DriftBaseline.fit([DriftStatistic(values, values, 1)], np.ones(99))
    >>> counts = baseline.count_samples([np.concatenate([values, values + 500])])
    >>> round(TwoSampleTest(baseline, counts, 198).compute_min_outlier_fraction(), 2)
    0.45
    """

    baseline: DriftBaseline
    counts: Array
    """The number of batch samples in each region."""
    sample_count: int
    dispersion: float = 1.0
    """The factor by which dependence within batches raises the variance of both sets' counts."""

    @property
    def excess_fractions(self) -> Array:
        """The fraction of the batch in each region, minus that of the calibration set."""
        return self.counts / self.sample_count - self.baseline.counts / self.baseline.sample_count

    def discount_phases(self, statistic_count: int) -> Self:
        """Return a test that allows the batch to be from one weekday or part of the day.

        The first `statistic_count` statistics may depend on the phase. If a phase is r times as
        frequent in the batch, the expected fraction in any of their regions grows by at most r.
        """
        baseline, is_phase = self.baseline, self.baseline.change == Change.PHASE
        is_excess = is_phase & (self.compute_region_p_values() < 1)
        fractions = (baseline.counts + 1) / (baseline.sample_count + 1)
        ratios = np.ones(baseline.statistic_index[-1] + 1)
        excess_ratios = (self.counts / self.sample_count / fractions)[is_excess]
        np.maximum.at(ratios, baseline.statistic_index[is_excess], excess_ratios)
        ratio = np.where(baseline.statistic_index < statistic_count, ratios.prod(), 1)
        baseline = replace(
            baseline,
            counts=np.minimum(baseline.counts * ratio, baseline.sample_count),
            design_effect=baseline.design_effect * ratio,
        )
        return replace(self, baseline=baseline, counts=self.counts * ~is_phase)

    def compute_p_values(self) -> Array:
        """Return an adjusted p-value for each statistic. The minimum is that of the batch."""
        indices = self.baseline.statistic_index
        p_values = np.ones(indices[-1] + 1)
        np.minimum.at(p_values, indices, self.compute_region_p_values() / (1 - RANK_SUM_WEIGHT))
        weights = np.bincount(indices, self.baseline.weight) * RANK_SUM_WEIGHT / 2
        rank_sum_p_values = np.minimum(*map(self._test_rank_sum, (Change.HIGHER, Change.LOWER)))
        return np.minimum(p_values, rank_sum_p_values / weights)

    def compute_region_p_values(self) -> Array:
        """Return a p-value for each region, adjusted for all regions."""
        return self._test_regions(slice(None), 0) / self.baseline.weight

    def compute_min_outlier_fraction(self, confidence_level: float = 0.95) -> float:
        """Return a lower confidence bound on the fraction of outliers, from the first statistic.

        It is the smallest fraction of the batch whose removal lets the rest pass the test. The
        inliers alone pass with probability `confidence_level`, and in the worst case all of the
        outliers fall in one region.
        """
        rows = np.flatnonzero(self.baseline.statistic_index == 0)

        def is_accepted(removed_count: int) -> bool:
            return self._test_regions(rows, removed_count).min() * len(rows) > 1 - confidence_level

        return bisect_left(range(self.sample_count), True, key=is_accepted) / self.sample_count

    def _test_regions(self, rows: Array | slice, removed_count: int) -> Array:
        """Return unadjusted p-values, as if `removed_count` batch samples left each region."""
        design_effect = self.baseline.design_effect[rows] * self.dispersion
        return compute_fisher_p_value(
            self.baseline.counts[rows] / design_effect,
            self.baseline.sample_count / design_effect,
            (self.counts[rows] - removed_count).clip(min=0) / self.dispersion,
            (self.sample_count - removed_count) / self.dispersion,
        )

    def _test_rank_sum(self, change: Change) -> Array:
        """Wilcoxon's test on decile bins. Ties merge bins, which only lowers the true variance."""
        baseline, indices = self.baseline, self.baseline.statistic_index
        counts, total = baseline.counts, baseline.sample_count
        is_decile = (baseline.change == change) & (counts >= int(DECILES[0] * total))
        is_decile &= counts <= DECILES[-1] * total
        design_effect = np.ones(indices[-1] + 1)
        np.maximum.at(design_effect, indices[is_decile], baseline.design_effect[is_decile])
        bin_variance = np.arange(len(DECILES) + 1).var()
        variance = self.dispersion * bin_variance * (1 / self.sample_count + design_effect / total)
        # On average, j / (n + 1) of new samples exceed the j-th largest of n values.
        excess = self.counts / self.sample_count - (counts + 1) / (total + 1)
        return ndtr(-np.bincount(indices, excess * is_decile) / np.sqrt(variance))


def compute_fisher_p_value(
    baseline_count: Array, baseline_total: Array, batch_count: Array, batch_total: float
) -> Array:
    """Return a tight upper bound on Fisher's one-sided p-value for an excess in the batch.

    The hypergeometric distribution is log-concave, so a geometric series bounds its tail.

    >>> compute_fisher_p_value(np.array([0.0]), np.array([9.0]), np.array([1]), 1)
    array([0.1])
    """
    outside_count = baseline_total - baseline_count
    ratio = baseline_count * (batch_total - batch_count) / ((outside_count + 1) * (batch_count + 1))
    log_probability = (
        _compute_log_binomial(baseline_total, baseline_count)
        + _compute_log_binomial(np.asarray(batch_total), batch_count)
        - _compute_log_binomial(baseline_total + batch_total, baseline_count + batch_count)
    )
    converges = ratio < 1
    return np.where(converges, np.exp(log_probability) / (1 - ratio * converges), 1).clip(max=1)


def _compute_log_binomial(n: Array, k: Array) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
