"""Log records."""

from oddbits.kinds.log import known, numbers, score, severity
from oddbits.kinds.log.kind import Log

__all__ = ["Log", "known", "numbers", "score", "severity"]
