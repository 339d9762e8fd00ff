"""The model of overall shape and colour."""

from oddbits.kinds.image.outline.model import Outline

__all__ = ["Outline"]
