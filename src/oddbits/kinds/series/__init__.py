"""Time series with one or many channels."""

from oddbits.kinds.series import forecast, persistence, score
from oddbits.kinds.series.kind import Series

__all__ = ["Series", "forecast", "persistence", "score"]
