"""Evaluation without labels: the false-alarm rate, and the detection rates of corruptions."""

__lazy_modules__ = ["scipy.stats"]

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.stats import betabinom

from oddbits.analysis.formatting import Summary, describe_subsample, format_percent, format_table
from oddbits.calibration.conformal import Calibration
from oddbits.core.kind import Corruption
from oddbits.core.options import ReadOptions
from oddbits.core.segments import detach_segments
from oddbits.core.space import Array, Batch
from oddbits.numerics.ranking import auroc
from oddbits.pipeline import FittedDetector
from oddbits.pipeline.recall import corrupt_samples
from oddbits.pipeline.samples import SampleScores, Subsample, score_batch

MAX_INLIER_COUNT = 5_000
MIN_DETECTION_RATE = 0.5
"""A corruption with a lower detection rate is undetected."""
MISCALIBRATION_ALPHA = 0.005
"""The probability with which a valid calibration is reported as invalid."""
LIMITATION = (
    "These corruptions are synthetic, so they cannot show that real faults are detected, least of "
    "all smaller or fainter ones: score known faulty samples to measure that."
)


@dataclass(frozen=True)
class DetectionRates:
    """The fraction of `samples` that is flagged by the detector, and by raw likelihood."""

    samples: SampleScores
    detector: float
    likelihood: float | None
    """None if the model has no likelihood."""

    @classmethod
    def compute(
        cls, fitted: FittedDetector, batch: Batch, segments: Array | None, alpha: float, task: str
    ) -> Self:
        """Score encoded samples. Raw likelihood is calibrated on the detector's calibration set."""
        evidence = score_batch(fitted, batch, task, segments)
        baseline = fitted.calibration_statistics

        def compute_rate(calibration: Calibration, scores: Array) -> float:
            p_values = calibration.compute_p_values(scores, evidence["dimensions"])
            return float(np.mean(p_values <= alpha))

        samples, likelihood_rate = SampleScores.from_evidence(fitted, evidence), None
        surprisal = SampleScores.from_evidence(fitted, baseline).surprisal
        if samples.surprisal is not None and surprisal is not None:
            scheme = fitted.calibration.scheme
            calibration = Calibration.from_scores(surprisal, baseline["dimensions"], scheme)
            likelihood_rate = compute_rate(calibration, samples.surprisal)
        return cls(samples, compute_rate(fitted.calibration, samples.score), likelihood_rate)


@dataclass(frozen=True)
class CorruptionResult:
    """The detection of one corruption, over the samples that it changes."""

    name: str
    effect: str
    used_in_training: bool
    """Whether the score was fitted on this corruption, which makes its rate optimistic."""
    rates: DetectionRates
    detector_auroc: float
    likelihood_auroc: float | None

    @property
    def is_undetected(self) -> bool:
        return self.rates.detector < MIN_DETECTION_RATE

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "effect": self.effect,
            "taught": self.used_in_training,
            "items": len(self.rates.samples),
            "caught": self.rates.detector,
            "likelihood_caught": self.rates.likelihood,
            "detector_auroc": self.detector_auroc,
            "likelihood_auroc": self.likelihood_auroc,
        }


@dataclass(frozen=True, repr=False)
class CheckResult(Summary):
    """A detector's flag rates on held-out inliers, and on corrupted copies of them."""

    kind: str
    model: str
    method: str
    model_id: str
    alpha: float
    false_alarms: DetectionRates
    most_by_chance: float
    """The false-alarm rate that a valid calibration exceeds with `MISCALIBRATION_ALPHA`."""
    corruptions: Sequence[CorruptionResult]
    total_count: int
    """The number of readable samples in the data."""
    error_count: int
    notes: Sequence[str]

    @property
    def calibrated(self) -> bool:
        return self.false_alarms.detector <= self.most_by_chance

    @property
    def blind_spots(self) -> list[str]:
        """The names of the undetected corruptions."""
        return [corruption.name for corruption in self.corruptions if corruption.is_undetected]

    @property
    def verdict(self) -> str:
        text = (
            f"The detector flags {format_percent(self.false_alarms.detector)} of this data at "
            f"alpha={self.alpha:.3g}, "
        )
        if self.calibrated:
            text += "which is within sampling error."
        else:
            text += (
                "which is more than sampling error explains: it differs from the training data. "
                "If this data is the new baseline, calibrate on it."
            )
        if not (count := len(self.corruptions)):
            return text
        text += f" It detects {count - len(self.blind_spots)} of {count} corruptions"
        if self.false_alarms.likelihood is not None:
            rates = (corruption.rates.likelihood or 0 for corruption in self.corruptions)
            text += f", and raw likelihood {sum(rate >= MIN_DETECTION_RATE for rate in rates)}"
        return f"{text}. Undetected: {', '.join(self.blind_spots) or 'none'}. {LIMITATION}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "model_id": self.model_id,
            "kind": self.kind,
            "model": self.model,
            "method": self.method,
            "items": self.total_count,
            "measured": len(self.false_alarms.samples),
            "errors": self.error_count,
            "alpha": self.alpha,
            "false_alarm_rate": self.false_alarms.detector,
            "likelihood_false_alarm_rate": self.false_alarms.likelihood,
            "most_by_chance": self.most_by_chance,
            "calibrated": self.calibrated,
            "corruptions": [corruption.to_dict() for corruption in self.corruptions],
            "blind_spots": self.blind_spots,
            "verdict": self.verdict,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        def format_rates(rates: DetectionRates) -> list[str]:
            return [format_percent(rates.detector), format_percent(rates.likelihood)]

        rows = [
            ["flagged", "", "detector", "raw likelihood", ""],
            ["unmodified", "", *format_rates(self.false_alarms), ""],
        ]
        for result in self.corruptions:
            tags = ["trained on"] * result.used_in_training + ["undetected"] * result.is_undetected
            rows.append([result.name, result.effect, *format_rates(result.rates), ", ".join(tags)])
        counts = len(self.false_alarms.samples), self.total_count, self.error_count
        lines = [self.verdict, "", format_table(*rows), "", describe_subsample(*counts)]
        return "\n".join([*lines, *self.notes])


def check_detector(
    fitted: FittedDetector, data: Any, options: ReadOptions, alpha: float | None = None
) -> CheckResult:
    """Score inliers that were not used in the fit, unmodified and under each corruption.

    Args:
        fitted: The detector.
        data: The held-out inliers.
        options: How to read and subsample `data`.
        alpha: The significance level; by default, the detector's.
    """
    alpha = fitted.resolve_alpha(alpha)
    subsample = Subsample.read(fitted, data, options, MAX_INLIER_COUNT)
    segments = subsample.segments
    false_alarms = DetectionRates.compute(fitted, subsample.batch, segments, alpha, "scoring")
    rng = np.random.default_rng(options.seed)
    rows = rng.permutation(len(subsample.batch))[: fitted.kind.max_corrupted_count]
    originals, segments = subsample.batch[rows], None if segments is None else segments[rows]
    results, skipped = [], []
    corrupted_batches = chain(
        (
            (item, corrupt_samples(originals, item, rng, segments))
            for item in fitted.kind.get_corruptions()
        ),
        (
            (item, detach_segments(records))
            for item, records in fitted.kind.corrupt_input(data, fitted.resolve_options(options))
        ),
    )
    for corruption, (corrupted, names) in corrupted_batches:
        if len(corrupted):
            rates = DetectionRates.compute(fitted, corrupted, names, alpha, corruption.name)
            results.append(_evaluate_corruption(fitted, corruption, false_alarms.samples, rates))
        else:
            skipped.append(corruption.name)
    return CheckResult(
        kind=fitted.kind.name,
        model=fitted.model,
        method=fitted.method,
        model_id=fitted.model_id,
        alpha=alpha,
        false_alarms=false_alarms,
        most_by_chance=_compute_max_rate(fitted.calibration, alpha, len(subsample.batch)),
        corruptions=results,
        total_count=subsample.total_count,
        error_count=subsample.error_count,
        notes=[f"Skipped, since they change no sample: {', '.join(skipped)}."] if skipped else [],
    )


def _evaluate_corruption(
    fitted: FittedDetector, corruption: Corruption, inliers: SampleScores, rates: DetectionRates
) -> CorruptionResult:
    outliers, likelihood_auroc = rates.samples, None
    if inliers.surprisal is not None and outliers.surprisal is not None:
        likelihood_auroc = auroc(inliers.surprisal, outliers.surprisal)
    return CorruptionResult(
        name=corruption.name,
        effect=corruption.effect,
        used_in_training=corruption.used_in_training and bool(fitted.score.corrupted_needs),
        rates=rates,
        detector_auroc=auroc(inliers.score, outliers.score),
        likelihood_auroc=likelihood_auroc,
    )


def _compute_max_rate(calibration: Calibration, alpha: float, sample_count: int) -> float:
    """Return the upper `MISCALIBRATION_ALPHA` quantile of the observed false-alarm rate.

    The true rate under n calibration samples is Beta(l, n + 1 − l), with l = ⌊(n + 1)α⌋.
    """
    size = len(calibration) + 1
    rank = np.count_nonzero(np.arange(1, size) / size <= alpha)
    cdf = betabinom.pmf(np.arange(sample_count + 1), sample_count, rank, size - rank).cumsum()
    return int(np.sum(cdf < 1 - MISCALIBRATION_ALPHA)) / sample_count
