"""Ranking metrics, for scores that are larger for outliers.

They use NumPy only, because scoring imports this module and scikit-learn is slow to import.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oddbits.core.errors import OddbitsError


def auroc(inliers: ArrayLike, outliers: ArrayLike) -> float:
    """Return Pr(outlier score > inlier score) over all pairs, with a tie counted as one half.

    >>> auroc([0, 1], [1, 2])
    0.875
    """
    return float(_compute_fraction_below(*_sort_scores(inliers, outliers)).mean())


def compute_auroc_interval(
    inliers: ArrayLike, outliers: ArrayLike, level: float = 0.95
) -> tuple[float, float]:
    """Return a confidence interval (low, high) for the AUROC of independent samples.

    The variance is that of DeLong, DeLong and Clarke-Pearson (1988), applied on the logit scale so
    that the interval stays within [0, 1]. It is zero under perfect separation. In that case, n
    disjoint pairs are all ordered with probability AUROCⁿ, which gives the other end.
    """
    quantile = get_critical_value(level)
    inliers, outliers = _sort_scores(inliers, outliers)
    pair_count = min(len(inliers), len(outliers))
    if pair_count < 2:
        raise OddbitsError("an AUROC interval needs at least 2 inlier and 2 outlier scores")
    placements = (
        _compute_fraction_below(inliers, outliers),
        _compute_fraction_below(outliers, inliers),
    )
    area = float(placements[0].mean())
    if area in (0.0, 1.0):
        end = ((1 - level) / 2) ** (1 / pair_count)
        return (end, 1.0) if area else (0.0, 1 - end)
    error = np.sqrt(sum(fractions.var(ddof=1) / len(fractions) for fractions in placements))
    factor = float(np.exp(quantile * error / (area * (1 - area))))
    odds = area / (1 - area)
    return odds / (odds + factor), odds * factor / (odds * factor + 1)


def compute_average_precision(inliers: ArrayLike, outliers: ArrayLike) -> float:
    """Return the mean over outliers of the precision at a threshold equal to that outlier's score.

    Tied samples are flagged together. Unlike the AUROC, it depends on the fraction of outliers.

    >>> compute_average_precision([1, 2], [0, 3])
    0.75
    """
    inliers, outliers = _sort_scores(inliers, outliers)
    true_positives = _count_at_least(outliers, outliers)
    return float(np.mean(true_positives / (true_positives + _count_at_least(inliers, outliers))))


def compute_fpr_at_recall(inliers: ArrayLike, outliers: ArrayLike, recall: float = 0.95) -> float:
    """Return the false-positive rate at the highest threshold that reaches `recall`.

    >>> compute_fpr_at_recall([0, 1, 2, 3], [2.5, 9], recall=1)
    0.25
    """
    if not 0 < recall <= 1:
        raise OddbitsError(f"recall must be above 0 and at most 1, not {recall}")
    inliers, outliers = _sort_scores(inliers, outliers)
    threshold = outliers[_count_at_least(outliers, outliers) / len(outliers) >= recall][-1]
    return float(np.mean(inliers >= threshold))


def get_critical_value(level: float) -> float:
    """Return the half-width of a two-sided normal interval, in standard errors."""
    return -NormalDist().inv_cdf(get_tail_probability(level))


def get_tail_probability(level: float) -> float:
    """Return the probability on each side of a two-sided interval."""
    if not 0 < level < 1:
        raise OddbitsError(f"the confidence level must lie between 0 and 1, not {level}")
    return (1 - level) / 2


def _sort_scores(inliers: ArrayLike, outliers: ArrayLike) -> tuple[NDArray, NDArray]:
    groups = np.asarray(inliers, dtype=np.float64), np.asarray(outliers, dtype=np.float64)
    for name, scores in zip(("inlier", "outlier"), groups, strict=True):
        if scores.ndim != 1 or not scores.size:
            raise OddbitsError(f"{name} scores must be 1-D and not empty, not {scores.shape}")
        if np.isnan(scores).any():
            raise OddbitsError(f"{name} scores contain NaN")
    return np.sort(groups[0]), np.sort(groups[1])


def _compute_fraction_below(ordered: NDArray, values: NDArray) -> NDArray:
    doubled_ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(
        ordered, values, "right"
    )
    return doubled_ranks / (2 * len(ordered))


def _count_at_least(ordered: NDArray, thresholds: NDArray) -> NDArray:
    return len(ordered) - np.searchsorted(ordered, thresholds)
