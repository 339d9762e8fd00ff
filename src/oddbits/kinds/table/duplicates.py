"""Detection of rows that were duplicated by accident, as opposed to rows that naturally recur."""

import numpy as np

from oddbits.core.space import Array, Batch, Space
from oddbits.numerics.hashing import hash_rows

MAX_EXPECTED_COUNT = 0.05
"""A duplicate is accidental if its expected count under independent columns is below this."""
MIN_OVERSAMPLED_COUNT = 5


def find_duplicate_origins(batch: Batch, space: Space) -> Array:
    """Return for each row the index of the row that it accidentally duplicates, or its own.

    >>> rows = np.random.default_rng(0).normal(size=(50, 3))
    >>> find_duplicate_origins(rows[[*range(50), 7]], Space("table", (3,), np.zeros(3)))[-2:]
    array([49,  7])
    """
    cells = np.where(np.isnan(batch), -np.inf, batch + 0.0)
    hashes = hash_rows(cells.view(np.uint64))
    _, first_indices, inverse, counts = np.unique(hashes, True, True, True)
    indices = np.arange(len(batch))
    if len(first_indices) == len(batch):
        return indices
    log_expected_counts, has_measurement = np.full(len(first_indices), np.log(len(batch))), False
    for column, levels in zip(cells[first_indices].T, space.levels, strict=True):
        values, value_indices = np.unique(column, return_inverse=True)
        log_expected_counts += np.log(np.bincount(value_indices, counts) / len(batch))[
            value_indices
        ]
        has_measurement |= not levels and len(values) > 20
    # Columns that depend on each other make rows recur more often than independence predicts.
    # So a very frequent row is natural, as is a small set of possible rows.
    has_large_support = has_measurement or np.mean(counts == 1) > 0.9 or counts.max() <= 3
    # Oversampling repeats many rows, whereas a default value repeats only a few.
    repeated_counts = counts[counts > 1]
    is_oversampled = has_measurement and len(repeated_counts) >= MIN_OVERSAMPLED_COUNT
    is_infrequent = counts <= max(10, 3 * np.median(repeated_counts if is_oversampled else counts))
    is_accidental = (
        has_large_support & is_infrequent & (log_expected_counts < np.log(MAX_EXPECTED_COUNT))
    )
    return np.where(is_accidental[inverse], first_indices[inverse], indices)
