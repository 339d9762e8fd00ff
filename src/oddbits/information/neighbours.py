"""Nearest-neighbour estimators of density and divergence, for low-dimensional data."""

__lazy_modules__ = ["scipy.spatial", "scipy.special", "scipy.stats.qmc"]

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.special import digamma, ndtr, ndtri
from scipy.stats.qmc import Sobol

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.information.points import prepare_points
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.threads import get_thread_count

MAX_LOCAL_FIT_COUNT = 400
"""kpN's p. A fixed fraction of N would take quadratic time, and a lower value adds bias."""
BOX_DRAW_COUNT = 64


def estimate_knn_log_density(points: Array, query_rows: Array, k: int) -> Array:
    """ψ(k) − ψ(N) − log V_D − D log ε at the given rows (Kozachenko and Leonenko, 1987).

    ε is the distance to the k-th other point, and V_D the volume of the unit ball. The density is
    taken as flat within ε, which fails where the data is thin in some direction.
    """
    count, dimensions = points.shape
    log_ball = dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)
    log_mass = _compute_log_mass(k, count)
    return (
        log_mass
        - log_ball
        - dimensions * np.log(_query_distances(points, points[query_rows], [k + 1])[:, 0])
    )


def estimate_kpn_log_density(points: Array, query_rows: Array, k: int) -> Array:
    """ψ(k) − ψ(N) − log G + log g(x) at the given rows (Lombardi and Pant, 2016).

    g is a Gaussian fitted to the p points nearest x, and G its mass in the box that reaches the
    k-th other point. It follows thin, correlated data, and comes out too low on round data,
    where the fitted Gaussians are too narrow.
    """
    count, dimensions = points.shape
    log_mass = _compute_log_mass(k, count)
    fit_count = min(count, max(min(count // 4, MAX_LOCAL_FIT_COUNT), 10 * dimensions, 4 * k))
    # No point of a Gaussian sample lies this far out; clipping limits the effect of an outlier.
    max_squared_distance = 2 * math.log(count) + 3 * dimensions
    tree = KDTree(points)

    def compute_local_correction(centres: Array) -> Array:
        distances, nearest = tree.query(centres, fit_count, p=np.inf)
        radius = distances[:, k]
        neighbours = (points[nearest] - centres[:, None]) / radius[:, None, None]
        mean = neighbours.mean(1)
        neighbours -= mean[:, None]
        covariance = neighbours.transpose(0, 2, 1) @ neighbours / (fit_count - 1)
        ridge = 1e-14 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] * np.eye(dimensions)
        cholesky = np.linalg.cholesky(covariance + ridge)
        whitened = np.linalg.solve(cholesky, mean[..., None])[..., 0]
        log_scale = np.log(cholesky.diagonal(0, 1, 2) * radius[:, None] * math.sqrt(2 * math.pi))
        log_g = -(whitened**2).sum(1).clip(max=max_squared_distance) / 2 - log_scale.sum(1)
        return log_g - compute_log_box_mass(cholesky, -1 - mean, 1 - mean)

    return log_mass + map_blocks(compute_local_correction, points[query_rows], 256)


def compute_log_box_mass(cholesky: Array, low: Array, high: Array) -> Array:
    """log Pr(low < root·z < high) for standard normal z, and a stack of lower-triangular roots.

    Each coordinate's mass is exact given the earlier ones, which are drawn inside the box at
    evenly spread quantiles (Genz, 1992).
    """
    count, dimensions = low.shape
    quantiles = Sobol(dimensions, scramble=False).random(BOX_DRAW_COUNT) + 0.5 / BOX_DRAW_COUNT
    draws = np.zeros((count, dimensions, BOX_DRAW_COUNT))
    mass = np.ones((count, BOX_DRAW_COUNT))
    for axis in range(dimensions):
        shift = (cholesky[:, axis, None] @ draws)[:, 0]
        start, end = (
            ndtr((edge[:, axis, None] - shift) / cholesky[:, axis, axis, None])
            for edge in (low, high)
        )
        mass *= end - start
        draws[:, axis] = ndtri(start + quantiles[:, axis] * (end - start)).clip(-40, 40)
    return np.log(mass.mean(1))


def kl_divergence(x: ArrayLike, y: ArrayLike, *, k: int = 2) -> float:
    """Estimate the KL divergence of the distribution of `x` from that of `y`, in nats.

    The estimate is (D/N) Σ log(νᵢ/εᵢ) + log(M/(N−1)), clipped at zero, where εᵢ and νᵢ are the
    distances from xᵢ to its k-th neighbour in `x` and in `y` (Wang, Kulkarni and Verdú, 2009). It
    is too low where `x` lies in regions in which `y` is sparse.

    Args:
        x: N×D points.
        y: M×D points.
        k: The neighbour rank.

    >>> rng = np.random.default_rng(0)
    >>> round(kl_divergence(rng.normal(1, 1, 20_000), rng.normal(0, 1, 20_000)), 1)
    0.5
    """
    first, second = (points.values for points in prepare_points(x, y))
    _validate_rank(k, min(len(first), len(second)))
    centres = first[select_query_rows(first)]
    within = _query_distances(first, centres, [k + 1])[:, 0]
    nearest, kth, after = _query_distances(second, centres, [1, k, k + 1]).T
    shared = nearest == 0  # a point that both samples hold is not its own neighbour
    log_ratios = first.shape[1] * np.log(np.where(shared, after, kth) / within)
    return max(0.0, float(np.mean(log_ratios + np.log((len(second) - shared) / (len(first) - 1)))))


def select_query_rows(points: Array) -> Array:
    """Return the rows to average over: all, or a subsample where a k-d tree is inefficient.

    In those dimensions the estimators' bias far exceeds the error from subsampling.
    """
    count, dimensions = points.shape
    max_count = count if dimensions <= 8 else 5_000
    return np.sort(np.random.default_rng(0).permutation(count)[:max_count])


def _query_distances(points: Array, centres: Array, ranks: list[int]) -> Array:
    # Centres taken in a tree's order visit the same leaves in turn, which stay in the cache.
    order = KDTree(centres).indices
    distances = np.empty((len(centres), len(ranks)))
    distances[order] = KDTree(points).query(centres[order], ranks, workers=get_thread_count())[0]
    return distances


def _compute_log_mass(k: int, count: int) -> float:
    """Return the expected log-probability of the ball that reaches a point's k-th neighbour."""
    _validate_rank(k, count)
    return float(digamma(k) - digamma(count))


def _validate_rank(k: int, count: int) -> None:
    if not (isinstance(k, Integral) and 0 < k < count):
        raise OddbitsError(f"k must be an integer from 1 to {count - 1:,}, not {k!r}")
