"""Distance from a row to its nearest training rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.errors import validate_number
from oddbits.core.model import Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models._tables import draw_training_rows, get_max_stored_count, replace_strays
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.metric import LearnedMetric, Standardizer, select_probes
from oddbits.numerics.neighbours import NeighbourIndex
from oddbits.numerics.reconstruction import MIN_DISTANCE, reconstruct_rows
from oddbits.numerics.transforms import LowRankLinearMap, PrincipalAxes

NEIGHBOR_COUNT = 10


@dataclass(eq=False)
class NearestNeighbours(Model, tag="model.neighbours"):
    """Compares a row with its nearest neighbors in a bounded subsample of the training rows.

    - `distance`: the log distance to the nearest row, in the `LearnedMetric`.
    - `residual`: the log norm of the error when the row is reconstructed from its neighbors
      (Roweis and Saul, 2000), whitened by the errors of training rows.
    - `remoteness`: their sum.

    One anomalous cell among hundreds adds little to a distance.
    """

    name = "neighbours"
    forms = ("table",)
    quick = True
    statistic_names = ("distance", "residual", "remoteness")

    whitened_weight: float = 0.5
    rank_weight: float = 1.0
    """The weights of the whitened term and the quantile term of the metric."""
    standardizer: Standardizer = learned()
    metric: LearnedMetric = learned()
    training_points: Array = learned()
    """The stored rows, standardized."""
    whitening: LowRankLinearMap = learned()
    distance_floor: float = learned()
    """Added to distances, so that a duplicate scores like a close neighbor."""
    rounding_distance: float = learned()
    """Smaller distances are set to 0, since they are rounding errors of `training_points`."""
    exclude_self: bool = learned()
    """Whether training rows rarely repeat, so that an exact match is the row itself."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        validate_number("whitened_weight", self.whitened_weight, 0, 1_000)
        validate_number("rank_weight", self.rank_weight, 0, 1_000)
        rows = draw_training_rows(
            replace_strays(batch, space), training, get_max_stored_count(space)
        )
        standardizer = Standardizer.fit(rows, space.levels)
        points = standardizer.transform_clipped(rows)
        metric = LearnedMetric.fit(points, self.whitened_weight, self.rank_weight)
        fitted = replace(
            self,
            standardizer=standardizer,
            metric=metric,
            training_points=points.astype(np.float32),
            rounding_distance=MIN_DISTANCE / 10,
        )
        index = fitted._index
        probes = select_probes(index.points)
        indices, distances = index.search(probes, NEIGHBOR_COUNT + 1)
        residuals, _ = reconstruct_rows(index.points, probes, indices[:, 1:])
        axes = PrincipalAxes.fit(residuals)
        fitted.whitening = axes.build_map(
            np.sqrt(axes.compute_precisions(0.02 + points.shape[1] / len(rows)))
        )
        fitted.distance_floor = 0.3 * float(np.median(distances[:, -1])) + MIN_DISTANCE
        fitted.exclude_self = bool(np.mean((distances < MIN_DISTANCE).sum(1) > 1) < 0.01)
        return fitted

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        lengths = map_blocks(self._compute_lengths, batch, self._index.get_block_size(len(batch)))
        lengths[lengths < self.rounding_distance] = 0
        distance, residual = np.log(lengths + np.array([1, 0.1]) * self.distance_floor).T
        return {"distance": distance, "residual": residual, "remoteness": distance + residual}

    def _compute_lengths(self, rows: Array) -> Array:
        """Return N×2: the distance to the nearest row, and the norm of the whitened residual."""
        index, queries = self._index, self.metric(self.standardizer(rows))
        count = min(NEIGHBOR_COUNT, len(index.points) - self.exclude_self)
        residuals, squared_distances = reconstruct_rows(
            index.points, queries, index.find_nearest(queries, count)
        )
        if self.exclude_self and (is_stored := squared_distances < MIN_DISTANCE**2).any():
            others = index.search(queries[is_stored], count + 1)[0][:, 1:]
            residuals[is_stored], squared_distances[is_stored] = reconstruct_rows(
                index.points, queries[is_stored], others
            )
        residuals = self.whitening(residuals)
        return np.sqrt(np.column_stack([squared_distances, np.vecdot(residuals, residuals)]))

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(self.metric(self.training_points.astype(np.float64)))
