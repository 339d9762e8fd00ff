"""Exact nearest-neighbor search, by matrix multiplication or, for many queries, by a tree."""

__lazy_modules__ = ["oddbits.numerics.kd_tree"]

import math
from functools import cached_property

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.blocks import get_even_block_size, map_blocks
from oddbits.numerics.kd_tree import KdTree

EXTRA_CANDIDATE_COUNT = 3
"""Candidates beyond k, in case rounding has changed their order."""
FLOAT32_RESOLUTION = 1e-4
"""float32 cannot rank squared distances below this fraction of a query's squared norm."""
FLOAT32_ERROR = 2e-6
"""A bound on its error in the difference of two squared distances, relative to that norm."""
MAX_MAGNITUDE = 1e15
"""Values are clipped to this size, so that their squares stay finite."""
MAX_TREE_WIDTH = 256
"""For wider points, the rotation costs more than pruning saves."""
MIN_TREE_QUERY_COUNT = 2_048
"""With fewer queries, those in a tile of the tree search are too dissimilar for pruning."""
MIN_FLOAT64_TREE_QUERY_COUNT = 64
TREE_BLOCK_SIZE = 8_192


class NeighbourIndex:
    """A reusable index for Euclidean search among M×D finite points.

    A float32 search selects candidates, and is repeated in float64 where it cannot rank them. Their
    distances are then computed directly. So the result for a row does not depend on its batch, and
    a duplicate of a point is at distance exactly 0.

    >>> index = NeighbourIndex(np.array([[0.0], [3.0], [7.0]]))
    >>> index.compute_distances(np.array([[3.0], [6.0]]), 2)
    array([[0., 3.],
           [1., 3.]])
    """

    def __init__(self, points: Array) -> None:
        self.points = _clip(points)
        self.center = self.points.mean(0, dtype=np.float64)
        self.group_size = max(1, math.isqrt(len(points) // 16))
        self.group_count = -(-len(points) // self.group_size)

    def compute_distances(self, rows: Array, k: int) -> Array:
        """Return N×min(k, M) distances in ascending order."""
        return self.search(rows, k + EXTRA_CANDIDATE_COUNT)[1][:, :k]

    def search(self, rows: Array, k: int) -> tuple[Array, Array]:
        """Return the N×k indices of the nearest points and their distances, nearest first."""

        def sort_neighbors(block: Array, indices: Array) -> Array:
            squared_distances = self._compute_squared_distances(block, indices)
            order = np.argsort(squared_distances)[..., None]
            return np.take_along_axis(np.dstack([indices, squared_distances]), order, 1)

        def search_block(block: Array) -> Array:
            splits = range(self._block_size, len(block), self._block_size)
            parts = np.split(_clip(block), splits), np.split(self.find_nearest(block, k), splits)
            return np.concatenate(list(map(sort_neighbors, *parts, strict=True)))

        neighbors = map_blocks(search_block, rows, self.get_block_size(len(rows)))
        return neighbors[..., 0].astype(np.intp), np.sqrt(neighbors[..., 1])

    def get_block_size(self, row_count: int) -> int:
        """Return the size of the blocks in which `find_nearest` is fastest for `row_count` rows."""
        if not self._select_tree(row_count):
            return self._block_size
        max_size = TREE_BLOCK_SIZE * 32 // max(self.points.shape[1], 32)
        return max(get_even_block_size(row_count, max_size), MIN_TREE_QUERY_COUNT)

    def find_nearest(self, rows: Array, count: int) -> Array:
        """Return the N×min(count, M) indices of the nearest points.

        Near ties may be swapped, and the last point may be replaced by a near tie. The method runs
        on the caller's thread, and is fastest for the block size from `get_block_size`.
        """
        rows, count = _clip(rows), min(count, len(self.points))
        if not (tree := self._select_tree(len(rows))):
            return self._scan_rows(rows, count)
        centered = rows - self.center
        indices, margins = tree.find_nearest(centered, count)
        (last_distances, gaps), squared_norms = margins.T, np.vecdot(centered, centered)
        is_close = last_distances < FLOAT32_RESOLUTION * squared_norms
        # The scan breaks near ties, so that the result does not depend on the method.
        is_unresolved = is_close | (gaps < FLOAT32_ERROR * (squared_norms + last_distances))
        if is_close.sum() >= MIN_FLOAT64_TREE_QUERY_COUNT:
            indices[is_close] = self._float64_tree.find_nearest(centered[is_close], count)[0]
            is_unresolved &= ~is_close
        if is_unresolved.any():
            indices[is_unresolved] = self._scan_rows(rows[is_unresolved], count)
        return indices

    @property
    def _block_size(self) -> int:
        """A query count that fits in cache, or more where the matrix product dominates."""
        return min(max(2**19 // len(self.points), min(self.points.shape[1], 256)), 512)

    def _scan_rows(self, rows: Array, count: int) -> Array:
        if len(rows) > (size := self._block_size):
            blocks = np.split(rows, range(size, len(rows), size))
            return np.concatenate([self._scan_rows(block, count) for block in blocks])
        centered = rows - self.center
        indices = self._scan_table(centered, self._float32_table, count)
        resolution = FLOAT32_RESOLUTION * np.vecdot(centered, centered)
        is_close = self._compute_squared_distances(rows, indices[:, -1:])[:, 0] < resolution
        if is_close.any():
            farthest = self._compute_squared_distances(rows, indices).max(1)
            is_close = (farthest > 0) & (farthest < resolution)
        if is_close.any():
            indices[is_close] = self._scan_table(centered[is_close], self._float64_table, count)
        return indices

    def _select_tree(self, row_count: int) -> KdTree | None:
        """Return the tree, or None if scanning is faster for `row_count` queries."""
        is_faster = row_count >= MIN_TREE_QUERY_COUNT and self.points.shape[1] <= MAX_TREE_WIDTH
        return self._float32_tree if is_faster else None

    @cached_property
    def _float32_tree(self) -> KdTree:
        return KdTree(self.points - self.center, np.float32)

    @cached_property
    def _float64_tree(self) -> KdTree:
        return KdTree(self.points - self.center, np.float64)

    def _scan_table(self, centered: Array, table: Array, count: int) -> Array:
        """Search only the `count` groups with the nearest members, which hold the nearest."""
        extended = np.ones((len(centered), table.shape[1]), table.dtype)
        extended[:, :-1] = centered
        keys = extended @ table
        nearest_groups = _find_smallest(keys.min(0), count)
        rows, selected_count = np.arange(len(nearest_groups))[:, None], nearest_groups.shape[1]
        members = keys.reshape(self.group_size, -1).take(
            nearest_groups + self.group_count * rows, axis=1
        )
        members = members.swapaxes(0, 1).reshape(
            len(nearest_groups), self.group_size * selected_count
        )
        layer, index = np.divmod(_find_smallest(members, count), selected_count)
        return layer * self.group_count + nearest_groups[rows, index]

    def _compute_squared_distances(self, rows: Array, indices: Array) -> Array:
        offsets = self.points.take(indices, axis=0).astype(np.float64, copy=False)
        offsets -= rows[:, None]
        return np.vecdot(offsets, offsets)

    @cached_property
    def _float32_table(self) -> Array:
        return self._build_table(np.float32)

    @cached_property
    def _float64_table(self) -> Array:
        return self._build_table(np.float64)

    def _build_table(self, dtype: type) -> Array:
        """Layers of columns (−2r, |r|²), whose product with (x, 1) is |x − r|² − |x|².

        A group is one column of each layer. The last layer is padded with far columns.
        """
        count, width = self.points.shape
        table: Array = np.zeros((width + 1, self.group_size * self.group_count), dtype)
        centered = table[:-1, :count]
        np.subtract(self.points.T, self.center[:, None], out=centered)
        table[-1] = np.finfo(np.float32).max / 2
        table[-1, :count] = np.einsum("dm,dm->m", centered, centered)
        centered *= -2
        return table.reshape(-1, self.group_size, self.group_count).swapaxes(0, 1).copy()


def _clip(rows: Array) -> Array:
    return rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) if rows.dtype.kind == "f" else rows


def _find_smallest(keys: Array, count: int) -> Array:
    """Return the indices of each row's smallest keys. `keys` is overwritten.

    Non-negative floats sort like integers. With each key's index in its lowest bits, a plain sort
    is several times faster than `argpartition`.
    """
    keys -= keys.min(1, keepdims=True)
    bits = keys.view(f"i{keys.itemsize}")
    index_mask = 2 ** (keys.shape[1] - 1).bit_length() - 1
    bits &= ~index_mask
    bits |= np.arange(keys.shape[1], dtype=bits.dtype)
    bits.sort()
    return bits[:, :count] & index_mask
