"""The only driver: plan, split, fit, calibrate and score."""

from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.fitting import fit_detector
from oddbits.pipeline.plan import DetectorConfig
from oddbits.pipeline.recalibration import recalibrate
from oddbits.pipeline.stream import score_all, score_stream

__all__ = [
    "DetectorConfig",
    "FittedDetector",
    "fit_detector",
    "recalibrate",
    "score_all",
    "score_stream",
]
