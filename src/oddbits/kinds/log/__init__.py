"""Log records."""

from oddbits.kinds.log import numbers, score, severity
from oddbits.kinds.log.kind import Log

__all__ = ["Log", "numbers", "score", "severity"]
