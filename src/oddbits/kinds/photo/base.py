"""The base class of the models that compare each patch of a photo with the training patches."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any, ClassVar, Self

import numpy as np

from oddbits.core.model import Model, Training
from oddbits.core.progress import report_progress
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.photo.inspector import Inspector, Layer, Splits
from oddbits.kinds.photo.products import View
from oddbits.numerics.threads import map_parallel, single_threaded_blas

FOLD_COUNT = 5


@dataclass(eq=False)
class PatchModel(Model):
    """An `inspector_type` for each product. A batch holds `View` objects, or else H×W×C images.

    - `maps` (N×C×h×w): how unfamiliar each region is, by channel.
    - `offset` (N): how unfamiliar the median region is.
    - `distance` (N): the distance from the whole photo's embedding to the nearest training photo's.
    - `product` (N) and `is_varied` (N): those fields of the view.
    """

    forms = ("image",)
    can_exclude_samples = True
    statistic_names: ClassVar[Collection[str]] = (
        "maps",
        "offset",
        "distance",
        "product",
        "is_varied",
    )
    inspector_type: ClassVar[Any] = Inspector
    is_slow: ClassVar[bool] = False
    """Whether `compute_layers` uses every core itself, and is called only once for each photo."""

    inspectors: dict[str, Any] = learned()
    """By the index of the product."""
    embeddings: Array = learned()

    @abstractmethod
    def compute_layers(self, view: View) -> list[Layer]:
        """Return the patch descriptors of a photo."""

    def compute_embedding(self, view: View, layers: list[Layer]) -> Array:
        """Return a vector for the whole photo."""
        return view.signature

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return self.cross_fit(batch, np.arange(len(batch)), [], training)[0]

    @single_threaded_blas
    def cross_fit(
        self, batch: Batch, groups: Array, splits: Splits, training: Training
    ) -> tuple[Self, list[Evidence]]:
        views, embeddings, call_counter = as_views(batch), {}, count(1)

        def get_layers(index: int) -> list[Layer]:
            layers = self.compute_layers(views[index])
            embeddings[index] = self.compute_embedding(views[index], layers)
            total = len(views) * (1 if self.is_slow else 2)
            report_progress(training.task, min(next(call_counter), total), total)
            return layers

        if self.is_slow:
            get_layers = cache(get_layers)
            list(map(get_layers, range(len(views))))
        results: dict[int, tuple[Array, float]] = {}
        inspectors, rng = {}, np.random.default_rng(training.seed)
        for product, rows, product_splits in split_products(views, groups, splits):
            inspectors[product], product_results = self.inspector_type.cross_fit(
                [views[row] for row in rows],
                lambda index, rows=rows: get_layers(rows[index]),
                product_splits,
                rng,
            )
            results |= dict(zip(rows, product_results, strict=True))
        points = np.array([embeddings[index] for index in range(len(views))])
        statistics = [
            stack_rows(
                [
                    _collect_statistics(views[row], *results[row], points[mask] - points[row])
                    for row in np.flatnonzero(held_out).tolist()
                ]
            )
            for mask, held_out in splits
        ]
        return replace(self, inspectors=inspectors, embeddings=points), statistics

    @single_threaded_blas
    def statistics(self, batch: Batch, names: Collection[str]) -> Evidence:
        return stack_rows(map_parallel(self.evaluate_view, as_views(batch), int(self.is_slow)))

    def evaluate_view(self, view: View) -> Evidence:
        """Return the statistics of one photo, without their first axis."""
        layers = self.compute_layers(view)
        maps, offset = select_product(self.inspectors, view).inspect(view, layers)
        offsets = self.embeddings - self.compute_embedding(view, layers)
        return _collect_statistics(view, maps, offset, offsets)


def as_views(batch: Batch) -> list[View]:
    return [item if isinstance(item, View) else View.from_pixels(item) for item in batch]


def select_product[T](items: dict[str, T], view: View) -> T:
    """Return the item of the view's product, or any item if the training subset lacked it."""
    return items.get(str(view.product_index), next(iter(items.values())))


def split_products(
    views: Sequence[View], groups: Array, splits: Splits
) -> list[tuple[str, list[int], Splits]]:
    """Return each product's key, its rows, and splits of those that evaluate every row once.

    They are those of `splits`, and folds for the rows that none of these evaluates.
    """
    is_missing = ~np.any([np.zeros(len(views), bool), *(mask for _, mask in splits)], 0)
    folds = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT
    splits = [*splits, *((folds != k, (folds == k) & is_missing) for k in range(FOLD_COUNT))]
    products = np.array([view.product_index for view in views])
    parts: list[tuple[str, list[int], Splits]] = []
    for product in np.unique(products):
        rows = np.flatnonzero(products == product)
        subsets, indices = [], np.arange(len(rows)) % FOLD_COUNT
        for mask, held_out in ((mask[rows], held_out[rows]) for mask, held_out in splits):
            if mask.any():
                subsets.append((mask, held_out))
            else:  # The split excludes the whole product, so its photos are compared in folds.
                subsets += [
                    ((indices != k) | (len(rows) == 1), held_out & (indices == k))
                    for k in range(FOLD_COUNT)
                ]
        subsets = [(mask, held_out) for mask, held_out in subsets if held_out.any()]
        parts.append((str(product), rows.tolist(), subsets))
    return parts


def stack_rows(rows: Sequence[Evidence]) -> Evidence:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _collect_statistics(view: View, maps: Array, offset: float, offsets: Array) -> Evidence:
    distance = np.linalg.norm(offsets, axis=1).min().astype(float)
    scalars = {"offset": offset, "product": view.product_index, "is_varied": view.is_varied}
    return {"maps": maps, "distance": distance} | {
        k: np.array(v, float) for k, v in scalars.items()
    }
