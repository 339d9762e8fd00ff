"""The description of a region of the drift baseline."""

import numpy as np

from oddbits.calibration.baseline import Change, DriftBaseline
from oddbits.core.kind import DriftFeature


def describe_region(feature: DriftFeature, baseline: DriftBaseline, region: int) -> str:
    """Describe the values of `feature` in the region with this index, such as `above 70`."""
    change, start = baseline.change[region], baseline.start[region]
    if change in (Change.HIGHER, Change.LOWER):
        bound = float(start if change == Change.HIGHER else baseline.stop[region])
        if step := feature.resolution:  # The bound includes the tolerance for rounding errors.
            bound = float(f"{np.rint(bound / step) * step:.15g}")
        return f"{'above' if change == Change.HIGHER else 'below'} {feature.format_value(bound)}"
    if np.isfinite(start):
        return f"is {feature.format_value(start)}"
    return "is missing" if np.isnan(start) else "is new or unreadable"
