"""Wrappers for a user's own trained model, which oddbits evaluates and never trains."""

from oddbits.models.external.classifier import Classifier
from oddbits.models.external.density import Density, as_model

__all__ = ["Classifier", "Density", "as_model"]
