"""The checks of feedback that the tests of every kind share."""

import numpy as np
from sklearn.base import clone

import oddbits
from oddbits.core.options import ReadOptions
from oddbits.io.feedback import FeedbackFile
from oddbits.pipeline.feedback.samples import extract_samples


def compute_flag_rate(detector, data):
    return detector.assess(data).flagged.mean()


def write_marks(path, detector, data, label, selections=None):
    """Mark samples of `data`, by default all of them, as the review page does."""
    result = detector.assess(data)
    selections = range(len(result)) if selections is None else selections
    samples = extract_samples(detector.fitted_, data, ReadOptions(), result, selections)
    FeedbackFile(path).add_marks(samples, label)


def check_feedback(directory, base, training, normal, known, similar, other, accepted, variants):
    """Fit `base` again with a feedback file, and check both error rates after a save and a load.

    `similar` has the fault of `known`, and `other` has another one. `variants` are close to
    `accepted`. Returns the loaded detector.
    """
    path = directory / "feedback.jsonl"
    write_marks(path, base, known, "real")
    write_marks(path, base, accepted, "fine")
    clone(base).fit(training, feedback=path).save(directory / "model.oddbits")
    detector = oddbits.load(directory / "model.oddbits")

    result, alpha = detector.assess(normal), base.alpha
    assert result.flagged.mean() <= alpha + 3 * np.sqrt(
        alpha / len(result) + alpha / len(base.fitted_.calibration)
    )
    result = detector.assess(similar)
    assert 1 - result.flagged.mean() < 0.67 * (1 - compute_flag_rate(base, similar))
    assert np.mean([row[0].change == "known" for row in result.findings[result.flagged]]) > 0.5
    result = detector.assess(other)
    assert result.flagged.mean() >= 0.9
    assert np.mean(["resembles" in reason for reason in result.reason]) <= 0.2
    assert compute_flag_rate(base, accepted) > 0.5
    assert compute_flag_rate(detector, accepted) == 0
    assert compute_flag_rate(base, variants) > 0.5
    assert compute_flag_rate(detector, variants) <= 0.1
    return detector
