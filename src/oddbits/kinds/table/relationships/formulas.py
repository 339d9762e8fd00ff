"""The search for numbers that are nearly exact functions of other numbers."""

from collections.abc import Iterator

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.table.relationships.intervals import MIN_ROW_COUNT
from oddbits.kinds.table.relationships.predictors import Curve, Polynomial
from oddbits.kinds.table.relationships.regression import MAX_EXACT_ERROR, Regression, fit_regression
from oddbits.kinds.table.relationships.relationship import Relationship
from oddbits.kinds.table.relationships.sampling import compute_column_ranks, subsample_rows

MAX_ROW_COUNT = 400
MAX_MAGNITUDE = 1e30
MIN_EXPLAINED_FRACTION = 0.6
"""A target is searched if a linear fit explains this much variance of its values or its ranks."""
MAX_EXACT_COUNT, MAX_INEXACT_COUNT = 16, 8
"""The search stops after this many targets with and without an exact formula."""
MAX_DEGREE = 3
MAX_EXPONENT_ERROR = 0.005
"""An exponent this close to a multiple of ½ is rounded to it."""
MAX_INEXACT_SOURCE_COUNT = 3
"""Many correlated columns approximate any other, which the model `mixture` covers."""
MIN_VALUES_PER_PARAMETER = 10
MAX_TIED_FRACTION = 0.05
MAX_CURVE_COUNT = 8
MAX_CURVE_ROUGHNESS = 0.04
"""The limit on the mean change of the target's rank between adjacent values of the source."""
MAX_KNOT_COUNT, ROWS_PER_KNOT = 64, 6


def propose_formulas(rows: Array, features: Array) -> Iterator[Relationship]:
    """Yield unfitted sums, products and power laws of the numeric `features` of `rows`."""
    values = _sample_values(rows, features)
    clipped, ranks = _clip_and_impute(values), np.nan_to_num(compute_column_ranks(values), nan=0.5)
    correlations = np.nan_to_num([np.corrcoef(clipped.T), np.corrcoef(ranks.T)])
    sources = np.flatnonzero(np.ptp(clipped, axis=0) > 0)
    is_searched, exact_count = np.zeros(len(features), bool), 0
    while len(sources) > 1 and exact_count < MAX_EXACT_COUNT:
        # The ridge keeps the inverse finite, and grows where chance correlations are large.
        ridge = (1e-4 + (len(sources) / len(values)) ** 2) * np.eye(len(sources))
        precisions = np.linalg.inv(correlations[:, sources[:, None], sources] + ridge)
        explained = 1 - 1 / precisions.diagonal(axis1=1, axis2=2).max(0)
        # A derived column usually follows its sources, so ties go to the last one.
        priorities = np.where(is_searched[sources], 0, explained.clip(max=0.95))[::-1]
        is_exhausted = is_searched.sum() - exact_count >= MAX_INEXACT_COUNT
        if is_exhausted or priorities.max() < MIN_EXPLAINED_FRACTION:
            return
        target = sources[::-1][priorities.argmax()]
        is_searched[target], others = True, sources[sources != target]
        selected = _select_rows(values[:, target])
        for is_log in (False, True):
            columns = values[selected][:, [*others, target]]
            predictors, error = _fit_predictors(columns, features[others], is_log)
            if predictors and _has_support(predictors, values[:, target]):
                yield Relationship(int(features[target]), predictors=[*predictors])
            if error < MAX_EXACT_ERROR:  # Otherwise each source would give the same formula.
                sources, exact_count = others, exact_count + 1
                break


def propose_curves(rows: Array, features: Array) -> Iterator[Relationship]:
    """Yield unfitted relationships in which a feature is a smooth function of one other."""
    ranks = compute_column_ranks(_sample_values(rows, features))
    is_continuous = (np.diff(np.sort(ranks, axis=0), axis=0) > 0).sum(0) >= MIN_ROW_COUNT
    features, ranks = features[is_continuous], ranks[:, is_continuous]
    roughness = np.ones((len(features), len(features)))
    for source, column in enumerate(ranks.T):
        steps = np.abs(np.diff(ranks[column.argsort()[: np.isfinite(column).sum()]], axis=0))
        counts = np.isfinite(steps).sum(0)
        roughness[source] = np.where(counts < MIN_ROW_COUNT, 1, np.nansum(steps, 0) / counts)
    np.fill_diagonal(roughness, 1)
    pairs = np.argwhere(roughness < MAX_CURVE_ROUGHNESS)
    pairs = pairs[np.argsort(roughness[*pairs.T], kind="stable")[:MAX_CURVE_COUNT]]
    for source, target in features[pairs].tolist():
        points = rows[:, [source, target]]
        points = points[np.isfinite(points).all(1)]
        # The bins are smallest at the ends, where the source is sparse.
        angles = np.linspace(0, np.pi, min(MAX_KNOT_COUNT, len(points) // ROWS_PER_KNOT))
        edges = np.unique((len(points) * (1 - np.cos(angles)) / 6).astype(np.intp))[1:-1] * 3
        bins = np.split(points[points[:, 0].argsort()], edges)
        medians = np.array([np.sort(part, axis=0)[len(part) // 2] for part in bins])
        knots, indices = np.unique(medians[:, 0], return_index=True)
        yield Relationship(target, predictors=[Curve([source], knots, medians[indices, 1])])


def _has_support(polynomials: list[Polynomial], targets: Array) -> bool:
    """Return whether the targets have enough distinct values to confirm the fitted coefficients."""
    coefficients = np.concatenate([polynomial.coefficients for polynomial in polynomials])
    parameter_count = np.count_nonzero(np.abs(coefficients - np.rint(coefficients)) > 1e-6)
    return len(np.unique(targets)) >= MIN_VALUES_PER_PARAMETER * int(parameter_count)


def _sample_values(rows: Array, features: Array) -> Array:
    """Return a subsample in input order, with NaN for cells that regression cannot use."""
    values = subsample_rows(rows, MAX_ROW_COUNT)[:, features]
    return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)


def _select_rows(targets: Array) -> Array:
    """Return the rows with a target, without most ties, which a constant would fit exactly."""
    order = np.argsort(targets, kind="stable")[: np.isfinite(targets).sum()]
    tie_ranks = np.arange(len(order)) - targets[order].searchsorted(targets[order])
    return np.sort(order[tie_ranks < MAX_TIED_FRACTION * len(order)])


def _clip_and_impute(values: Array) -> Array:
    """Limit the leverage of stray cells, and replace NaN by the median."""
    indices = (np.array([[0.02], [0.5], [0.98]]) * np.isfinite(values).sum(0)).astype(np.intp)
    low, median, high = np.nan_to_num(np.take_along_axis(np.sort(values, axis=0), indices, 0))
    return np.where(np.isnan(values), median, values.clip(2 * low - high, 2 * high - low))


def _fit_predictors(values: Array, sources: Array, is_log: bool) -> tuple[list[Polynomial], float]:
    """Fit the last column of `values` by one formula, and the rows that it misses by a second.

    Returns:
        The formulas, and the `Regression.error` of the first.
    """
    if is_log:
        values = np.log(np.where(values > 0, values, np.nan))
        values = values[np.isfinite(values[:, -1])]
    predictors: list[Polynomial] = []
    error, max_error = np.inf, np.inf
    while len(predictors) < 2 and len(values) >= MIN_ROW_COUNT:
        clipped = _clip_and_impute(values)
        regression = fit_regression(clipped[:, :-1], clipped[:, -1], 1 if is_log else MAX_DEGREE)
        if regression is None or regression.error > max_error:
            break
        polynomial = _build_polynomial(regression, clipped, sources, is_log)
        is_complex = len(polynomial.sources) > MAX_INEXACT_SOURCE_COUNT
        if not polynomial.sources or (is_complex and regression.error > MAX_EXACT_ERROR):
            break
        predictors.append(polynomial)
        error, max_error = min(error, regression.error), MAX_EXACT_ERROR * 10
        is_used = np.append(np.isin(sources, polynomial.sources), True)
        is_unchanged = (values == clipped)[:, is_used].all(1)
        values = values[is_unchanged & ~regression.is_inlier]
    return predictors, error


def _build_polynomial(
    regression: Regression, values: Array, sources: Array, is_log: bool
) -> Polynomial:
    """Convert a regression on `values`. One on logarithms gives one term with real exponents."""
    exponents = np.array(
        [np.bincount(np.array(term, np.intp), minlength=len(sources)) for term in regression.terms]
    )
    coefficients, is_constant = regression.coefficients, ~exponents.any(1)
    if is_log:
        exponents = coefficients[None] @ exponents
        rounded = np.rint(2 * exponents) / 2
        exponents = np.where(np.abs(exponents - rounded) < MAX_EXPONENT_ERROR, rounded, exponents)
        intercepts = (values[:, -1] - values[:, :-1] @ exponents[0])[regression.is_inlier]
        coefficients = np.exp([intercepts.mean()])
    else:
        order = np.lexsort([*-exponents.T[::-1], coefficients < 0, is_constant])
        exponents, coefficients = exponents[order], coefficients[order]
    is_used = exponents.any(0)
    return Polynomial(sources[is_used].tolist(), exponents[:, is_used] * 1.0, coefficients)
