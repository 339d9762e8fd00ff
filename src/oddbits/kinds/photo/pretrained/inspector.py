"""The map of one product from an encoder's tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.inspector import (
    MIN_UNIT,
    Layer,
    Splits,
    compute_median,
    get_map_shape,
)
from oddbits.kinds.photo.maps import find_cells, find_inspected_cells, get_cell_centers
from oddbits.kinds.photo.pretrained.memory import HullMemory, MemoryBuilder
from oddbits.kinds.photo.products import View
from oddbits.numerics.resampling import resize_map
from oddbits.numerics.threads import map_parallel


@dataclass(eq=False)
class TokenInspector(Stored, tag="token-inspector"):
    """Has the methods of `Inspector`, for one layer of tokens.

    Tokens already describe their context and position, and vary along hundreds of axes. So one bank
    of whole tokens is more accurate than clusters. If a view has a free angle, its layer is in the
    template's coordinates.
    """

    memory: HullMemory
    unit: float
    """The median peak of held-out maps."""

    @classmethod
    def cross_fit(
        cls,
        views: Sequence[View],
        get_layers: Callable[[int], list[Layer]],
        splits: Splits,
        rng: np.random.Generator,
    ) -> tuple[Self, list[tuple[Array, float]]]:
        builder = MemoryBuilder.fit(lambda i: get_layers(i)[0].descriptors, len(views), rng)

        def inspect_split(split: tuple[Array, Array]) -> dict[int, tuple[Array, float]]:
            inspector, indices = cls(builder.build_memory(split[0]), 1.0), np.flatnonzero(split[1])
            return {i: inspector.inspect(views[i], get_layers(i)) for i in indices.tolist()}

        found = {
            i: item for part in map_parallel(inspect_split, splits) for i, item in part.items()
        }
        unit = max(float(np.median([maps.max() for maps, _ in found.values()])), MIN_UNIT)
        results = [(found[i][0] / unit, found[i][1] / unit) for i in range(len(views))]
        return cls(builder.build_memory(np.ones(len(views), bool)), unit), results

    def inspect(self, view: View, layers: list[Layer]) -> tuple[Array, float]:
        shape, extent = get_map_shape(view), view.pixels.shape
        values = resize_map(self.memory.score_patches(layers[0].descriptors) / self.unit, shape)
        is_inspected = find_inspected_cells(view, shape, layers[0].radius)
        if view.has_free_angle:
            points = view.pose.to_template(get_cell_centers(shape, extent))
            cells, is_inside = (item.reshape(shape) for item in find_cells(points, shape, extent))
            values, is_inspected = values.take(cells), is_inspected & is_inside
        median = compute_median(values, is_inspected)
        return ((values - median) * is_inspected)[None], float(median)
