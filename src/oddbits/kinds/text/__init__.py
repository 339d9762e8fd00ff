"""Lines of text."""

from oddbits.kinds.text import score
from oddbits.kinds.text.kind import Text

__all__ = ["Text", "score"]
