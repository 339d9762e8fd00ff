"""Detection of near duplicates: small clusters that are far tighter than the data around them."""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oddbits.core.space import Array
from oddbits.numerics.neighbours import NeighbourIndex

MAX_BLOCK_SIZE = 4_096
MAX_PROBED_BLOCK_COUNT = 4
PROBE_COUNT = 768
NEIGHBOUR_COUNT = 64
"""The maximum size of a cluster of near duplicates."""
MAX_RELATIVE_RADIUS = 0.4
"""The maximum radius of a cluster, relative to the RMS distance between two points."""
DETECTION_SURPRISAL = 9.0
LINK_SURPRISAL = 5.0
"""Once duplicates are detected, a missed link costs more than a false one."""
COMMON_SIZE_SURPRISAL = 2.0
"""A mean surprisal above this at one rank shows clusters of that size, even if they overlap."""
MAX_OVERLAPPING_SIZE = 8
MIN_PERIPHERAL_COUNT = 30
MIN_GAP_RATIO = 1.1
MIN_PREVALENCE = 0.1
"""If a smaller fraction of the points has duplicates, they barely affect the false-alarm rate."""


def find_near_duplicates(points: Array, continuous: Array | None = None) -> Array:
    """Return E×2 index pairs of near duplicates among N×D points, or none if they are rare.

    Around a point of a smooth distribution with local dimension m, the sorted neighbour distances
    satisfy m·j·log(dⱼ₊₁/dⱼ) ~ Exponential(1) (Levina and Bickel, 2004). A much larger gap after
    the j-th neighbour shows that the first j are copies with noise. Exact duplicates count as one
    point. The time is O(N log N), because neighbours are searched within spatial blocks.

    `continuous` holds the points' continuous coordinates, if some of the others are discrete.

    >>> points = np.random.default_rng(0).normal(size=(100, 5))
    >>> len(find_near_duplicates(points)), len(find_near_duplicates(np.r_[points, points + 1e-3]))
    (0, 200)
    """
    rng, no_pairs = np.random.default_rng(0), np.zeros((0, 2), np.intp)
    if len(distinct := find_distinct_points(points)) < 16:
        return no_pairs
    max_radius = MAX_RELATIVE_RADIUS * np.sqrt(2 * points[distinct].var(0).sum())
    blocks = _split_blocks(points, rng.permutation(distinct), rng)
    probed = blocks[:: -(-len(blocks) // MAX_PROBED_BLOCK_COUNT)]
    probe_count = PROBE_COUNT // len(probed)
    gaps = _GapMeter(points, points if continuous is None else continuous, max_radius)
    _, surprisals, outer_distances = (
        np.concatenate(parts)
        for parts in zip(*(gaps.measure(rows, probe_count) for rows in probed), strict=True)
    )
    surprisals = surprisals.clip(max=DETECTION_SURPRISAL)
    is_common_size = surprisals.mean(0) > COMMON_SIZE_SURPRISAL
    # Clusters that overlap in the dense center are still apart where the threshold is decided.
    peripheral = surprisals[np.argsort(-outer_distances)[: len(surprisals) // 6]]
    if len(peripheral) >= MIN_PERIPHERAL_COUNT:
        is_common_size |= _find_peaks(peripheral, 0.6) & _find_peaks(surprisals, 0)
    if (
        np.mean(surprisals.max(1) == DETECTION_SURPRISAL) < MIN_PREVALENCE
        and not is_common_size.any()
    ):
        return no_pairs
    return np.concatenate([gaps.link(rows, is_common_size) for rows in blocks])


def find_distinct_points(points: Array) -> Array:
    """Return one index for each distinct row of N×D `points`, compared by a random projection.

    >>> np.sort(find_distinct_points(np.array([[1, 2], [2, 1], [1, 2]])))
    array([0, 1])
    """
    direction = np.random.default_rng(0).normal(size=points.shape[1])
    return np.unique(np.vecdot(points, direction), return_index=True)[1]


def merge_groups(groups: Array, pairs: Array) -> Array:
    """Return group labels in which the two samples of each of the E×2 `pairs` share a group.

    >>> merge_groups(np.array([0, 0, 5, 7]), np.array([[1, 2]]))
    array([0, 0, 0, 1], dtype=int32)
    """
    labels, indices = np.unique(groups, return_inverse=True)
    graph = coo_array((np.ones(len(pairs)), tuple(indices[pairs].T)), (len(labels), len(labels)))
    return connected_components(graph, directed=False)[1][indices]


def _find_peaks(surprisals: Array, min_excess: float) -> Array:
    """Return the mask of the small ranks whose mean surprisal stands out from its neighbors'.

    Heavy tails raise the first ranks together, so a peak must also exceed the ranks beside it.
    """
    means = np.append(surprisals.mean(0), 0)
    baselines = np.maximum(np.append(1.25 * means[1], means[:-2]), means[1:]).clip(min=0.9)
    is_peak = means[:-1] > baselines + max(min_excess, 3 / np.sqrt(len(surprisals)))
    return is_peak & (np.arange(len(is_peak)) < MAX_OVERLAPPING_SIZE)


def _split_blocks(points: Array, rows: Array, rng: np.random.Generator) -> list[Array]:
    """Halve `rows` by random hyperplanes, which rarely separate near duplicates."""
    if len(rows) <= MAX_BLOCK_SIZE:
        return [rows]
    heights = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
    is_lower = heights.argsort().argsort() < len(rows) // 2
    halves = rows[is_lower], rows[~is_lower]
    return [block for half in halves for block in _split_blocks(points, half, rng)]


@dataclass(frozen=True)
class _GapMeter:
    points: Array
    continuous: Array
    max_radius: float

    def measure(self, rows: Array, query_count: int) -> tuple[Array, Array, Array]:
        """Return the first rows' neighbors, each gap's surprisal, and the last distance."""
        queries, count = rows[:query_count], min(NEIGHBOUR_COUNT, len(rows) // 2)
        index = NeighbourIndex(self.points[rows])
        indices, distances = index.search(self.points[queries], count + 1)
        neighbours, distances = rows[indices[:, 1:]], distances[:, 1:].clip(min=1e-30)
        gaps = np.arange(1, count) * np.diff(np.log(distances))
        # The median of an exponential variable is log 2 times its mean, and ignores the gap itself.
        surprisals = gaps * np.log(2) / np.median(gaps, 1, keepdims=True).clip(min=1e-3)
        is_valid = distances[:, :-1] < np.minimum(self.max_radius, distances[:, 1:] / MIN_GAP_RATIO)
        # Rows that share rare categories also cluster, but are not closer in continuous values.
        offsets = self.continuous[neighbours] - self.continuous[queries, None]
        radii = np.sqrt(np.vecdot(offsets, offsets))
        outer_radii = np.minimum.accumulate(radii[:, :0:-1], 1)[:, ::-1]
        is_valid &= np.maximum.accumulate(radii[:, :-1], 1) < outer_radii
        return neighbours, surprisals * is_valid, distances[:, -1]

    def link(self, rows: Array, is_common_size: Array) -> Array:
        """Pair the rows that precede each other's largest gap, which is small at a common size."""
        neighbours, surprisals, outer_distances = self.measure(rows, len(rows))
        ranks = np.arange(surprisals.shape[1])
        ratios = surprisals / np.where(is_common_size, 0.5, LINK_SURPRISAL)
        is_linked = (ranks <= ratios.argmax(1, keepdims=True)) & (ratios.max(1, keepdims=True) > 1)
        if is_common_size.any():
            # Without a clear gap, one neighbor from another cluster may precede the row's own.
            is_unclear = surprisals.max(1) < DETECTION_SURPRISAL
            is_peripheral = outer_distances >= np.median(outer_distances)
            is_linked |= np.outer(
                is_unclear & is_peripheral, ranks <= ranks[is_common_size][-1] + 1
            )
        queries, columns = np.nonzero(is_linked)
        pairs = np.column_stack([rows[queries], neighbours[queries, columns]])
        return pairs[np.isin(pairs @ [len(self.points), 1], pairs @ [1, len(self.points)])]
