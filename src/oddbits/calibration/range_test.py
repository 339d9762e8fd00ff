"""A test of whether a batch lies outside the range of past batches in any statistic."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array

MAD_TO_SIGMA = 1.4826
MIN_ROBUST_COUNT = 10
"""With fewer past batches, the robust estimates of the scale are often far too small."""
TAIL_RATE = 2.0
"""The decay rate of the assumed tail beyond the range, in units of 1 / scale."""
GROSS_Z_SCORE = 5.0
"""From this distance beyond the range, a few anomalous past batches do not mask a new one."""
LONE_Z_SCORE = 10.0
"""A past maximum this far beyond all other past values is a fault, and not part of the range."""
MIN_TRIMMED_COUNT = 14
"""With fewer past batches, a lone maximum may be a weekly event."""
SAMPLING_Z_SCORE = 2.0
"""The number of standard errors by which the range widens for a batch that is unusually small."""
MAX_HORIZON_RATIO = 4
"""A trend is extrapolated by at most this multiple of the time that the past batches span."""


class Observations(NamedTuple):
    """J statistics of B batches, on scales on which their variance depends little on their mean."""

    values: Array
    """B×J, with NaN where a statistic is undefined."""
    variances: Array
    """B×J sampling variances."""
    times: Array
    """B times, in any unit."""


@dataclass(frozen=True)
class RangeTest:
    """Treats each batch as one sample, so that the rows of a batch may depend on each other.

    A new value exceeds all n past values with probability 1 / (n + 1). A Lomax tail, which is an
    exponential one with an estimated scale, gives the probability of its distance beyond them.
    The minimum over the statistics, with a weighted Bonferroni correction, is then ranked among
    the leave-one-out minima of the past batches. So for exchangeable batches, a significance
    level of at least 1 / (n + 1) holds even if the tail model is wrong. Gross deviations are
    exempt from the ranking while they are rare in the past, so that one outage in the training
    data does not hide every smaller fault.

    A one-sided test of each side of a statistic is a separate column: negate the lower side.

    >>> past = Observations(np.arange(20.0)[:, None] % 5, np.zeros((20, 1)), np.arange(20.0))
    >>> new = Observations(np.array([[3.0], [30.0]]), np.zeros((2, 1)), np.full(2, 20.0))
    >>> test = RangeTest(past, np.ones(1), np.ones(1))
    >>> test.calibrate(test.compute_tail_p_values(new))[:, 0] < 0.001
    array([False,  True])
    """

    past: Observations
    """Its values must be finite."""
    min_scales: Array
    """J lower bounds on the scale. They keep a constant statistic from failing on any change."""
    weights: Array
    """J fractions of the significance level."""

    def compute_tail_p_values(self, new: Observations) -> Array:
        """Return B×J p-values from the tail model, adjusted for the J statistics."""
        times = self.past.times
        horizons = (new.times - times.max()).clip(0, MAX_HORIZON_RATIO * np.ptp(times))
        drifts = np.outer(horizons, self._slopes.clip(min=0))
        if (lags := (times.min() - new.times).clip(0, MAX_HORIZON_RATIO * np.ptp(times))).any():
            drifts += np.outer(lags, (-self._slopes).clip(min=0))
        sorted_values = np.sort(self._usual_values, axis=0)
        z_scores = self._compute_z_scores(sorted_values, new.values - drifts, new.variances)
        return self._compute_tail(z_scores, len(times))

    def calibrate(self, tail_p_values: Array) -> Array:
        """Raise B×J tail p-values to their conformal p-values, if a past batch is as extreme."""
        ranks = self._leave_one_out_p_values.searchsorted(tail_p_values, "right")
        count = len(self.past.times)
        is_gross = tail_p_values <= self._compute_tail(np.array(GROSS_Z_SCORE), count)
        is_exempt = (ranks == 0) | (is_gross & (ranks <= max(1, count // 20)))
        return np.where(
            is_exempt, tail_p_values, np.maximum(tail_p_values, (ranks + 1) / (count + 1))
        )

    @cached_property
    def is_lone_maximum(self) -> Array:
        """The B×J mask of the past values that the range excludes."""
        rows, z_scores = self._test_maxima(self.past.values)
        is_lone = (z_scores >= LONE_Z_SCORE) & (len(self.past.times) >= MIN_TRIMMED_COUNT)
        return (np.arange(len(self.past.times))[:, None] == rows) & is_lone

    @cached_property
    def _usual_values(self) -> Array:
        return np.where(self.is_lone_maximum, np.median(self.past.values, 0), self.past.values)

    @cached_property
    def _slopes(self) -> Array:
        """The least-squares trend of each statistic, or 0 if it is within three standard errors."""
        times = self.past.times - self.past.times.mean()
        values = self.past.values
        if len(times) >= MIN_TRIMMED_COUNT:
            low, high = np.sort(values, axis=0)[[1, -2]]  # One fault must not hide the trend.
            values = values.clip(low - (high - low) / 4, high + (high - low) / 4)
        values = values - values.mean(0)
        slopes = times @ values / (times @ times)
        variances = ((values - np.outer(times, slopes)) ** 2).sum(0) / (len(times) - 2)
        return np.where(slopes**2 > 9 * variances / (times @ times), slopes, 0)

    @cached_property
    def _leave_one_out_p_values(self) -> Array:
        """Only the batch with a statistic's maximum can lie outside the range of the others."""
        minima = np.ones(len(self.past.times))
        for rows, z_scores in map(self._test_maxima, (self.past.values, self._usual_values)):
            np.minimum.at(minima, rows, self._compute_tail(z_scores, len(minima) - 1))
        return np.sort(minima)

    def _test_maxima(self, values: Array) -> tuple[Array, Array]:
        """Return the row of each column's maximum, and its distance beyond the other rows."""
        rows, sorted_values = values.argmax(0), np.sort(values, axis=0)
        variances = self.past.variances[rows, np.arange(len(rows))]
        return rows, self._compute_z_scores(sorted_values[:-1], sorted_values[-1], variances)

    def _compute_z_scores(self, sorted_values: Array, values: Array, variances: Array) -> Array:
        count = len(sorted_values)
        tail_count = max(2, count // 10)
        mean_excess = sorted_values[-tail_count:].mean(0) - sorted_values[-tail_count - 1]
        deviations = np.abs(sorted_values - np.median(sorted_values, axis=0))
        spread = np.maximum(MAD_TO_SIGMA * np.median(deviations, axis=0), mean_excess)
        if len(self.past.times) < MIN_ROBUST_COUNT:
            spread = np.maximum(spread, sorted_values.std(0, ddof=1))
        usual_variances = np.median(self.past.variances, axis=0)
        extra_variances = (variances - usual_variances).clip(min=0)
        scales = np.maximum(spread**2, usual_variances) + extra_variances + self.min_scales**2
        distances = values - sorted_values[-1] - SAMPLING_Z_SCORE * np.sqrt(extra_variances)
        return np.nan_to_num(distances / np.sqrt(scales)).clip(min=0)

    def _compute_tail(self, z_scores: Array, count: int) -> Array:
        shape = count - 2.0
        tails = (1 + TAIL_RATE * z_scores / shape) ** -shape
        return np.where(z_scores > 0, tails / (count + 1) / self.weights, 1).clip(max=1)
