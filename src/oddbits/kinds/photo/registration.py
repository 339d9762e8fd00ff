"""Estimation of the angle and position of a part, by correlation with a template."""

__lazy_modules__ = ["scipy.fft", "scipy.ndimage"]

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import irfft2, rfft2
from scipy.ndimage import affine_transform, center_of_mass

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.resampling import blur_map, resize_planes

SIDE = 64
"""The side of the square on which photos are compared, in cells."""
HIGH_PASS_SIGMA = 3.0
ANGLE_STEP = math.radians(5)
FIXED_ANGLES = np.arange(-3, 4) * ANGLE_STEP
FREE_ANGLES = np.arange(-36, 36) * ANGLE_STEP
MOTION_PENALTY = 0.15
"""The correlation is lowered by this fraction at the largest shift, and at the largest of
`FIXED_ANGLES`. A symmetric or periodic part then gets the pose that is nearest to the usual one."""
MIN_SIMILARITY = 0.3
"""The mean cosine between registered photos, below which they share no layout."""
MIN_ROTATION_GAIN = 0.1
"""The rise in that cosine from which parts are taken to lie at any angle."""
MIN_CORRELATION = 0.2
MAX_TEMPLATE_PHOTO_COUNT = 32


class Pose(NamedTuple):
    """Maps a point q of the template to R(`angle`) q + (`down`, `right`) in a photo.

    Points are (y, x) from the center. The angle is in radians, counterclockwise.
    """

    angle: float = 0.0
    down: float = 0.0
    right: float = 0.0

    @property
    def rotation(self) -> Array:
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cosine, -sine], [sine, cosine]])

    def to_photo(self, points: Array) -> Array:
        """Convert N×2 points from the template's coordinates."""
        return points @ self.rotation.T + self[1:]

    def to_template(self, points: Array) -> Array:
        """Convert N×2 points from the photo's coordinates.

        >>> Pose(math.pi / 2, 1, 0).to_template(np.array([[1.0, 2.0]])).round()
        array([[2., 0.]])
        """
        return (points - self[1:]) @ self.rotation


@dataclass(eq=False)
class Template(Stored, tag="photo-template"):
    """The mean of the registered layouts of one product. See `compute_layout`."""

    layout: Array
    has_free_angle: bool

    @classmethod
    def fit(cls, layouts: Array) -> Self | None:
        """Start from the first of `layouts`. Return None if they have none in common."""
        layouts = layouts[:: math.ceil(len(layouts) / MAX_TEMPLATE_PHOTO_COUNT)]
        fixed, similarity = cls(layouts[0], False)._refine(layouts)
        # The first part may lie near an edge, from which a rotation would move it out of the frame.
        offsets = SIDE // 2 - np.round(center_of_mass(layouts[0] ** 2 + 1e-12)).astype(int)
        free, free_similarity = cls(np.roll(layouts[0], offsets, (0, 1)), True)._refine(layouts)
        if free_similarity > max(similarity + MIN_ROTATION_GAIN, MIN_SIMILARITY):
            return free
        return fixed if similarity > MIN_SIMILARITY else None

    def estimate_pose(self, layout: Array) -> Pose:
        """Return the pose in cells that maximizes the correlation, or the identity if it is low."""
        angles, spectra, weights = self._filters
        correlations = irfft2(rfft2(layout) * spectra, layout.shape)
        peak = np.array(np.unravel_index((correlations * weights).argmax(), correlations.shape))
        if correlations[*peak] < MIN_CORRELATION:
            return Pose()
        steps = np.eye(3, dtype=int)
        before, after = (
            correlations[*((peak + s) % correlations.shape).T] for s in (-steps, steps)
        )
        curvatures = np.maximum(2 * correlations[*peak] - before - after, 1e-9)
        offsets = ((after - before) / (2 * curvatures)).clip(-0.5, 0.5)
        down, right = (peak[1:] + offsets[1:] + SIDE / 2) % SIDE - SIDE / 2
        return Pose(float(angles[peak[0]] + offsets[0] * ANGLE_STEP), float(down), float(right))

    def _refine(self, layouts: Array) -> tuple[Self, float]:
        """Return the mean of the registered layouts, and the mean cosine between two of them."""
        template = self
        for _ in range(2):
            poses = [template.estimate_pose(layout) for layout in layouts]
            if not self.has_free_angle:
                poses = [Pose(*pose) for pose in poses - np.median(poses, 0)]
            aligned = np.array(list(map(align_plane, layouts, poses, strict=True)))
            template = replace(self, layout=_normalize(aligned.mean(0)))
        cosines = np.tensordot(aligned, aligned, ((1, 2), (1, 2)))
        return template, float(
            (cosines.sum() - cosines.trace()) / max(cosines.size - len(poses), 1)
        )

    @cached_property
    def _filters(self) -> tuple[Array, Array, Array]:
        angles = FREE_ANGLES if self.has_free_angle else FIXED_ANGLES
        spectra = rfft2(np.array([align_plane(self.layout, Pose(-angle)) for angle in angles]))
        shifts = np.fft.fftfreq(SIDE, 0.5)
        motions = np.hypot(shifts[:, None], shifts)[None]
        if not self.has_free_angle:
            motions = motions + (angles[:, None, None] / angles[-1]) ** 2
        return angles, spectra.conj(), (1 - MOTION_PENALTY * motions).astype(np.float32)


def compute_layout(luma: Array) -> Array:
    """Return the high-pass content of an H×W image, centered on a square and of norm 1."""
    shape = get_layout_shape(luma.shape)
    cells = resize_planes(luma[..., None], shape)[..., 0].astype(np.float32)
    cells -= blur_map(cells, HIGH_PASS_SIGMA)
    return _normalize(np.pad(cells, [((SIDE - length) // 2,) * 2 for length in shape]))


def get_layout_shape(shape: Sequence[int]) -> list[int]:
    """Return the even number of cells that the height and the width of a photo span."""
    return [2 * max(round(SIDE / 2 * length / max(shape[:2])), 1) for length in shape[:2]]


def align_plane(plane: Array, pose: Pose, mode: str = "constant") -> Array:
    """Resample an H×W plane in the template's coordinates. `mode` fills what lies outside it."""
    center = (np.array(plane.shape) - 1) / 2
    return affine_transform(
        plane, pose.rotation, center + pose.to_photo(-center), order=1, mode=mode
    )


def _normalize(layout: Array) -> Array:
    return layout / (np.linalg.norm(layout) + np.float32(1e-2))
