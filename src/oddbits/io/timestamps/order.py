"""Inference of the order of day, month and year from a column of dates."""

from collections.abc import Sequence

import numpy as np

from oddbits.core.space import Array
from oddbits.io.timestamps import DATE_ORDERS, parse_timestamps

MIN_STEP_COUNT = 8
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = range(3)


def infer_date_order(texts: Sequence[str], expected: str | None = None) -> str | None:
    """Return the one of `DATE_ORDERS` that `texts` determine, or None.

    It is the order in which the dates are valid, or else the one that makes consecutive rows
    consecutive. If `expected`, the order of the training data, is valid, only validity counts.

    >>> infer_date_order(["01/02/2024", "01/13/2024"]), infer_date_order(["01/02/2024"])
    ('month-first', None)
    >>> infer_date_order([f"22-08-0{day} {hour}:00" for day in "456" for hour in range(24)])
    'year-first'
    """
    readings = parse_timestamps(texts).readings
    rows = np.flatnonzero(~np.isnan(readings).all(axis=0) & (np.ptp(readings, axis=0) != 0))
    if not len(rows):
        return None
    orders = _find_valid_orders(~np.isnan(readings[:, rows]))
    if expected and DATE_ORDERS.index(expected) in orders:
        is_open = expected != "year-first" and orders[:2] == [_DAY_FIRST, _MONTH_FIRST]
        return None if is_open else expected
    if len(orders) > 1:
        readings = readings[:, ~np.isnan(readings[orders]).any(axis=0)]
        orders = _find_consecutive_orders(np.diff(readings), orders, "-" in texts[rows[0]][:5])
    return DATE_ORDERS[orders[0]] if len(orders) == 1 else None


def _find_valid_orders(is_valid: Array) -> list[int]:
    """Return the orders that fit the dates, apart from a few mistyped ones."""
    counts = is_valid.sum(axis=1)
    is_possible = counts >= 0.9 * counts.max()
    decisive_counts = counts[:2] - is_valid[:2].all(axis=0).sum()
    is_possible[:2] &= 9 * decisive_counts >= decisive_counts[::-1]
    if decisive_counts.min() > decisive_counts.sum() / 10 and is_possible[:2].any():
        is_possible[:2] = True
    return np.flatnonzero(is_possible).tolist()


def _find_consecutive_orders(steps: Array, orders: list[int], has_hyphens: bool) -> list[int]:
    """Return those of `orders` in which the 3×N `steps` between rows are short and regular."""
    irregularities = {order: _measure_irregularity(steps[order]) for order in orders}
    if _YEAR_FIRST in orders:  # A day that is read as a year is a step of a whole year.
        lengths = np.abs(steps).sum(axis=1)
        year_last_length = lengths[orders[:-1]].min()
        is_shorter = 4 * lengths[_YEAR_FIRST] < year_last_length
        is_annual = any(np.ptp(steps[order]) <= 86_400 for order in orders[:-1])
        if is_shorter and not is_annual:
            return [_YEAR_FIRST]
        is_regular = 2 * irregularities[_YEAR_FIRST] < min(irregularities[o] for o in orders[:-1])
        if 4 * year_last_length < lengths[_YEAR_FIRST] or not (
            is_shorter or is_regular or has_hyphens
        ):
            orders = orders[:-1]
    best = min(irregularities[order] for order in orders)
    return [order for order in orders if irregularities[order] <= 2 * best]


def _measure_irregularity(steps: Array) -> float:
    """Return the RMS step over the median step, or infinity if the times are not sorted."""
    steps = steps[steps != 0]
    if len(steps) < MIN_STEP_COUNT or abs(np.sign(steps).mean()) < 0.8:
        return np.inf
    return float(np.sqrt(np.mean(steps**2)) / np.median(np.abs(steps)))
