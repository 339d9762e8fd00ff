"""Time series with one or many channels."""

from oddbits.kinds.series import fleet, forecast, persistence, score
from oddbits.kinds.series.kind import Series

__all__ = ["Series", "fleet", "forecast", "persistence", "score"]
