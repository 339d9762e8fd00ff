"""The density of a pretrained encoder's embeddings."""

from oddbits.models.pretrained.model import Pretrained

__all__ = ["Pretrained"]
