"""The products in a set of photos, and the exposure and pose of a photo of one of them."""

__lazy_modules__ = ["scipy.sparse.csgraph", "scipy.spatial.distance"]

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.registration import SIDE, Pose, Template, compute_layout
from oddbits.numerics.resampling import resize_planes

SUMMARY_SIDE = 96
LEVELS = (np.arange(16) + 0.5) / 16
"""The probabilities of the quantiles that summarize a photo."""
NEIGHBOR_COUNT = 7
"""A product has more photos than this."""
MIN_PRODUCT_DISTANCE = 0.04
"""Photos with closer signatures show the same product."""
MAX_UNIFORM_SPREAD = 0.1
"""The median distance to the nearest signature, above which photos show different subjects."""
MAX_GAIN = 2.0
"""A larger change of exposure is corrected only by this factor, so it is flagged."""
MIN_NOTABLE_CHANGES = (math.log(1.12), math.radians(3), 0.03)
"""The log gain, the angle, and the shift as a fraction of the longer side."""
USUAL_QUANTILE = 0.9
USUAL_MARGIN = 1.5


class Summary(NamedTuple):
    """What identifies the product, the exposure and the pose of a photo."""

    signature: Array
    """Quantiles of brightness, color and edge strength, which pose and exposure hardly change."""
    quantiles: Array
    """The quantiles of the pixel values."""
    layout: Array

    @classmethod
    def compute(cls, pixels: Array) -> Self:
        scale = min(SUMMARY_SIDE / math.sqrt(pixels[..., 0].size), 1)
        shape = [max(round(scale * length), 2) for length in pixels.shape[:2]]
        planes = np.moveaxis(resize_planes(pixels, shape), 2, 0).astype(np.float32, order="C")
        luma = planes.mean(0)
        edges = np.hypot(*np.gradient(luma))
        values = np.array([luma, 2 * edges, *(2 * (planes[::2] - luma))]).reshape(-1, luma.size)
        quantiles = np.sort(values)[:, (LEVELS * luma.size).astype(int)]
        signature = quantiles.ravel() / (len(LEVELS) * (luma.mean() + 1))
        return cls(signature, quantiles[0], compute_layout(luma))


@dataclass(frozen=True)
class View:
    """A photo with the corrections that make it comparable to the training photos."""

    pixels: Array
    signature: Array
    brightness: float
    """The product's usual mean pixel value."""
    product_index: int = 0
    exposure: float = 1.0
    """Its brightness as a multiple of the product's usual brightness."""
    pose: Pose = Pose()  # noqa: RUF009
    """In pixels."""
    unusual_changes: tuple[bool, ...] = (False, False, False)
    """Whether the exposure, the angle and the shift are notably outside the usual range."""
    is_reframed: bool = False
    """Whether the pose is beyond `USUAL_QUANTILE`, so that its border may show a new region."""
    has_free_angle: bool = False
    is_varied: bool = False
    mask: Array | None = None

    @classmethod
    def from_pixels(cls, pixels: Array) -> Self:
        """Return a view with no corrections."""
        return cls(pixels, Summary.compute(pixels).signature, float(pixels.mean()) + 1)

    @property
    def gain(self) -> float:
        """The factor that corrects the exposure."""
        return min(max(1 / self.exposure, 1 / MAX_GAIN), MAX_GAIN)

    def correct_exposure(self) -> Array:
        """Return the pixels multiplied by `gain`."""
        return (np.arange(256) * self.gain).round().clip(max=255).astype(np.uint8)[self.pixels]


@dataclass(eq=False)
class Product(Stored, tag="photo-product"):
    """The usual appearance, exposure and pose of one group of similar photos."""

    signatures: Array
    quantiles: Array
    template: Template | None
    usual_changes: Array
    """The usual limits of the values that `MIN_NOTABLE_CHANGES` lists."""
    is_varied: bool
    """Whether it is a collection of different subjects, which only the whole photo tells apart."""

    @classmethod
    def fit(cls, summaries: Sequence[Summary]) -> Self:
        signatures, quantiles, layouts = map(np.array, zip(*summaries, strict=True))
        distances = cdist(signatures, signatures, "cityblock")
        template = Template.fit(layouts[np.argsort(np.median(distances, 1), kind="stable")])
        spread = np.median(np.sort(distances)[:, :2].max(1))
        is_varied = template is None and bool(spread > MAX_UNIFORM_SPREAD)
        product = cls(signatures, np.median(quantiles, 0), template, np.zeros(3), is_varied)
        changes = [_measure_changes(*product._estimate_changes(summary)) for summary in summaries]
        limits = USUAL_MARGIN * np.quantile(changes, USUAL_QUANTILE, 0)
        if template and template.has_free_angle:
            limits[1] = 2 * math.pi
        return replace(product, usual_changes=limits)

    def create_view(self, pixels: Array, summary: Summary) -> View:
        exposure, pose = self._estimate_changes(summary)
        changes = _measure_changes(exposure, pose)
        is_unusual = changes > self.usual_changes
        cell_side = max(pixels.shape[:2]) / SIDE
        return View(
            pixels,
            summary.signature,
            float(self.quantiles.mean()) + 1,
            exposure=exposure,
            pose=Pose(pose.angle, cell_side * pose.down, cell_side * pose.right),
            unusual_changes=tuple((is_unusual & (changes > MIN_NOTABLE_CHANGES)).tolist()),
            is_reframed=bool((USUAL_MARGIN * changes > self.usual_changes)[1:].any()),
            has_free_angle=bool(self.template and self.template.has_free_angle),
            is_varied=self.is_varied,
        )

    def describe(self) -> str:
        pose = "with no fixed layout"
        if self.template:
            pose = "at any angle" if self.template.has_free_angle else "at a fixed angle"
        return f"{len(self.signatures):,} photos {'of varied subjects' if self.is_varied else pose}"

    def _estimate_changes(self, summary: Summary) -> tuple[float, Pose]:
        """The exposure comes from the quantiles that are not saturated, if there are any."""
        is_valid = np.maximum(summary.quantiles, self.quantiles) < 250
        is_valid |= not is_valid.any()
        ratios = (summary.quantiles[is_valid] + 0.5) / (self.quantiles[is_valid] + 0.5)
        weights = self.quantiles[is_valid] + 0.5
        exposure = np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")
        pose = self.template.estimate_pose(summary.layout) if self.template else Pose()
        return float(exposure), pose


def fit_products(summaries: Sequence[Summary]) -> tuple[list[Product], Array]:
    """Fit each group of `find_products`. Also return the index of each photo's product."""
    labels = find_products(np.array([summary.signature for summary in summaries]))
    return [
        Product.fit([summaries[index] for index in np.flatnonzero(labels == label).tolist()])
        for label in np.unique(labels)
    ], labels


def find_products(signatures: Array) -> Array:
    """Label the connected components of the graph that joins each photo to its nearest ones.

    A photo far from its neighbors, such as a defective one, could join two products. So it has no
    edges, and takes the label of the nearest photo that has.

    >>> signatures = np.r_[np.linspace(0, 0.1, 9), 0.45, np.linspace(1, 1.1, 9)]
    >>> find_products(signatures[:, None])[[0, 8, 9, 10, 18]]
    array([0, 0, 0, 1, 1], dtype=int32)
    """
    distances = cdist(signatures, signatures, "cityblock")
    neighbors = np.argsort(distances, kind="stable")[:, : NEIGHBOR_COUNT + 1]
    radii = np.maximum(np.take_along_axis(distances, neighbors, 1)[:, -1], MIN_PRODUCT_DISTANCE)
    is_core = radii <= 2 * np.median(radii[neighbors], 1)
    edges = (distances <= radii[:, None])[np.ix_(is_core, is_core)]
    return connected_components(edges, directed=False)[1][distances[:, is_core].argmin(1)]


def create_view(products: Sequence[Product], pixels: Array, mask: Array | None) -> View:
    """Return the view of a photo as the product of the most similar training photo."""
    summary = Summary.compute(pixels)
    distances = [np.abs(item.signatures - summary.signature).sum(1).min() for item in products]
    index = int(np.argmin(distances))
    return replace(products[index].create_view(pixels, summary), product_index=index, mask=mask)


def _measure_changes(exposure: float, pose: Pose) -> Array:
    return np.abs([math.log(exposure), pose.angle, math.hypot(pose.down, pose.right) / SIDE])
