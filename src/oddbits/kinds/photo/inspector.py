"""The maps of one product: distances to its patch memories, relative to their usual values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.maps import (
    Baseline,
    BaselineBuilder,
    find_inspected_cells,
    get_cell_centers,
)
from oddbits.kinds.photo.memory import (
    MemoryBuilder,
    PatchMemory,
    Quantizer,
    assign_points,
    draw_distant_rows,
)
from oddbits.kinds.photo.products import View
from oddbits.numerics.resampling import blur_map, resize_map
from oddbits.numerics.threads import map_parallel

MAP_STRIDE = 4
"""The side of a map's cell, in pixels."""
QUANTIZER_PHOTO_COUNT = 24
QUANTIZER_PATCH_COUNT = 24_000
MAX_CANDIDATE_COUNT = 150_000
MIN_UNIT = 0.05
"""It applies if the training photos are all equal. Distances are usually above 1."""
BUSY_EXPONENT = 0.6
"""An excess distance is weighted by this power of the usual one. Dust on a plain background is
common and harmless, and would otherwise outweigh a defect of the part."""
DEVIATION_WEIGHT = 2.0
BASELINE_SIGMA = 1.5
CLIPPED_QUANTILE = 0.75
"""Training maps are clipped at this quantile of their peaks, so that a defect sets no baseline."""

type Splits = Sequence[tuple[Array, Array]]


class Layer(NamedTuple):
    """The patch descriptors of a photo at one scale."""

    descriptors: Array
    """h×w×F, on a grid that spans the photo."""
    radius: float
    """The reach of a patch from its center, in pixels."""
    sigma: float = 1.0
    """The smoothing of its map, in cells."""
    channel: int = 0
    """The index of the map that it is averaged into."""
    weight: float = 1.0


class Distances(NamedTuple):
    """The result of searching a memory for each patch of a layer, as h×w arrays."""

    values: Array
    labels: Array
    is_inspected: Array
    sigma: float
    channel: int
    weight: float


@dataclass(eq=False)
class Inspector(Stored, tag="patch-inspector"):
    """The lists have one item for each layer.

    A busy region is far from every entry even in a good photo, as its likelihood would be low. To
    cancel that entropy term, the usual distance is subtracted twice: that of the patch's cluster,
    and that of its position on the product.
    """

    quantizers: list[Quantizer]
    memories: list[PatchMemory]
    usual_distances: list[Array]
    """The mean distance of held-out patches, by cluster."""
    units: list[float]
    """The median peak of held-out maps."""
    baseline: Baseline
    min_offset: float
    """The lowest median of a held-out map. A training photo, whose patches are stored, has a far
    lower one. Subtracting all of it would raise the plain regions above the threshold."""

    @classmethod
    def cross_fit(
        cls,
        views: Sequence[View],
        get_layers: Callable[[int], list[Layer]],
        splits: Splits,
        rng: np.random.Generator,
    ) -> tuple[Self, list[tuple[Array, float]]]:
        """Fit on all `views`. Also return the result of `inspect` for each, as if it were excluded.

        Args:
            views: The training photos.
            get_layers: Returns the layers of the photo with an index.
            splits: Pairs of masks: the photos to use, and those to evaluate. Each photo is
                evaluated in exactly one.
            rng: The source of every random selection.
        """
        quantizers = _fit_quantizers(views, get_layers, rng)
        builders = _fit_builders(views, get_layers, quantizers, rng)

        def search_split(split: tuple[Array, Array]) -> dict[int, list[Distances]]:
            memories = [builder.build_memory(split[0]) for builder in builders]
            return {
                index: _search_layers(views[index], get_layers(index), quantizers, memories)
                for index in np.flatnonzero(split[1]).tolist()
            }

        found = {i: item for part in map_parallel(search_split, splits) for i, item in part.items()}
        by_layer = zip(*(found[index] for index in range(len(views))), strict=True)
        counts = [len(quantizer.centers) for quantizer in quantizers]
        usual_distances, units, layer_maps = zip(
            *map(_fit_layer, by_layer, counts, strict=True), strict=True
        )
        maps = [
            _merge_layers(view, found[index], [item[index] for item in layer_maps], units)
            for index, view in enumerate(views)
        ]
        limits = np.quantile([item.max((0, 1)) for item in maps], CLIPPED_QUANTILE, 0)
        clipped = [np.minimum(item, limits, dtype=np.float32) for item in maps]
        baselines, results = BaselineBuilder.fit(views, clipped, BASELINE_SIGMA), {}
        for is_included, is_evaluated in splits:
            baseline = baselines.build_baseline(is_included)
            for index in np.flatnonzero(is_evaluated).tolist():
                results[index] = _subtract_baseline(views[index], maps[index], baseline)
        is_included = np.ones(len(views), bool)
        memories = [builder.build_memory(is_included) for builder in builders]
        baseline = baselines.build_baseline(is_included)
        min_offset = min(offset for _, offset in results.values())
        inspector = cls(
            quantizers, memories, list(usual_distances), list(units), baseline, min_offset
        )
        return inspector, [results[index] for index in range(len(views))]

    def inspect(self, view: View, layers: list[Layer]) -> tuple[Array, float]:
        """Return C×h×w maps relative to their medians, and the median of the first."""
        found = _search_layers(view, layers, self.quantizers, self.memories)
        layer_maps = list(map(_subtract_usual_distances, found, self.usual_distances, strict=True))
        maps = _merge_layers(view, found, layer_maps, self.units)
        maps, offset = _subtract_baseline(view, maps, self.baseline)
        return maps + min(offset - self.min_offset, 0), offset


def get_map_shape(view: View) -> list[int]:
    return [math.ceil(length / MAP_STRIDE) for length in view.pixels.shape[:2]]


def _flatten_layer(view: View, layer: Layer) -> tuple[Array, Array]:
    """Return the descriptors as rows, and their positions on the template."""
    shape, extent = layer.descriptors.shape, view.pixels.shape[:2]
    positions = view.pose.to_template(get_cell_centers(shape, extent)) / max(extent)
    # The corners of a photo of a turned part cover positions that few other photos do.
    positions /= np.maximum(2 * np.hypot(*positions.T), 1)[:, None]
    return layer.descriptors.reshape(-1, shape[2]), positions


def _list_training_patches(view: View, layer: Layer) -> tuple[Array, Array]:
    descriptors, positions = _flatten_layer(view, layer)
    is_kept = find_inspected_cells(view, layer.descriptors.shape).ravel()
    is_kept |= not is_kept.any()
    return descriptors[is_kept], positions[is_kept]


def _fit_quantizers(
    views: Sequence[View],
    get_layers: Callable[[int], list[Layer]],
    rng: np.random.Generator,
) -> list[Quantizer]:
    indices = rng.permutation(len(views))[:QUANTIZER_PHOTO_COUNT].tolist()

    def sample_patches(index: int, layer: Layer) -> tuple[Array, Array, int]:
        descriptors, positions = _list_training_patches(views[index], layer)
        rows = rng.permutation(len(positions))[: QUANTIZER_PATCH_COUNT // len(indices)]
        return descriptors[rows], positions[rows], len(positions)

    samples = [[sample_patches(index, layer) for layer in get_layers(index)] for index in indices]
    quantizers = []
    for layer_samples in zip(*samples, strict=True):
        descriptors, positions, counts = zip(*layer_samples, strict=True)
        arrays = np.concatenate(descriptors, dtype=np.float32), np.concatenate(positions)
        quantizers.append(Quantizer.fit(*arrays, max(counts) * len(views), rng))
    return quantizers


def _fit_builders(
    views: Sequence[View],
    get_layers: Callable[[int], list[Layer]],
    quantizers: Sequence[Quantizer],
    rng: np.random.Generator,
) -> list[MemoryBuilder]:
    """Keep a bounded number of patches, mostly those that are far from their cluster's center."""
    quota, rngs = math.ceil(MAX_CANDIDATE_COUNT / len(views)), rng.spawn(len(views))

    def select_points(index: int) -> list[Array]:
        selected = []
        for layer, quantizer in zip(get_layers(index), quantizers, strict=True):
            points = quantizer.project(*_list_training_patches(views[index], layer))
            if len(points) > quota:
                offsets = points - quantizer.centers[assign_points(points, quantizer.centers)]
                rows = draw_distant_rows(offsets, quota // 2, rngs[index])
                points = points[np.union1d(rows, rngs[index].choice(len(points), quota // 2 + 1))]
            selected.append(points)
        return selected

    by_layer, builders = zip(*map_parallel(select_points, range(len(views))), strict=True), []
    for parts, quantizer in zip(by_layer, quantizers, strict=True):
        owners = np.arange(len(views)).repeat(list(map(len, parts)))
        builders.append(MemoryBuilder.fit(np.concatenate(parts), owners, quantizer.centers, rng))
    return builders


def _search_layers(
    view: View, layers: list[Layer], quantizers: list[Quantizer], memories: list[PatchMemory]
) -> list[Distances]:
    found = []
    for layer, quantizer, memory in zip(layers, quantizers, memories, strict=True):
        is_inspected = find_inspected_cells(view, layer.descriptors.shape, layer.radius)
        arrays = memory.compute_distances(quantizer.project(*_flatten_layer(view, layer)))
        values, labels = (array.reshape(is_inspected.shape) for array in arrays)
        found.append(Distances(values, labels.astype(np.int16), is_inspected, *layer[2:]))
    return found


def _fit_layer(found: Sequence[Distances], cluster_count: int) -> tuple[Array, float, list[Array]]:
    """Return a layer's usual distances, its unit, and each map without its photo's own share."""
    tables = np.array(
        [
            np.bincount(item.labels.ravel(), (item.is_inspected * values).ravel(), cluster_count)
            for item in found
            for values in (1, item.values)
        ]
    ).reshape(len(found), 2, -1)
    totals = tables.sum(0)
    totals += [[1], [totals[1].sum() / max(totals[0].sum(), 1)]]
    others = totals - tables
    maps = list(map(_subtract_usual_distances, found, others[:, 1] / others[:, 0], strict=True))
    unit = np.median([item.max() - np.median(item) for item in maps])
    return totals[1] / totals[0], max(float(unit), MIN_UNIT), maps


def _subtract_usual_distances(found: Distances, usual_distances: Array) -> Array:
    weights = ((usual_distances + MIN_UNIT) / (usual_distances.mean() + MIN_UNIT)) ** BUSY_EXPONENT
    values = ((found.values - usual_distances[found.labels]) * weights[found.labels]).astype(
        np.float32
    )
    filler = compute_median(values, found.is_inspected)
    return blur_map(np.where(found.is_inspected, values, filler), found.sigma)


def _merge_layers(
    view: View, found: Sequence[Distances], layer_maps: Sequence[Array], units: Sequence[float]
) -> Array:
    """Return h×w×C means of the layers of each channel."""
    shape, channels = get_map_shape(view), np.array([item.channel for item in found])
    weights = (channels == np.unique(channels)[:, None]) * [item.weight for item in found]
    weights = weights / weights.sum(1, keepdims=True) / units
    return np.dstack([resize_map(item, shape) for item in layer_maps]) @ weights.T.astype(
        np.float32
    )


def _subtract_baseline(view: View, maps: Array, baseline: Baseline) -> tuple[Array, float]:
    """Subtracting the median cancels a change of noise or focus, which affects every patch."""
    means, deviations = baseline.get_moments(view, maps.shape)
    is_inspected = find_inspected_cells(view, maps.shape)
    # An unusual shift samples the patches at new phases, which raises all of their distances.
    offset = 0 if view.is_reframed else compute_median((maps - means)[..., 0], is_inspected)
    excesses = np.moveaxis(maps - means - DEVIATION_WEIGHT * deviations, 2, 0)
    centered = [(item - compute_median(item, is_inspected)) * is_inspected for item in excesses]
    return np.array(centered), float(offset)


def compute_median(values: Array, mask: Array) -> np.float32:
    """Return the median of the values in `mask`, or 0 if there are none."""
    return np.float32(np.median(values[mask]) if mask.any() else 0)
