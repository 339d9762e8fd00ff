"""Images, from files, arrays and PIL objects."""

from oddbits.kinds.image import adaptive, outline, score
from oddbits.kinds.image.kind import Images

__all__ = ["Images", "adaptive", "outline", "score"]
