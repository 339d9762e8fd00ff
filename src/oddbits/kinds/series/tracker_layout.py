"""The statistics of `Tracker`, and the records that its kernel reads and writes."""

import numpy as np

STATISTIC_COUNT = 8
INNOVATION, RESIDUAL, LEVEL_4, LEVEL_16, ENERGY, QUIETNESS, FLATNESS, MAGNITUDE = range(8)
"""The absolute error of an AR(1) forecast and of the baseline; the moving means of the latter over
4 and 16 rows; the moving root mean square of the former, and 1 minus the moving mean of its log
square; the square root of the number of repeats; and the absolute standardized value."""
STATISTIC_CHANGES = (0, 0, 2, 2, 4, 5, 6, 0)
"""For each statistic, the index into `DESCRIPTIONS` of the change that it measures."""
ADOPTION_LENGTH = 48
"""The number of rows after which an incident that continues becomes the baseline."""

STATE_DTYPE = np.dtype(
    [
        # The fit.
        *[(name, float) for name in ("scale", "correlation", "innovation_scale")],
        *[(name, float, STATISTIC_COUNT) for name in ("floors", "margins")],
        # The baseline of the residual is level + gain × (seasonal mean − anchor).
        *[(name, float) for name in ("level", "gain", "anchor", "gain_variance")],
        # The level, gain and anchor before a lasting change, and the rows until they expire.
        ("origin", float, 3),
        ("origin_lifetime", np.int64),
        # The moving averages, and the last error.
        *[(name, float, 3) for name in ("means", "energies")],
        *[(name, float) for name in ("activity", "error")],
        *[
            (name, float, STATISTIC_COUNT)
            for name in ("peaks", "thresholds", "maxima", "previous_maxima")
        ],
        # The rows of the open incident, those since its last excess, and those of the block.
        *[(name, np.int64) for name in ("age", "calm_count", "block_age")],
        # The rows before the block, including the training rows.
        ("row_count", float),
        # The seasonal mean, error, innovation, residual and scale of each row of the incident.
        ("incident", np.float32, (5, ADOPTION_LENGTH + 16)),
    ]
)
OUTPUT_DTYPE = np.dtype(
    [
        ("novelty", np.float32),  # The largest ratio of a statistic to its threshold.
        ("activity", np.float32),  # The moving mean of log(1 + novelty²).
        ("baseline", np.float32),  # The expected residual.
        ("tolerance", np.float32),  # The deviation from it at which a single row has novelty 1.
        ("change", np.int16),  # An index into `DESCRIPTIONS`.
        ("is_baseline", np.int16),  # Whether a new baseline is adopted after this row.
    ]
)
