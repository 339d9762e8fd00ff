"""A compiled nearest-neighbor search that skips most points. It imports Numba.

The points are rotated to their principal axes and sorted by a k-d tree. Queries are sorted by the
same tree, so that a tile of `LANE_COUNT` queries has similar neighbors. Two lower bounds on the
distance prune the search without changing its result:

- A leaf is skipped if its bounding box is too far from every query of the tile.
- A group of points is abandoned once the coordinates so far put it too far from every query.
"""

import math

import numpy as np
from numba.extending import register_jitable

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked
from oddbits.numerics.lanes import (
    LANE_COUNT,
    Lanes,
    broadcast,
    is_any,
    load,
    maximum,
    minimum,
    store,
    where,
)

GROUP_SIZE = 6
"""The number of points whose products with a tile of queries fit in the registers of AVX2."""
STAGE_WIDTH = 10
"""The number of coordinates between two bound checks, and of a bounding box."""
MAX_SPLIT_AXIS_COUNT = 32
MAX_SAMPLE_COUNT = 4_096
"""The number of points from which the principal axes are estimated."""
ROUNDING_FACTOR = 1 + 2e-6
"""Loosens the bounds by their rounding error, which is large for a distant query."""


class KdTree:
    """Finds the nearest of M×D centered points, computing in `dtype`."""

    def __init__(self, points: Array, dtype: type) -> None:
        # Copies of a point are searched once, so that they do not count as near ties.
        rows = np.ascontiguousarray(points).view(f"V{points[0].nbytes}")[:, 0]
        _, first_copies, labels = np.unique(rows, return_index=True, return_inverse=True)
        points = points[first_copies].astype(dtype)
        count, width = points.shape
        self.rotation = np.zeros((width, -(-width // STAGE_WIDTH) * STAGE_WIDTH), points.dtype)
        sample = points[:: count // MAX_SAMPLE_COUNT + 1].astype(np.float64)
        self.rotation[:, :width] = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
        points = points @ self.rotation
        order, self.split_axes, self.split_values = _sort_points(points)
        positions = np.argsort(order)[labels]
        self.copies = np.argsort(positions, kind="stable")
        self.copy_offsets = np.append(0, np.bincount(positions).cumsum())
        group_count = len(self.split_axes)
        points = points[order.take(np.arange(group_count * GROUP_SIZE), mode="clip")]

        stages = points.reshape(len(points), -1, STAGE_WIDTH)
        stages = np.dstack([np.vecdot(stages, stages), -2 * stages])
        stages[count:, 0, 0] = np.inf
        self.groups = stages.reshape(group_count, GROUP_SIZE, -1).transpose(0, 2, 1).copy()

        # About √M leaves, each a subtree, which are visited in order of distance from a home leaf.
        self.leaf_group_count = 2 ** max(0, round(math.log2(group_count / 10) / 2))
        starts = np.arange(0, len(points), self.leaf_group_count * GROUP_SIZE)
        self.boxes = np.dstack(
            [
                extreme.reduceat(points[:, :STAGE_WIDTH], starts)
                for extreme in (np.minimum, np.maximum)
            ]
        )
        centers = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
        self.leaf_orders = np.argsort(np.vecdot(centers, centers) - 2 * centers @ centers.T)

    def find_nearest(self, queries: Array, count: int) -> tuple[Array, Array]:
        """Find the `count` ≤ M points nearest to N×D centered `queries`, ideally thousands.

        Returns:
            N×`count` indices. And N×2 estimates: the squared distance to the last of those points,
            and its smallest difference from that to an adjacent point that is not a copy.
        """
        queries = queries.astype(self.rotation.dtype) @ self.rotation
        home_groups = _find_home_groups(queries, self.split_axes, self.split_values)
        nearest, margins = np.empty((len(queries), count), np.intp), np.empty((len(queries), 2))
        _search_tiles(
            queries,
            np.argsort(home_groups),
            home_groups // self.leaf_group_count,
            self.leaf_orders,
            self.boxes,
            self.leaf_group_count,
            self.groups,
            self.copy_offsets,
            nearest,
            margins,
        )
        return self.copies.take(nearest), margins


def _sort_points(points: Array) -> tuple[Array, Array, Array]:
    """Return the order of the points, and the axis and value of the split before each group.

    The left side of each split has a power of two of groups, so the tree needs no pointers.
    """
    order, group_count = np.arange(len(points)), -(-len(points) // GROUP_SIZE)
    axes, values = np.zeros(group_count, np.intp), np.zeros(group_count, points.dtype)
    for level in reversed(range((group_count - 1).bit_length())):
        for split in range(2**level, group_count, 2 ** (level + 1)):
            node = order[(split - 2**level) * GROUP_SIZE : (split + 2**level) * GROUP_SIZE]
            members = points[node, :MAX_SPLIT_AXIS_COUNT]
            axes[split] = members.var(0).argmax()
            node[:] = node[np.argsort(members[:, axes[split]])]
            values[split] = points[order[split * GROUP_SIZE], axes[split]]
    return order, axes, values


@unchecked
def _find_home_groups(queries: Array, axes: Array, values: Array) -> Array:
    """Descend the tree, and return the group whose cell contains each query."""
    groups, step = np.zeros(len(queries), np.intp), 1
    while 2 * step < len(axes):
        step *= 2
    while step:
        for row in range(len(queries)):
            split = groups[row] + step
            if split < len(axes):
                groups[row] += step * (queries[row, axes[split]] >= values[split])
        step //= 2
    return groups


@unchecked
def _search_tiles(
    queries: Array,
    query_order: Array,
    home_leaves: Array,
    leaf_orders: Array,
    boxes: Array,
    leaf_group_count: int,
    groups: Array,
    copy_offsets: Array,
    nearest: Array,
    margins: Array,
) -> None:
    """Write the results of `KdTree.find_nearest` to `nearest` and `margins`.

    Points are ranked by the key |p|² − 2 q·p, which is their squared distance less |q|². The first
    row of each stage holds the stage's part of |p|² in `groups`, and the later stages' part of |q|²
    in `tile`. `keys` and `indices` hold the nearest points so far, in ascending order.
    """
    count, zero = nearest.shape[1], broadcast(groups.dtype.type(0))
    tile = np.empty((groups.shape[1], LANE_COUNT), groups.dtype)
    queued_keys = np.empty((GROUP_SIZE * leaf_group_count, LANE_COUNT), groups.dtype)
    queue = np.empty(len(queued_keys), np.intp)
    keys = np.empty((count, LANE_COUNT), groups.dtype)
    indices = np.empty((count, LANE_COUNT), groups.dtype)
    for start in range(0, len(queries), LANE_COUNT):
        last_lane = min(LANE_COUNT, len(queries) - start) - 1
        query_norms = _fill_tile(tile, queries, query_order, start, last_lane)
        for rank in range(count):
            store(keys, rank, np.inf)
            store(indices, rank, 0)

        home_leaf = home_leaves[query_order[start + last_lane // 2]]
        for leaf_rank in range(len(leaf_orders)):
            leaf = leaf_orders[home_leaf, leaf_rank]
            bound = query_norms * -ROUNDING_FACTOR
            for axis in range(STAGE_WIDTH):
                q = load(tile, axis + 1)
                gap = q - minimum(maximum(q, boxes[leaf, axis, 0]), boxes[leaf, axis, 1])
                bound += gap * gap
            if not is_any(bound < load(keys, count - 1)):
                continue

            size = 0
            first_group = leaf * leaf_group_count
            for group in range(first_group, min(first_group + leaf_group_count, len(groups))):
                a = b = c = d = e = f = zero
                is_candidate, first = True, np.uintp(0)
                while is_candidate and first < len(tile):
                    a += groups[group, first, 0]
                    b += groups[group, first, 1]
                    c += groups[group, first, 2]
                    d += groups[group, first, 3]
                    e += groups[group, first, 4]
                    f += groups[group, first, 5]
                    for offset in range(1, STAGE_WIDTH + 1):
                        entry = first + np.uintp(offset)
                        q = load(tile, entry)
                        a += q * groups[group, entry, 0]
                        b += q * groups[group, entry, 1]
                        c += q * groups[group, entry, 2]
                        d += q * groups[group, entry, 3]
                        e += q * groups[group, entry, 4]
                        f += q * groups[group, entry, 5]
                    bound = minimum(minimum(minimum(minimum(minimum(a, b), c), d), e), f)
                    is_candidate = is_any(bound - load(tile, first) < load(keys, count - 1))
                    first += np.uintp(STAGE_WIDTH + 1)
                if not is_candidate:
                    continue

                # Every point is written, and a candidate advances the queue, without a branch.
                limit = load(keys, count - 1)
                store(queued_keys, size, a)
                queue[np.uintp(size)] = group * GROUP_SIZE + 0
                size += is_any(a < limit)
                store(queued_keys, size, b)
                queue[np.uintp(size)] = group * GROUP_SIZE + 1
                size += is_any(b < limit)
                store(queued_keys, size, c)
                queue[np.uintp(size)] = group * GROUP_SIZE + 2
                size += is_any(c < limit)
                store(queued_keys, size, d)
                queue[np.uintp(size)] = group * GROUP_SIZE + 3
                size += is_any(d < limit)
                store(queued_keys, size, e)
                queue[np.uintp(size)] = group * GROUP_SIZE + 4
                size += is_any(e < limit)
                store(queued_keys, size, f)
                queue[np.uintp(size)] = group * GROUP_SIZE + 5
                size += is_any(f < limit)
            for slot in range(size):
                _insert_point(keys, indices, load(queued_keys, slot), queue[slot])

        store(queued_keys, 0, query_norms)
        for lane in range(last_lane + 1):
            row, size, rank = query_order[start + lane], 0, -1
            while size < count:
                rank += 1
                point = int(indices[rank, lane])
                for copy in range(copy_offsets[point], copy_offsets[point + 1]):
                    if size < count:
                        nearest[row, size] = copy
                        size += 1
            key = keys[rank, lane]
            before = key - keys[rank - 1, lane] if rank else np.inf
            after = keys[rank + 1, lane] - key if rank + 1 < count else np.inf
            margins[row, 0], margins[row, 1] = key + queued_keys[0, lane], min(before, after)


@register_jitable
def _fill_tile(tile: Array, queries: Array, order: Array, start: int, last_lane: int) -> Lanes:
    """Transpose the queries at `order[start:]` into `tile`, and return their squared norms."""
    stage_count = queries.shape[1] // STAGE_WIDTH
    for lane in range(LANE_COUNT):
        row = order[start + min(lane, last_lane)]
        for stage in range(stage_count):
            for offset in range(STAGE_WIDTH):
                coordinate = queries[row, stage * STAGE_WIDTH + offset]
                tile[stage * (STAGE_WIDTH + 1) + offset + 1, lane] = coordinate
    squared_norms = broadcast(tile.dtype.type(0))
    for stage in range(stage_count - 1, -1, -1):
        first = stage * (STAGE_WIDTH + 1)
        store(tile, first, squared_norms * ROUNDING_FACTOR)
        for axis in range(first + 1, first + 1 + STAGE_WIDTH):
            squared_norms += load(tile, axis) * load(tile, axis)
    return squared_norms


@register_jitable
def _insert_point(keys: Array, indices: Array, key: Lanes, index: int) -> None:
    """Insert a point into the sorted list of each lane in which it precedes the last entry."""
    previous_key, previous_index = key, broadcast(keys.dtype.type(index))
    for rank in range(len(keys)):
        old_key, old_index = load(keys, rank), load(indices, rank)
        is_shifted, new_index = key < previous_key, where(key < old_key, index, old_index)
        store(keys, rank, where(is_shifted, previous_key, minimum(key, old_key)))
        store(indices, rank, where(is_shifted, previous_index, new_index))
        previous_key, previous_index = old_key, old_index
