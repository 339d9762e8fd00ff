"""The search for keys that fix a category, or a narrow range of a number."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.table.relationships.relationship import Relationship
from oddbits.kinds.table.relationships.sampling import compute_column_ranks, draw_indices

MAX_ROW_COUNT = 4_000
MIN_PAIR_COUNT, MAX_PAIR_COUNT = 10, 300
MAX_COMPOSITE_FEATURE_COUNT = 8
"""The number of categorical features whose pairs are tried as keys."""
MAX_PROPOSAL_COUNT = 24
NEAR_RANK_DISTANCE = 0.05
MIN_AGREEMENT, MIN_NUMERIC_KEY_AGREEMENT, MIN_COMPOSITE_AGREEMENT = 0.3, 0.6, 0.9
MIN_COMPOSITE_GAIN = 0.1


def propose_lookups(rows: Array, levels: Array, block: Array) -> Iterator[Relationship]:
    """Yield unfitted lookups within the features of `block`, for which equal keys agree most.

    Agreement is Cohen's κ on pairs of rows: 0 as for random pairs, and 1 if all pairs agree.
    """
    rows = rows[draw_indices(len(rows), MAX_ROW_COUNT)][:, block]
    levels = levels[block]
    is_categorical, features = levels > 0, np.arange(len(levels))
    values = np.where(np.isfinite(rows), rows, np.nan)
    ranks = np.where(is_categorical, values, compute_column_ranks(values))

    def measure_agreement(first: Array, second: Array) -> Array:
        """Return 2×D fractions of the pairs that are equal, and that are near."""
        distances = np.abs(ranks[first] - ranks[second])
        counts = (distances == 0).sum(0), (distances <= NEAR_RANK_DISTANCE).sum(0)
        return np.stack(counts) / np.maximum((distances >= 0).sum(0), MIN_PAIR_COUNT)

    def measure_kappa(*key_features: int) -> Array:
        keys = Relationship(0, list(key_features)).compute_keys(values)
        order = np.argsort(keys, kind="stable")
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        pairs = pairs[:: len(pairs) // MAX_PAIR_COUNT + 1]
        first, second = order[pairs], order[pairs + 1]
        if not is_categorical[key_features[0]]:  # Duplicate rows make any number look like a key.
            is_distinct = (np.abs(ranks[first] - ranks[second]) > 0).any(1)
            first, second = first[is_distinct], second[is_distinct]
        kappa = (measure_agreement(first, second) - chance) / np.maximum(1 - chance, 0.02)
        kappa[:, key_features] = 0
        return kappa

    indices = np.arange(min(len(rows), 4 * MAX_PAIR_COUNT))
    chance = measure_agreement(indices, indices - 1)
    kappas = np.array([measure_kappa(feature) for feature in features.tolist()])
    agreements = kappas.max(1)
    thresholds = np.where(is_categorical, MIN_AGREEMENT, MIN_NUMERIC_KEY_AGREEMENT)[:, None]
    proposals = [
        (agreements[key, target] + is_categorical[key], [key], target)
        for key, target in np.argwhere(agreements >= thresholds).tolist()
    ]
    for keys in combinations(features[levels > 1][:MAX_COMPOSITE_FEATURE_COUNT].tolist(), 2):
        exact = measure_kappa(*keys)[0]
        threshold = np.maximum(kappas[keys, 0].max(0) + MIN_COMPOSITE_GAIN, MIN_COMPOSITE_AGREEMENT)
        proposals += [(exact[t], list(keys), t) for t in features[exact >= threshold].tolist()]
    for _, key_features, target in sorted(proposals, reverse=True)[:MAX_PROPOSAL_COUNT]:
        yield Relationship(
            int(block[target]),
            block[key_features].tolist(),
            is_categorical=bool(is_categorical[target]),
        )
