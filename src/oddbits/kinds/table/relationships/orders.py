"""The search for pairs of numbers of which one is never below the other."""

from collections.abc import Iterator

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.table.relationships.intervals import (
    MIN_ROW_COUNT,
    Candidate,
    measure_power,
    record_violations,
)
from oddbits.kinds.table.relationships.predictors import Polynomial
from oddbits.kinds.table.relationships.relationship import Relationship
from oddbits.kinds.table.relationships.sampling import draw_indices

MAX_ROW_COUNT = 500
MAX_PROPOSAL_COUNT = 16
MAX_VIOLATION_RATE = 0.005
MIN_PERMUTED_VIOLATION_RATE = 0.03
"""With less overlap between two columns, the range of each already implies their order."""


def find_orders(rows: Array, features: Array, resolution: Array) -> Iterator[Candidate]:
    """Yield the fitted orders between the numeric `features` of `rows`."""
    values = rows[draw_indices(len(rows), MAX_ROW_COUNT)][:, features]
    values[np.isinf(values)] = np.nan
    is_binary = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(0) < 2
    features, values = features[~is_binary], values[:, ~is_binary]
    counts, permuted_counts = (
        (values[:, :, None] < lower[:, None]).sum(0) for lower in (values, np.roll(values, 1, 0))
    )
    is_order = (counts <= 1 + 2 * MAX_VIOLATION_RATE * len(values)) & (counts < counts.T)
    pairs = np.argwhere(is_order & (permuted_counts >= MIN_PERMUTED_VIOLATION_RATE * len(values)))
    pairs = pairs[np.argsort(-permuted_counts[*pairs.T], kind="stable")[:MAX_PROPOSAL_COUNT]]
    for upper, lower in features[pairs].tolist():
        differences = rows[:, upper] - rows[:, lower]
        if len(complete_rows := rows[np.isfinite(differences)]) < MIN_ROW_COUNT:
            continue
        margin = float(resolution[[upper, lower]].min() / 2)
        order = Relationship(
            upper,
            predictors=[Polynomial([lower], np.ones((1, 1)), np.ones(1))],
            margin=margin,
            scale=margin + float(np.quantile(np.abs(differences[np.isfinite(differences)]), 0.05)),
        )
        order = record_violations(order, complete_rows, len(complete_rows))
        holds = len(order.training_distances) <= 1 + MAX_VIOLATION_RATE * len(complete_rows)
        if holds and (power := measure_power(order, complete_rows)):
            yield Candidate(power, order)
