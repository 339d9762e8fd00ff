"""Detection of thin scratches and cracks, which are too faint to change a single patch."""

__lazy_modules__ = ["oddbits.kinds.photo.kernel"]

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.photo.inspector import MAP_STRIDE, Splits, get_map_shape
from oddbits.kinds.photo.kernel import filter_planes, pool_line_sums
from oddbits.kinds.photo.maps import Baseline, BaselineBuilder, find_inspected_cells
from oddbits.kinds.photo.products import View
from oddbits.numerics.resampling import resize_map, resize_planes
from oddbits.numerics.threads import map_parallel, single_threaded_blas

MAX_SIDE = 512
"""A larger photo is reduced to the area of a square with this side."""
ORIENTATION_COUNT = 8
HALF_LENGTH = 8
SMOOTHING_TAPS = np.array([1, 2, 1], np.float32) / 4
MIN_CURVATURE = 1e-3
MIN_DEVIATION = 1.5
"""In units of the root mean square curvature of the photo."""
BASELINE_SIGMA = 2.0


@dataclass(eq=False)
class LineDetector(Stored, tag="line-detector"):
    """Maps the largest z-score of the line responses, among those usual at the same position."""

    baseline: Baseline

    @classmethod
    @single_threaded_blas
    def cross_fit(cls, views: Sequence[View], splits: Splits) -> tuple[Self, list[Array]]:
        """Fit on all `views`. Also return the map of each from the split that evaluates it."""
        responses, maps = map_parallel(compute_responses, views), {}
        builder = BaselineBuilder.fit(views, responses, BASELINE_SIGMA)
        for is_included, is_evaluated in splits:
            detector = cls(builder.build_baseline(is_included))
            for index in np.flatnonzero(is_evaluated).tolist():
                maps[index] = detector._standardize(views[index], responses[index])
        detector = cls(builder.build_baseline(np.ones(len(views), bool)))
        return detector, [maps[index] for index in range(len(views))]

    def compute_map(self, view: View) -> Array:
        return self._standardize(view, compute_responses(view))

    def _standardize(self, view: View, responses: Array) -> Array:
        means, deviations = self.baseline.get_moments(view, responses.shape)
        scores = ((responses - means) / np.sqrt(deviations**2 + MIN_DEVIATION**2)).max(2)
        shape, radius = (
            get_map_shape(view),
            HALF_LENGTH * len(view.pixels) / len(scores) / MAP_STRIDE,
        )
        return resize_map(scores - 1, shape) * find_inspected_cells(view, shape, radius)


def compute_responses(view: View) -> Array:
    """Return h × w × 2 `ORIENTATION_COUNT` responses to dark and to bright lines.

    A response is the sum along a line of the curvature across it, at the strongest pixel of a cell.
    """
    scale = min(MAX_SIDE / math.sqrt(view.pixels[..., 0].size), 1) / MAP_STRIDE
    shape = [max(round(scale * length), 1) for length in view.pixels.shape[:2]]
    planes = np.moveaxis(resize_planes(view.pixels, [MAP_STRIDE * n for n in shape]), 2, 0)
    luma = planes.astype(np.float32, order="C").mean(0, keepdims=True)
    smoothed = filter_planes(np.log(luma * (view.gain / view.brightness) + 0.1), SMOOTHING_TAPS, 1)
    padded = np.pad(smoothed[0], HALF_LENGTH + 1, "reflect")
    center, differences = 2 * padded[1:-1, 1:-1], padded[2:] - padded[:-2]
    yy = padded[2:, 1:-1] + padded[:-2, 1:-1] - center
    xx = padded[1:-1, 2:] + padded[1:-1, :-2] - center
    xy = (differences[:, 2:] - differences[:, :-2]) / 2
    responses = np.empty((ORIENTATION_COUNT, *shape, 2), np.float32)
    for index, output in enumerate(responses):
        angle = view.pose.angle + index * math.pi / ORIENTATION_COUNT
        cosine, sine = math.cos(angle), math.sin(angle)
        curvatures = cosine**2 * yy + sine**2 * xx + sine * cosine * xy
        steps = np.arange(-HALF_LENGTH, HALF_LENGTH + 1)[:, None] * [-sine, cosine]
        pool_line_sums(curvatures, HALF_LENGTH + steps.round().astype(int), MAP_STRIDE, output)
        output /= math.sqrt(np.square(curvatures).mean()) + MIN_CURVATURE
    return responses.transpose(1, 2, 0, 3).reshape(*shape, -1)
