"""Grids over a photo, and the usual values of a map at each position of a product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.products import View
from oddbits.numerics.resampling import blur_map

PRIOR_WEIGHT = 0.5
"""The number of photos that the statistics of the whole map count as, at each position."""


def get_cell_centers(shape: Sequence[int], extent: Sequence[float]) -> Array:
    """Return the (y, x) of each cell of a grid that spans `extent`, from its center.

    >>> get_cell_centers((1, 2), (10, 20))
    array([[ 0., -5.],
           [ 0.,  5.]])
    """
    ys, xs = (((np.arange(shape[i]) + 0.5) / shape[i] - 0.5) * extent[i] for i in (0, 1))
    return np.column_stack([ys.repeat(len(xs)), np.tile(xs, len(ys))])


def find_cells(points: Array, shape: Sequence[int], extent: Sequence[float]) -> tuple[Array, Array]:
    """Return the flat index of the cell nearest to each point, and whether the point is in it."""
    ys, xs = (np.floor((points[:, i] / extent[i] + 0.5) * shape[i]).astype(int) for i in (0, 1))
    rows, columns = ys.clip(0, shape[0] - 1), xs.clip(0, shape[1] - 1)
    return rows * shape[1] + columns, (rows == ys) & (columns == xs)


def find_inspected_cells(view: View, shape: Sequence[int], margin: float = 0) -> Array:
    """Return the h×w mask of the cells that can be compared with the training photos.

    They lie in the view's mask. If the framing is unusual, they also lie in the usual frame, and
    their context of `margin` pixels crosses no border that has moved.
    """
    extent, is_inspected = view.pixels.shape[:2], np.ones(shape[0] * shape[1], bool)
    if view.mask is not None:
        centers = get_cell_centers(shape, extent)
        is_inspected &= view.mask.take(find_cells(centers, view.mask.shape, extent)[0])
    if view.is_reframed:
        centers = get_cell_centers(shape, extent)
        moved = view.pose.to_template(centers)
        distances = np.array(extent) / 2 - np.maximum(np.abs(centers), np.abs(moved))
        is_moved = np.abs(moved - centers) > max(margin / 8, 1)
        is_inspected &= ((distances >= margin) | ~is_moved).all(1)
    return is_inspected.reshape(shape[:2])


@dataclass(eq=False)
class Baseline(Stored, tag="map-baseline"):
    """The mean and the standard deviation of h×w×C maps, at each position of the template."""

    means: Array
    deviations: Array
    extent: tuple[float, float]
    """The height and width that the arrays span, in pixels."""

    def get_moments(self, view: View, shape: Sequence[int]) -> tuple[Array, Array]:
        """Return the means and the standard deviations under a map of `view`."""
        points = view.pose.to_template(get_cell_centers(shape, view.pixels.shape))
        cells = find_cells(points, self.means.shape, self.extent)[0].reshape(shape[:2])
        tables = (table.reshape(-1, table.shape[2]) for table in (self.means, self.deviations))
        means, deviations = (table.take(cells, 0) for table in tables)
        return means, deviations


@dataclass(frozen=True)
class BaselineBuilder:
    """Builds the baseline of any subset of the training maps, by subtracting the other maps."""

    views: Sequence[View]
    maps: Sequence[Array]
    sigma: float
    """The smoothing of the statistics, in cells."""
    extent: tuple[float, float]
    sums: Array
    """The count, the sums and the sums of squares at each position."""

    @classmethod
    def fit(cls, views: Sequence[View], maps: Sequence[Array], sigma: float) -> Self:
        """The baseline spans the frames of all `views`, with the cell size of `maps`."""
        size, (*shape, channel_count) = np.array(views[0].pixels.shape[:2]), maps[0].shape
        corners = get_cell_centers((2, 2), 2 * size)
        reach = np.abs([view.pose.to_template(corners) for view in views]).max((0, 1))
        table_shape = shape + 2 * np.round((reach / size - 0.5) * shape).clip(0).astype(int)
        sums = np.zeros((*table_shape, 1 + 2 * channel_count), np.float32)
        builder = cls(views, maps, sigma, tuple((table_shape * size / shape).tolist()), sums)
        for index in range(len(views)):
            sums += builder._compute_terms(index)
        return builder

    def build_baseline(self, is_included: Array) -> Baseline:
        sums = self.sums.copy()
        for index in np.flatnonzero(~is_included).tolist():
            sums -= self._compute_terms(index)
        totals = sums.sum((0, 1))
        sums = blur_map(sums.T, self.sigma).T + PRIOR_WEIGHT * totals / max(totals[0], 1)
        means, squares = np.split(sums[..., 1:] / sums[..., :1].clip(PRIOR_WEIGHT), 2, 2)
        deviations = np.sqrt((squares - means**2).clip(0))
        return Baseline(means.copy(), deviations.copy(), self.extent)

    def _compute_terms(self, index: int) -> Array:
        view, values = self.views[index], self.maps[index]
        points = view.pose.to_photo(get_cell_centers(self.sums.shape, self.extent))
        cells, is_inside = find_cells(points, values.shape, view.pixels.shape)
        is_inside &= find_inspected_cells(view, values.shape).take(cells)
        rows = values.reshape(-1, values.shape[2]).take(cells, 0) * is_inside[:, None]
        return np.concatenate([is_inside[:, None], rows, rows**2], 1).reshape(self.sums.shape)
