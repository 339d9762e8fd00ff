"""Feedback on photos."""

import numpy as np

from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.kinds.image.feedback import ImageAdapter

QUANTILES = (1, 0.998, 0.99, 0.95, 0.5)
MAP_FLOOR = 0.1


class PhotoAdapter(ImageAdapter):
    """A defect is too small to change the pixels of a photo much, so its maps describe it."""

    kind_name = "photo"

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        """Return quantiles of each map, and the position of the peak of the first."""
        if not (keys := sorted(key for key in evidence if key.endswith(".maps"))):
            return super().compute_features(batch, evidence)
        parts = [np.quantile(evidence[key], QUANTILES, (2, 3)) for key in keys]
        quantiles = np.concatenate(parts, 2).swapaxes(0, 1).reshape(len(batch), -1)
        maps = evidence[keys[0]][:, 0]
        peaks = np.unravel_index(maps.reshape(len(batch), -1).argmax(1), maps.shape[1:])
        return np.column_stack([np.log(quantiles.clip(0) + MAP_FLOOR), *peaks])
