"""The past batches of format 3."""

import math
from dataclasses import dataclass

from oddbits.calibration.history import BatchHistory


@dataclass(eq=False)
class ExactBatchHistory(BatchHistory, tag="legacy.drift.exact-history"):
    """Its moments include stray values, and its two-sample test assumes independent rows."""

    stray_distance = math.inf
    max_dispersion = 1.0
