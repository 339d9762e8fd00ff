"""Detect samples that are unlike the training data, at a calibrated false-alarm rate."""

# scikit-learn takes a second to import, and most commands do not need it.
__lazy_modules__ = [
    "oddbits.core.finding",
    "oddbits.core.result",
    "oddbits.detector",
    "oddbits.models.external",
]

from oddbits.core.errors import OddbitsError
from oddbits.core.finding import Finding
from oddbits.core.result import Result
from oddbits.detector import Detector, auroc_scorer, compare, load
from oddbits.models.external import Classifier, Density

__all__ = [
    "Classifier",
    "Density",
    "Detector",
    "Finding",
    "OddbitsError",
    "Result",
    "auroc_scorer",
    "compare",
    "load",
]
