"""Photos, which are scored in patches."""

from oddbits.kinds.photo import score

__all__ = ["score"]
