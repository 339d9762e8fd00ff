"""Time series with one or many channels."""

from oddbits.kinds.series.kind import Series

__all__ = ["Series"]
