"""A pretrained causal language model as a reference model."""

from oddbits.models.language.model import Language

__all__ = ["Language"]
