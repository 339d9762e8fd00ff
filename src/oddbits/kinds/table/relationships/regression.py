"""Sparse polynomial regression that tolerates a majority of outlying rows."""

from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array

MAX_TERM_COUNT = 32
ROWS_PER_TERM = 6
MAX_EXPANDED_TERM_COUNT = 4
"""The products of this many selected terms with each column become candidate terms."""
MIN_GAIN = 0.03
"""Forward selection stops when no term removes this fraction of the squared error."""
MIN_LOSS = 0.3
"""A term is kept if its removal raises the squared error by this fraction."""
ROUNDING_ERROR = 1e-7
"""Relative to the standard deviation of the target."""
TRIAL_COUNT = 48
CORE_QUANTILE = 0.3
"""The smallest fraction of the rows that a fit must match."""
INLIER_FACTOR = 8.0
"""Times the `CORE_QUANTILE` of the absolute errors, this is 3σ of Gaussian errors."""
MAX_CORE_ERROR, MAX_EXACT_ERROR = 0.08, 2e-3
"""Relative to the standard deviation of the target. Above the first, the search stops early."""

type Term = tuple[int, ...]
"""The indices of the columns whose product it is. The empty term is the intercept."""


class Regression(NamedTuple):
    terms: list[Term]
    coefficients: Array
    is_inlier: Array
    error: float
    """The root mean square error of the inliers, relative to the targets' standard deviation."""


def fit_regression(columns: Array, targets: Array, max_degree: int) -> Regression | None:
    """Regress N `targets` on few products of N×D `columns`, or return None if the error is large.

    Terms are selected on the inliers, and the inliers by a least-quantile fit of those terms to
    random subsets of the rows (Rousseeuw, 1984), in turn.
    """
    rng, is_inlier = np.random.default_rng(0), np.ones(len(targets), bool)
    if not (deviation := targets.std()) > 0:
        return None
    for _ in range(4):
        terms = _select_terms(columns[is_inlier], targets[is_inlier], max_degree)
        design = _build_design(columns, terms)
        coefficients = _solve_least_squares(design[is_inlier], targets[is_inlier])
        trials = np.vstack([coefficients, _fit_random_subsets(design, targets, rng)])
        errors = np.abs(trials @ design.T - targets)
        # A subset matches as many rows as there are terms, so those do not count.
        rank = min(int(CORE_QUANTILE * len(targets)) + len(terms), len(targets) - 1)
        core_errors = np.partition(errors, rank)[:, rank]
        core_errors[0] /= 2  # The fit to all inliers is preferred, as it has less variance.
        best = core_errors.argmin()
        core_error = core_errors[best] * (1 if best else 2)
        if not any(terms) or core_error > MAX_CORE_ERROR * deviation:
            return None
        was_inlier = is_inlier
        is_inlier = errors[best] <= max(INLIER_FACTOR * core_error, ROUNDING_ERROR * deviation)
        is_exact = core_error < MAX_EXACT_ERROR * deviation
        if not best and np.mean(is_inlier != was_inlier) <= (0 if is_exact else 0.02):
            break
    coefficients = _solve_least_squares(design[is_inlier], targets[is_inlier])
    errors = np.abs(design @ coefficients - targets) / deviation
    error = float(np.sqrt(np.mean(errors[is_inlier] ** 2)))
    return Regression(terms, coefficients, is_inlier | (errors < MAX_EXACT_ERROR), error)


def _build_design(columns: Array, terms: list[Term]) -> Array:
    return np.column_stack([columns[:, list(term)].prod(1) for term in terms])


def _solve_least_squares(design: Array, targets: Array) -> Array:
    norms = np.abs(design).max(0) + 1e-300
    return np.linalg.lstsq(design / norms, targets)[0] / norms


def _fit_random_subsets(design: Array, targets: Array, rng: np.random.Generator) -> Array:
    """Solve minimal subsets, many of nearby rows, which a change over time does not separate."""
    row_count, term_count = design.shape
    strides = (row_count / term_count) ** rng.random((TRIAL_COUNT, 1))
    starts = rng.integers(row_count, size=(TRIAL_COUNT, 1))
    subsets = (starts + strides * np.arange(term_count)).astype(np.intp) % row_count
    norms = np.abs(design).max(0) + 1e-300
    return np.matvec(np.linalg.pinv(design[subsets] / norms), targets[subsets]) / norms


def _select_terms(columns: Array, targets: Array, max_degree: int) -> list[Term]:
    """Add terms by orthogonal least squares (Chen et al., 1989), then remove the needless ones."""
    candidates: list[Term] = [(index,) for index in range(columns.shape[1])]
    remainders, residuals = _normalize_rows(columns.T), targets - targets.mean()
    rounding = ROUNDING_ERROR**2 * float(residuals @ residuals) + 1e-300
    terms: list[Term] = [()]
    basis = np.zeros((0, len(targets)))
    while len(terms) <= min(MAX_TERM_COUNT, len(targets) / ROWS_PER_TERM):
        squared_norms = np.vecdot(remainders, remainders)
        gains = (remainders @ residuals) ** 2 / (squared_norms + 1e-14)
        # Of equivalent terms the first is selected, which is the simplest.
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-6)))
        if gains[best] <= MIN_GAIN * (residuals @ residuals) + rounding:
            break
        terms.append(term := candidates[best])
        direction = remainders[best] / np.sqrt(squared_norms[best])
        basis = np.vstack([basis, direction])
        residuals = residuals - (residuals @ direction) * direction
        remainders -= np.outer(remainders @ direction, direction)
        if len(term) < max_degree and len(basis) <= MAX_EXPANDED_TERM_COUNT:
            products = _normalize_rows(columns.T * columns[:, list(term)].prod(1))
            remainders = np.vstack([remainders, products - products @ basis.T @ basis])
            candidates += [(*term, index) for index in range(columns.shape[1])]
    return _prune_terms(terms, _build_design(columns, terms), targets, rounding)


def _prune_terms(terms: list[Term], design: Array, targets: Array, rounding: float) -> list[Term]:
    design = design / (np.abs(design).max(0) + 1e-300)
    while len(terms) > 1:
        inverse = np.linalg.pinv(design)
        coefficients = inverse @ targets
        losses = coefficients**2 / (np.vecdot(inverse, inverse) + 1e-300)
        if losses.min() > MIN_LOSS * np.sum((design @ coefficients - targets) ** 2) + rounding:
            break
        del terms[index := losses.argmin()]
        design = np.delete(design, index, 1)
    return terms


def _normalize_rows(vectors: Array) -> Array:
    centered = vectors - vectors.mean(1, keepdims=True)
    return centered / (np.sqrt(np.vecdot(centered, centered))[:, None] + 1e-300)
