"""The geometry of the outline grid, which its torch graph and its CPU kernel share.

A grid has a plane for each edge direction, then for each colour channel. Its features are its
values in the order plane, row, column.
"""

from typing import Any

import numpy as np

from oddbits.core.space import Array

GRID_SIZE = 5
CELL_COUNT = GRID_SIZE**2
DIRECTION_COUNT = 8
COMPONENT_COUNT = 128
HIDDEN_WIDTH = 192
ROTATION_COUNT = 4
ROTATION_CHROMA_GAIN = 4
GROUP_SIZE = 64
"""Angles are averaged over groups of this many training points, to limit an outlier's effect."""
MIN_SQUARED_NORM = 1e-2
STRENGTH_FLOOR = 0.01
"""Added to the local edge strength by which the edge planes are divided."""

_ANGLES = np.arange(DIRECTION_COUNT) * (2 * np.pi / DIRECTION_COUNT)
DIRECTION_FILTERS = np.column_stack(
    [np.cos(_ANGLES), np.sin(_ANGLES), np.full(DIRECTION_COUNT, -0.7)]
).astype(np.float32)
"""Weights of a gradient's x, y and length: the excess of its cosine over cos 45°."""


def count_features(channel_count: int) -> int:
    return (DIRECTION_COUNT + channel_count) * CELL_COUNT


def count_groups(point_count: int) -> int:
    """Return the number G of groups. The training point with index i is in group i mod G."""
    return max(1, point_count // GROUP_SIZE)


def compute_pooling_weights(length: int) -> Array:
    """Return the GRID_SIZE × `length` triangular weights that average one axis into cells."""
    centres = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    distances = np.abs((np.arange(length) + 0.5) / length - centres[:, None]) * GRID_SIZE
    weights = (1 - distances).clip(min=1e-6)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def compute_rotation_indices(channel_count: int) -> Array:
    """Return the ROTATION_COUNT × F indices that select the features of each rotated image."""
    indices = np.arange(count_features(channel_count)).reshape(-1, GRID_SIZE, GRID_SIZE)
    edges, colours = np.split(indices, [DIRECTION_COUNT])
    rotations = []
    for rotation in range(ROTATION_COUNT):
        rolled = np.roll(edges, -rotation * DIRECTION_COUNT // ROTATION_COUNT, 0)
        rotations.append(np.rot90(np.concatenate([rolled, colours]), rotation, (1, 2)).ravel())
    return np.array(rotations)


def scale_chroma(features: Any, gain: float) -> Any:
    """Amplify chroma, which varies less than luma, in a contiguous N×F array or tensor.

    `features` is overwritten. The map is linear and symmetric.
    """
    colours = features.reshape(len(features), -1, CELL_COUNT)[:, DIRECTION_COUNT:]
    colours += (gain - 1) * (colours - colours.mean(1)[:, None])
    return features


def compute_weight_shapes(channel_count: int, point_count: int) -> dict[str, tuple[int, ...]]:
    feature_count = count_features(channel_count)
    return {
        "rotation_classifier.0.weight": (HIDDEN_WIDTH, feature_count),
        "rotation_classifier.0.bias": (HIDDEN_WIDTH,),
        "rotation_classifier.2.weight": (ROTATION_COUNT, HIDDEN_WIDTH),
        "rotation_classifier.2.bias": (ROTATION_COUNT,),
        "channel_mean": (DIRECTION_COUNT + channel_count, 1, 1),
        "channel_std": (DIRECTION_COUNT + channel_count, 1, 1),
        "projection": (feature_count, COMPONENT_COUNT),
        "mean_grid": (feature_count,),
        "training_points": (COMPONENT_COUNT, point_count),
    }
