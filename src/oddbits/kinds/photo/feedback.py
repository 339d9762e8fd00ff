"""Feedback on photos."""

import numpy as np
from scipy.ndimage import gaussian_filter

from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.kinds.image.feedback import ImageAdapter, pool_cells

SIGMAS = (0, 1, 2.5)
"""The smoothing scales, in map cells, at which the peak of each map is a feature."""
GRID_SIZE = 8
MAP_FLOOR = 0.1


class PhotoAdapter(ImageAdapter):
    """A defect is too small to change the pixels of a photo much, so its maps describe it."""

    kind_name = "photo"
    variant_tolerance = 1.5

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        """Return the log peaks of each map, and of each cell of a grid over a model's first map."""
        parts = []
        for key in sorted(key for key in evidence if key.endswith(".maps")):
            smoothed = [gaussian_filter(evidence[key], sigma, axes=(2, 3)) for sigma in SIGMAS]
            cells = pool_cells(smoothed[1][:, 0], GRID_SIZE, np.maximum)
            parts += [*(maps.max((2, 3)) for maps in smoothed), cells.reshape(len(batch), -1)]
        if not parts:
            return super().compute_features(batch, evidence)
        return np.log(np.hstack(parts, dtype=np.float64).clip(0) + MAP_FLOOR)
