"""Calibration within segments, by mapping each segment's scores to one scale of surprisals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.calibration.conformal import Calibration, compute_tie_tolerance
from oddbits.calibration.screening import TIED_SCALE, find_outlying_scores
from oddbits.core.space import Array
from oddbits.core.stored import Stored

TAIL_PROBABILITIES = np.array(
    [0.98, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0003, 0.0001]
)
"""The levels of the stored quantiles. They are part of the model file format."""
SURPRISALS = -np.log(TAIL_PROBABILITIES)
MEDIAN_INDEX = 3
PRIOR_SAMPLE_COUNT = 20
"""The weight of the common scale in a segment's scale, in samples."""
PRIOR_TAIL_COUNT = 10
"""The weight of the common shape in a segment's quantile, in samples above that quantile."""
MIN_TAIL_COUNT = 5
"""Above the quantile that this many samples exceed, the common shape is extrapolated."""
MIN_RELATIVE_SLOPE = 0.1
FOLD_COUNT = 5
MIN_SCREENED_COUNT = 200
"""A segment with this many samples is screened alone. The smaller ones are screened together."""


@dataclass(eq=False)
class SegmentQuantiles(Stored, tag="segment-quantiles"):
    """Maps a score to its surprisal in its segment: −log Pr(an inlier of it scores as high).

    Each segment has its own location and scale, and all share a common shape of the tail. A
    quantile moves from that shape to the segment's own order statistic as more samples exceed it,
    and is never below that order statistic. So a large segment has the guarantee of a conformal
    p-value, and a small one has a threshold although it has too few samples for one.

    >>> codes = np.arange(20_000) % 2
    >>> scores = np.random.default_rng(0).exponential(size=20_000) * (1 + 9 * codes)
    >>> SegmentQuantiles.fit(scores, codes, 2)(np.array([3.0, 30.0]), np.array([0, 1])).round()
    array([3., 3.])
    """

    quantiles: Array
    """(S + 1)×K scores at `TAIL_PROBABILITIES`. The last row is for a segment with code −1."""
    slopes: Array
    """For each row, the increase of the score per nat outside the quantiles."""

    @classmethod
    def fit(cls, scores: Array, codes: Array, segment_count: int) -> Self:
        """Fit on inliers' scores. A segment without any has the quantiles of all scores."""
        present, codes = np.unique(codes, return_inverse=True)
        table = np.repeat(_estimate_quantiles(scores, np.zeros_like(codes)), segment_count + 1, 0)
        table[present] = _estimate_quantiles(scores, codes)
        quantiles = table[:, :-1]
        return cls(quantiles + compute_tie_tolerance(quantiles), table[:, -1].copy())

    def __call__(self, scores: Array, codes: Array) -> Array:
        """Return the surprisal of each score in nats. Tied scores get their lowest surprisal."""
        counts = (self.quantiles[codes] < scores[:, None]).sum(1)
        lower, upper = (counts - 1).clip(0), counts.clip(max=len(SURPRISALS) - 1)
        starts = self.quantiles[codes, lower]
        slopes = np.divide(
            self.quantiles[codes, upper] - starts,
            SURPRISALS[upper] - SURPRISALS[lower],
            out=self.slopes[codes],
            where=upper > lower,
        )
        return SURPRISALS[lower] + (scores - starts) / slopes


@dataclass(eq=False)
class SegmentCalibration(Calibration, tag="segment-calibration"):
    """The calibration of surprisals from `SegmentQuantiles`.

    The p-value is the larger of the tail probability in the segment and the conformal p-value
    among all segments. The second corrects the extrapolation in small segments. The first stops a
    segment from using the false alarms that another one leaves unused because its scores tie.
    """

    segment_sizes: Array
    """The distinct numbers of calibration samples that the segments have."""

    def get_segment_sizes(self) -> list[int]:
        return list(self.segment_sizes.tolist())

    def compute_p_values(self, scores: Array, sizes: Array) -> Array:
        rank_count = self.min_stratum_size + 1
        ranks = np.ceil(np.exp(-scores.clip(0)) * rank_count)
        return np.maximum(super().compute_p_values(scores, sizes), ranks / rank_count)

    def compute_thresholds(self, alpha: float) -> Array:
        p_values = np.arange(1, self.min_stratum_size + 1) / (self.min_stratum_size + 1)
        surprisal = -np.log(p_values[p_values <= self.clip_alpha(alpha)][-1])
        return np.maximum(super().compute_thresholds(alpha), surprisal)


def cross_fit_quantiles(
    scores: Array, codes: Array, segment_count: int, is_outlying: Array
) -> tuple[SegmentQuantiles, Array]:
    """Fit the quantiles. Also return each score's surprisal under a fit that excluded it.

    Outlying scores are lowered to the highest other score of their segment, or left out if they
    are too many to be strays.
    """
    limits = np.full(segment_count, -np.inf)
    np.maximum.at(limits, codes[~is_outlying], scores[~is_outlying])
    capped = np.where(is_outlying, np.minimum(scores, limits[codes]), scores)
    counts, outlying_counts = np.bincount(codes), np.bincount(codes, is_outlying)
    is_kept = ~is_outlying | (outlying_counts <= np.log2(counts.clip(1)))[codes]
    folds = np.random.default_rng(0).permutation(len(scores)) % FOLD_COUNT

    def fit_quantiles(mask: Array) -> SegmentQuantiles:
        if not (mask & is_kept).any():
            return SegmentQuantiles.fit(scores, codes, segment_count)
        return SegmentQuantiles.fit(capped[mask & is_kept], codes[mask & is_kept], segment_count)

    surprisals = np.empty(len(scores))
    for fold in (folds == index for index in range(FOLD_COUNT)):
        surprisals[fold] = fit_quantiles(~fold)(scores[fold], codes[fold])
    return fit_quantiles(is_kept), surprisals


def find_outlying_in_segments(scores: Array, codes: Array | None) -> Array:
    """Apply `find_outlying_scores` within each segment, so that none is taken for an event."""
    if codes is None:
        return find_outlying_scores(scores)
    _, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    is_outlying = np.zeros(len(scores), bool)
    segments = np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])
    for code in np.flatnonzero(counts >= MIN_SCREENED_COUNT):
        is_outlying[segments[code]] = find_outlying_scores(scores[segments[code]])
    if (is_small := counts[codes] < MIN_SCREENED_COUNT).any():
        medians, highs = _select_order_statistics(scores, codes, np.array([0.5, 0.2])).T
        common_scale = float(np.median((highs - medians)[codes])) or TIED_SCALE
        scales = np.maximum((highs - medians) / common_scale, 1)
        standardized = (scores - medians[codes]) / scales[codes]
        is_outlying[is_small] = find_outlying_scores(standardized[is_small])
    return is_outlying


def rank_in_segments(values: Array, codes: Array) -> Array:
    """Return the rank of each value within its segment, as a fraction between 0 and 1.

    >>> rank_in_segments(np.array([5, 1, 70]), np.array([0, 0, 1]))
    array([0.75, 0.25, 0.5 ])
    """
    counts = np.bincount(codes)
    ranks = np.lexsort((values, codes)).argsort() - (counts.cumsum() - counts)[codes]
    return (ranks + 0.5) / counts[codes]


def _select_order_statistics(scores: Array, codes: Array, probabilities: Array) -> Array:
    """Return the S×K conformal thresholds. Where a segment has none, it is the highest score."""
    counts = np.bincount(codes)
    ranks = (probabilities * (counts[:, None] + 1) + 1e-9).astype(np.int64).clip(1)
    return scores[np.lexsort((scores, codes))][counts.cumsum()[:, None] - ranks]


def _estimate_quantiles(scores: Array, codes: Array) -> Array:
    """Return S×(K + 1) values: the quantiles and the slope of each segment. None is empty."""
    counts = np.bincount(codes)
    own = _select_order_statistics(scores, codes, TAIL_PROBABILITIES)
    medians = own[:, MEDIAN_INDEX]
    deviations = scores - medians[codes]
    common_scale = max(float(np.abs(deviations).mean()), 1e-6 * (1 + np.abs(medians).max()))
    scales = np.bincount(codes, np.abs(deviations)) + PRIOR_SAMPLE_COUNT * common_scale
    scales /= counts + PRIOR_SAMPLE_COUNT
    shape, slope = _estimate_shape(deviations / scales[codes])
    # The margins keep the errors of a small segment's estimates on the side of fewer false alarms.
    errors = scales / np.sqrt(counts)
    locations = np.clip(np.median(scores), medians + errors / 2, medians + 2 * errors)
    scales += errors / 2
    quantiles = np.empty_like(own)
    quantiles[:, : MEDIAN_INDEX + 1] = own[:, : MEDIAN_INDEX + 1]
    for index in range(MEDIAN_INDEX + 1, len(SURPRISALS)):
        tail_counts = TAIL_PROBABILITIES[index] * (counts + 1) + 1e-9
        locations = locations + scales * (shape[index] - shape[index - 1])
        errors = np.where(tail_counts >= 1, own[:, index] - locations, 0)
        locations = locations + errors * tail_counts / (tail_counts + PRIOR_TAIL_COUNT)
        quantiles[:, index] = np.where(errors > 0, own[:, index], locations)
    return np.column_stack([np.maximum.accumulate(quantiles, 1), scales * slope])


def _estimate_shape(values: Array) -> tuple[Array, float]:
    """Return the quantiles of standardized scores, and the slope of their exponential tail."""
    is_observed = len(values) * TAIL_PROBABILITIES >= MIN_TAIL_COUNT
    last = max(int(is_observed.sum()) - 1, MEDIAN_INDEX)
    shape = np.quantile(values, 1 - TAIL_PROBABILITIES)
    start = max(last - 3, MEDIAN_INDEX)
    slope = np.maximum(values - shape[start], 0).mean() / TAIL_PROBABILITIES[start]
    slope = max(float(slope), MIN_RELATIVE_SLOPE)
    shape[last:] = shape[last] + slope * (SURPRISALS[last:] - SURPRISALS[last])
    return shape, slope
