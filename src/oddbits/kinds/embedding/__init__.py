"""Embeddings: vectors whose direction represents a sample."""

from oddbits.kinds.embedding import directional, score
from oddbits.kinds.embedding.kind import Embeddings

__all__ = ["Embeddings", "directional", "score"]
