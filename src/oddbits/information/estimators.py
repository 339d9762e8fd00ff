"""Entropy as the mean of −log q̂(xᵢ), for a density estimate q̂."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from oddbits.core.errors import OddbitsError, get_choice
from oddbits.core.space import Array
from oddbits.information.intervals import Estimate, estimate_mean
from oddbits.information.neighbours import (
    estimate_knn_log_density,
    estimate_kpn_log_density,
    select_query_rows,
)
from oddbits.information.points import BOUND_SUGGESTION, prepare_points
from oddbits.numerics.ranking import get_critical_value

Estimator = Literal["knn", "kpn", "miller-madow"]
LogDensity = Callable[[Array, Array, int], Array]
NEIGHBOUR_DENSITIES: dict[str, LogDensity] = {
    "knn": estimate_knn_log_density,
    "kpn": estimate_kpn_log_density,
}


@dataclass(frozen=True)
class Density:
    """Values of log q̂ at some rows of a sample."""

    log_q: Array
    rows: Array
    bias: float
    """An estimate of the bias of the mean of `log_q`."""
    shared_variance: float = 0.0
    """The variance that each point adds to that mean as a neighbour of other points."""

    def estimate_mean(self, values: Array, level: float) -> Estimate:
        """Return the mean of values that depend on `log_q`, with an interval widened for both."""
        plain = estimate_mean(values, level=level)
        if math.isinf(plain.value):
            return plain
        shared = get_critical_value(level) * math.sqrt(self.shared_variance / len(values))
        margin = plain.high - plain.value
        return plain.widen(math.hypot(margin, shared) - margin + self.bias)


def entropy(x: ArrayLike, method: Estimator = "knn", *, k: int = 4) -> float:
    """Estimate the entropy of the distribution of a sample, in nats.

    - `knn` (Kozachenko and Leonenko): ψ(N) − ψ(k) + log V_D + (D/N) Σ log εᵢ, where εᵢ is the
      distance to the k-th neighbour.
    - `kpn` (Lombardi and Pant): the same with a local Gaussian instead of a uniform density. It is
      more accurate on strongly correlated data.
    - `miller-madow`, for discrete data: the plug-in entropy + (K − 1)/2N, for K distinct rows.

    The first two estimate differential entropy. Rounded values are dequantised, and exact
    duplicates of otherwise continuous rows count once.

    Args:
        x: N×D points, in any units. The neighbour estimators need D ≤ 20 and N ≥ 10·2^(D/2).
        method: The estimator.
        k: The neighbour rank.

    >>> round(entropy(np.random.default_rng(0).uniform(0, np.e, (5_000, 2))), 1)
    2.0
    >>> round(entropy(["heads", "tails"] * 500, "miller-madow"), 3)
    0.694
    """
    return -float(estimate_density(x, method, k, with_bias=False).log_q.mean())


def entropy_interval(
    x: ArrayLike, method: Estimator = "knn", *, k: int = 4, level: float = 0.95
) -> Estimate:
    """Return `entropy` with an interval at confidence `level`, widened by an estimate of its bias.

    Beyond about five dimensions, the interval of `kpn` omits the bias that sharp edges cause.
    """
    density = estimate_density(x, method, k)
    return density.estimate_mean(-density.log_q, level)


def estimate_density(x: ArrayLike, method: Estimator, k: int, with_bias: bool = True) -> Density:
    log_density = get_choice(method, {**NEIGHBOUR_DENSITIES, "miller-madow": None}, "estimator")
    if log_density is None:
        return _estimate_discrete_density(x)
    (points,) = prepare_points(x)
    query_rows = select_query_rows(points.values)
    log_q = log_density(points.values, query_rows, k)
    bias = _estimate_bias(log_density, points.values, query_rows, k, log_q) if with_bias else 0.0
    return Density(log_q - points.log_volume, points.rows[query_rows], bias, 1 / k)


def _estimate_bias(
    log_density: LogDensity, points: Array, query_rows: Array, k: int, log_q: Array
) -> float:
    """Extrapolate from quarters of the sample, since the bias decays about as N^(−1/D)."""
    quarter = np.random.default_rng(1).permutation(len(points)) % 4
    growth = log_q.copy()
    for number in range(4):
        rows, is_selected = np.flatnonzero(quarter == number), quarter[query_rows] == number
        indices = np.searchsorted(rows, query_rows[is_selected])
        growth[is_selected] -= log_density(points[rows], indices, min(k, len(rows) - 1))
    max_growth = abs(growth.mean()) + 2 * growth.std() / math.sqrt(len(query_rows))
    return float(max_growth) / (4 ** (1 / points.shape[1]) - 1)


def _estimate_discrete_density(x: ArrayLike) -> Density:
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise OddbitsError("the rows of a sample must all have the same length") from error
    if values.ndim == 0 or not values.size:
        raise OddbitsError(f"a sample has one row for each point, not the shape {values.shape}")
    values = values.astype(str) if values.dtype == object else values
    symbols = np.unique(values, return_inverse=True)[1].reshape(len(values), -1)
    _, identity, counts = np.unique(symbols, axis=0, return_inverse=True, return_counts=True)
    if 2 * np.count_nonzero(counts == 1) > len(values):
        raise OddbitsError(
            f"most rows occur only once, so counts cannot estimate entropy; {BOUND_SUGGESTION}"
        )
    correction = (len(counts) - 1) / (2 * len(values))
    log_q = np.log(counts[identity.ravel()] / len(values)) - correction
    return Density(log_q, np.arange(len(values)), correction)
