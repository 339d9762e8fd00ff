"""The layout of a `series` batch: one record of causal features for each row.

The residual is a value minus its seasonal mean, and the innovation is the value minus its one-step
forecast. Each is divided by its root mean square in the training data.
"""

import numpy as np

SHAPE_VIEWS = ("moments", "range")
"""A window is described by its mean and standard deviation, and by its minimum and maximum."""
SHAPE_LENGTHS = (4, 16, 64, 128)
CHANGES = {
    "value": 3.3,  # Standardized.
    "innovation": 3.3,
    "innovation_4": 3.3,  # The sum of the last 4 innovations, divided by 2.
    "residual": 3.3,
    "level_16": 0.8,  # The mean of the last 16 residuals.
    "level_64": 0.4,
    "level_change": 0.8,  # `level_16` in standard deviations of the stream's own past.
    "log_energy_16": 1.2,  # The logarithm of the mean of the last 16 squared innovations.
    "log_energy_64": 0.6,
    "repeats": 1.5,  # The square root of the number of consecutive near repeats of the value.
    "peak": 4.5,  # The largest absolute innovation of the last 128.
}
"""Statistics of each channel, with the deviation that white noise reaches once in 1,000 rows."""


def build_row_dtype(channel_count: int) -> np.dtype:
    """Return the record type. Differences and errors are in standard deviations of the channel."""
    shapes = {
        "value": (channel_count,),
        "error": (channel_count,),  # The value minus its forecast. NaN if it is missing.
        "difference": (channel_count,),  # The value minus the last observed one.
        "difference_scale": (channel_count,),  # The moving mean of earlier nonzero |differences|.
        "repeat_rate": (channel_count,),  # The moving fraction of earlier differences that are 0.
        "changes": (len(CHANGES), channel_count),  # NaN if unavailable.
        "shapes": (len(SHAPE_VIEWS), len(SHAPE_LENGTHS), 2, channel_count),  # NaN if incomplete.
        "past_distances": (len(SHAPE_VIEWS),),  # Squared, to the stream's nearest earlier shape.
        # The outputs of `Tracker`.
        "novelty": (channel_count,),
        "activity": (channel_count,),
        "change": (channel_count,),
        "is_baseline": (channel_count,),
        "band": (3, channel_count),  # The low, expected and high value, in the channel's unit.
    }
    return np.dtype([(name, np.float32, shape) for name, shape in shapes.items()])
