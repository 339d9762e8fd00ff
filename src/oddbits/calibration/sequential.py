"""A sequential test for a rise in the scores of a stream, with a lower bound on its run length.

Each score is binned by its rank among the calibration scores of its stratum, with ties broken at
random. If the stream is exchangeable with them, the next sample falls in bin j with probability

    πⱼ = (ranks in bin j + earlier samples in bin j) / (n + 1 + t),

so eₜ = wⱼ / Σᵢ πᵢwᵢ has conditional expectation 1 for any weights w, although the calibration set
is fixed. The Shiryaev–Roberts statistic Rₜ = (Rₜ₋₁ + 1)·eₜ makes Rₜ − t a martingale, so the mean
time until Rₜ ≥ A is at least A. So does a weighted mean of such statistics.

If samples are independent only at a distance of b, the exponent 1/b on eₜ bets once on each block
of b samples, and Hölder's inequality restores the bound. The block length is estimated, so under
dependence the bound is approximate.

That exponent would delay the alarm for an outage, so a few consecutive scores far beyond every
calibration score are a detection by themselves.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from oddbits.calibration.conformal import Calibration, compute_tie_tolerance
from oddbits.calibration.limits import (
    compute_extreme_count,
    compute_extreme_limit,
    count_runs,
    find_low_limit,
)
from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled

BIN_EDGES = np.array([0, 0.002, 0.01, 0.03, 0.07, 0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95, 1])
"""The p-values that bound the bins, before they are rounded to whole ranks."""
BIN_COUNT = len(BIN_EDGES) - 1
SHIFTS = (0.5, 1.0, 2.0)
"""The alternatives that shift the normal scores, in standard deviations."""
OUTLIER_FRACTION = 0.05
"""The last alternative moves this fraction of the samples to the highest bin."""
PRIORS = np.array([0.2, 0.5, 0.15, 0.15])
"""The weight of each alternative."""
HISTORY_LENGTH = 4_096
MAX_ESTIMATION_INTERVAL = 256
MIN_SERIES_LENGTH = 32
BLOCK_LENGTH_MARGIN = 1.5
"""The factor on the estimated dependence, since estimates from short series are too low."""
MAX_LAG_ONE_BLOCK_LENGTH = 60.0
SATURATED_NORMAL_SCORE = 2.0


class Detection(NamedTuple):
    index: int  # type: ignore[assignment]
    """The index of the sample at which the statistic reached the threshold."""
    start: int
    """The estimated index of the first changed sample."""


@dataclass
class SequentialState:
    """All that the test retains of a stream. It does not depend on how the stream is chunked."""

    sample_count: int
    statistics: Array
    """The Shiryaev–Roberts statistic of each alternative."""
    cusums: Array
    """The CUSUM statistic of each alternative, in nats."""
    starts: Array
    """The index at which each CUSUM statistic last left 0."""
    bin_counts: Array
    """The number of samples in each bin of each stratum, flattened, less the detected changes."""
    history: Array
    """The flat bin indices of the latest `HISTORY_LENGTH` of those samples."""
    variogram: Array
    """The count and the sum of half the squared steps of the normal scores, and the last score."""
    history_block_length: float
    next_estimation_index: int
    extreme_count: int
    """The number of consecutive extreme scores that end the stream."""


class SequentialTest:
    """Detects a rise in scores, with at least `run_length` inliers per false alarm on average.

    Args:
        calibration: The calibration scores.
        run_length: The threshold A.
        seed: The seed that breaks ties.
        min_block_length: The block length that the calibration samples themselves need.
        tolerated_shift: The rise of the normal scores that does not count as a change.

    Examples:
        >>> rng, sizes = np.random.default_rng(0), np.ones(1000)
        >>> calibration = Calibration.from_scores(rng.normal(size=1000), sizes, "held-out")
        >>> test = SequentialTest(calibration, run_length=10_000)
        >>> scores = rng.normal(size=1000) + 3 * (np.arange(1000) >= 100)
        >>> 100 <= test.update_state(test.create_state(), scores, sizes)[0].index <= 105
        True
    """

    def __init__(
        self,
        calibration: Calibration,
        run_length: int,
        seed: int = 0,
        min_block_length: float = 1,
        tolerated_shift: float = 0,
    ) -> None:
        self.calibration, self.run_length = calibration, run_length
        self.seed, self.min_block_length = seed, min_block_length
        rng = np.random.default_rng([seed, 1])
        # A key is the index of the first equal score plus a uniform number, so keys have no ties.
        self._keys = [
            np.sort(
                stratum.searchsorted(stratum - compute_tie_tolerance(stratum))
                + rng.random(len(stratum))
            )
            for stratum in calibration.strata
        ]
        rank_counts = np.array([len(stratum) + 1 for stratum in calibration.strata])[:, None]
        self._edges = np.ceil(BIN_EDGES * rank_counts - 1e-9)
        self._rank_counts = np.diff(self._edges)
        bets = (_build_bets(edges, tolerated_shift) for edges in self._edges / rank_counts)
        weights, normal_scores = zip(*bets, strict=True)
        self._weights, self._normal_scores = np.array(weights), np.ravel(normal_scores)
        self._low_limits = np.array(list(map(find_low_limit, calibration.strata)))
        limits = [compute_extreme_limit(stratum, run_length) for stratum in calibration.strata]
        self._extreme_limits = np.array(limits)
        self._min_extreme_count = compute_extreme_count(calibration.min_stratum_size, run_length)

    def create_state(self) -> SequentialState:
        """Return the state before the first sample."""
        return SequentialState(
            sample_count=0,
            statistics=np.zeros(len(PRIORS)),
            cusums=np.zeros(len(PRIORS)),
            starts=np.zeros(len(PRIORS), np.int64),
            bin_counts=np.zeros(self._rank_counts.size, np.int64),
            history=np.zeros(0, np.int64),
            variogram=np.array([0.0, 0.0, np.nan]),
            history_block_length=1.0,
            next_estimation_index=MIN_SERIES_LENGTH,
            extreme_count=0,
        )

    def update_state(self, state: SequentialState, scores: Array, sizes: Array) -> list[Detection]:
        """Advance `state` in place by N samples. The statistic restarts after each detection.

        Args:
            state: The state of the stream.
            scores: N scores. NaN ranks above every calibration score.
            sizes: The N dimension counts, which select the strata.
        """
        bins, detections = self.find_bins(scores, sizes, state.sample_count), []
        strata = self.calibration.find_strata(sizes)
        extreme_counts = count_runs(~(scores <= self._extreme_limits[strata]), state.extreme_count)
        thresholds = np.where(scores <= self._low_limits[strata], np.inf, float(self.run_length))
        thresholds[(extreme_counts > 0) & (extreme_counts % self._min_extreme_count == 0)] = 0
        while len(bins):
            count, is_detected = _advance_statistics(
                bins[: state.next_estimation_index - state.sample_count],
                state.sample_count,
                self._weights,
                self._rank_counts,
                self._normal_scores,
                float(max(self.min_block_length, state.history_block_length)),
                thresholds,
                state.statistics,
                state.cusums,
                state.starts,
                state.bin_counts,
                state.variogram,
            )
            state.sample_count += count
            state.history = np.concatenate([state.history, bins[:count]])[-HISTORY_LENGTH:]
            state.extreme_count = int(extreme_counts[count - 1])
            bins, thresholds, extreme_counts = (
                bins[count:],
                thresholds[count:],
                extreme_counts[count:],
            )
            if is_detected:
                detections.append(self._restart_statistics(state))
            if state.sample_count == state.next_estimation_index:
                state.history_block_length = estimate_block_length(
                    self._normal_scores[state.history]
                )
                state.next_estimation_index += min(state.sample_count // 4, MAX_ESTIMATION_INTERVAL)
        return detections

    def find_bins(self, scores: Array, sizes: Array, first_index: int) -> Array:
        """Return each sample's flat bin index. Bin 0 of a stratum has the highest scores."""
        bit_generator = np.random.PCG64(self.seed).advance(first_index)
        uniforms = np.random.Generator(bit_generator).random(len(scores))
        strata, bins = self.calibration.find_strata(sizes), np.empty(len(scores), np.int64)
        for index, stratum in enumerate(self.calibration.strata):
            rows = strata == index
            values = scores[rows]
            lower = stratum.searchsorted(values)
            upper = stratum.searchsorted(values + 2 * compute_tie_tolerance(values), "right")
            ranks = self._keys[index].searchsorted(lower + uniforms[rows]).clip(lower, upper)
            stratum_bins = self._edges[index].searchsorted(len(stratum) - ranks, "right") - 1
            bins[rows] = index * BIN_COUNT + stratum_bins
        return bins

    def get_statistic(self, state: SequentialState) -> float:
        """Return the statistic that is compared with `run_length`."""
        return float(PRIORS @ state.statistics)

    def get_block_length(self, state: SequentialState) -> float:
        """Return the number of consecutive samples that currently count as one observation."""
        lag_one_length = _compute_lag_one_block_length(state.variogram)
        return float(max(self.min_block_length, state.history_block_length, lag_one_length))

    def _restart_statistics(self, state: SequentialState) -> Detection:
        """Remove the changed samples from the counts, so that a lasting change stays detectable."""
        index = state.sample_count - 1
        start = min(int(state.starts[np.argmax(PRIORS * state.statistics)]), index)
        if self.get_statistic(state) < self.run_length:  # Extreme scores caused the detection.
            start = state.sample_count - self._min_extreme_count
        state.history, changed = np.split(state.history, [start - state.sample_count])
        changed_counts = np.bincount(changed, minlength=len(state.bin_counts))
        state.bin_counts = (state.bin_counts - changed_counts).clip(min=0)
        state.statistics[:], state.cusums[:], state.starts[:] = 0, 0, state.sample_count
        return Detection(index, start)


def estimate_block_length(values: Array) -> float:
    """Return the number of consecutive `values` that hold about one independent observation.

    It is the integrated autocorrelation time 1 + 2Σρₖ with a margin. The sum ends at the first
    insignificant lag. A linear trend is a change to detect, so it is removed first.

    >>> noise = np.random.default_rng(0).normal(size=2000)
    >>> [round(estimate_block_length(x)) for x in (noise, np.repeat(noise, 5))]
    [1, 7]
    """
    if (count := len(values)) < MIN_SERIES_LENGTH or values.min() == values.max():
        return 1.0
    times = np.arange(count) - (count - 1) / 2
    residuals = values - values.mean() - times * (times @ values) / (times @ times)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * count)) ** 2)
    correlations = covariances[1 : count // 4] / max(covariances[0], 1e-300)
    is_significant = np.logical_and.accumulate(correlations > 2 / math.sqrt(count))
    return 1 + BLOCK_LENGTH_MARGIN * 2 * float(correlations[is_significant].sum())


def _build_bets(edges: Array, tolerated_shift: float) -> tuple[Array, Array]:
    """Return each alternative's likelihood ratio in each bin, and each bin's mean normal score."""
    normal, widths = NormalDist(), np.diff(edges).clip(min=1e-300)
    # The bounds descend, because the first bin has the smallest p-values.
    bounds = [math.inf, *(-normal.inv_cdf(p) if p < 1 else -math.inf for p in edges[1:])]
    null_masses, *masses = (
        -np.diff([normal.cdf(z - shift) for z in bounds]) for shift in (tolerated_shift, *SHIFTS)
    )
    ratios = [mass / widths for mass in masses]
    ratios.append(1 - OUTLIER_FRACTION + OUTLIER_FRACTION * (np.arange(BIN_COUNT) == 0) / widths)
    weights = np.array([ratio / (ratio @ null_masses) for ratio in ratios])
    return weights, np.diff([normal.pdf(z) for z in bounds]) / widths


@compiled
def _compute_lag_one_block_length(variogram: Array) -> float:
    """Return the block length of an AR(1) process with steps of this size.

    It is available after a few samples, and a shift in level does not affect it.
    """
    semivariance = (variogram[1] + 1) / (variogram[0] + 1)
    upper_bound = semivariance * (1 + 2 / math.sqrt(variogram[0] + 1))
    length = 1 + BLOCK_LENGTH_MARGIN * 2 * (1 / upper_bound - 1)
    return min(length, MAX_LAG_ONE_BLOCK_LENGTH)


@compiled
def _advance_statistics(
    bins: Array,
    first_index: int,
    weights: Array,
    rank_counts: Array,
    normal_scores: Array,
    min_block_length: float,
    thresholds: Array,
    statistics: Array,
    cusums: Array,
    starts: Array,
    bin_counts: Array,
    variogram: Array,
) -> tuple[int, bool]:
    """Return the number of samples consumed, and whether the last one reached its threshold."""
    for offset, flat_bin in enumerate(bins):
        stratum, score, previous = flat_bin // BIN_COUNT, normal_scores[flat_bin], variogram[2]
        # Consecutive outliers share the highest bins, which is no evidence of dependence.
        saturation = min(SATURATED_NORMAL_SCORE, normal_scores[stratum * BIN_COUNT])
        if not math.isnan(previous) and min(score, previous) < saturation:
            decay = 1 - 1 / HISTORY_LENGTH
            variogram[0] = decay * variogram[0] + 1
            variogram[1] = decay * variogram[1] + (score - previous) ** 2 / 2
        variogram[2] = score
        exponent = 1 / max(min_block_length, _compute_lag_one_block_length(variogram))
        total = 0.0
        for alternative in range(len(PRIORS)):
            weighted_count = count = 0.0
            for index in range(BIN_COUNT):
                size = rank_counts[stratum, index] + bin_counts[stratum * BIN_COUNT + index]
                weighted_count += size * weights[stratum, alternative, index]
                count += size
            # The lower limit keeps a run of low scores from making the usual ones look high.
            mean_weight = max(weighted_count / count, 1.0)
            ratio = weights[stratum, alternative, flat_bin % BIN_COUNT] / mean_weight
            log_ratio = exponent * math.log(ratio)
            statistics[alternative] = (statistics[alternative] + 1) * math.exp(log_ratio)
            total += PRIORS[alternative] * statistics[alternative]
            cusums[alternative] = max(cusums[alternative] + log_ratio, 0.0)
            if not cusums[alternative]:
                starts[alternative] = first_index + offset + 1
        bin_counts[flat_bin] += 1
        if total >= thresholds[offset]:
            return offset + 1, True
    return len(bins), False
