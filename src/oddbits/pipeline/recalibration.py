"""Replacement of a fitted detector's calibration set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.calibration.screening import build_calibration, describe_outlying_samples
from oddbits.calibration.segments import find_outlying_in_segments
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.score import select_rows
from oddbits.core.segments import attach_segments, detach_segments, factorize_segments
from oddbits.core.space import Array, Batch
from oddbits.io.files import spool_pipe
from oddbits.numerics.sampling import sample_reservoir
from oddbits.pipeline.baseline import add_drift_baseline
from oddbits.pipeline.batches import add_batch_history
from oddbits.pipeline.calibrating import select_calibration_statistics
from oddbits.pipeline.categories import describe_unequal_rates
from oddbits.pipeline.fitted import FittedDetector, clip_scores
from oddbits.pipeline.fitting import MIN_SAMPLE_COUNT
from oddbits.pipeline.recall import add_planted_faults, compute_recalls, count_planted_samples
from oddbits.pipeline.segments import select_pooled_rows

MAX_SAMPLE_COUNT = 200_000
MAX_FEATURE_VALUE_COUNT = 2**24
MAX_RECALL_LOSS = 0.5


class RefitRequiredError(OddbitsError):
    """The new calibration samples are so unlike the training data that faults would pass."""


def recalibrate(fitted: FittedDetector, data: Any, options: ReadOptions) -> FittedDetector:
    """Return a copy calibrated on `data`, which must be disjoint from the training data.

    The batches of `data` replace the past batches. They are counted in the regions of the new
    drift baseline, which takes a second pass.

    Raises:
        RefitRequiredError: If the recall of a planted fault falls by over `MAX_RECALL_LOSS`.
    """
    with spool_pipe(data, fitted.kind.batch_column is not None) as source:
        calibrated = _calibrate_samples(fitted, source, options)
        if fitted.batch_history is None and not (fitted.kind.batch_column or options.batch):
            return calibrated
        return add_batch_history(calibrated, source, options)


def _calibrate_samples(fitted: FittedDetector, data: Any, options: ReadOptions) -> FittedDetector:
    latest: list[Batch] = []

    def read_records() -> Iterator[Array]:
        for chunk in fitted.read(data, options):
            if len(chunk.batch):
                samples = attach_segments(chunk.batch, segments := chunk.readable_segments)
                latest[:] = [np.concatenate([*latest, samples])[-planted_count:]]
                yield attach_segments(_compute_records(fitted, chunk.batch, segments), segments)

    planted_count = count_planted_samples(fitted)
    max_count = options.sample or min(
        MAX_SAMPLE_COUNT, MAX_FEATURE_VALUE_COUNT // len(fitted.kind.drift_features)
    )
    records, _ = sample_reservoir(read_records(), max_count, options.seed, _concatenate_records)
    if (count := len(records)) < MIN_SAMPLE_COUNT:
        raise OddbitsError(
            f"calibrating needs at least {MIN_SAMPLE_COUNT} readable samples, not {count}"
        )
    if not fitted.is_time_ordered:
        records = np.random.default_rng(options.seed).permutation(records)
    records, segments = detach_segments(records)
    statistics = {name: np.array(records[name]) for name in records.dtype.names or ()}
    codes = None if segments is None else factorize_segments(segments)[1]
    is_outlying = find_outlying_in_segments(statistics.pop("linear_score"), codes)
    dependence, segmentation = describe_outlying_samples(is_outlying), fitted.segmentation
    if segmentation and segments is not None:
        segmentation, scores = segmentation.recalibrate(
            statistics.pop("raw_scores"), segments, is_outlying
        )
        rows = select_pooled_rows(count)
        statistics = select_rows(statistics | {"score": scores}, rows)
        is_outlying = is_outlying[rows]
    features, scores = statistics.pop("drift_features"), statistics["score"]
    calibration = build_calibration(scores, statistics["dimensions"], is_outlying, "held-out")
    calibrated = replace(
        fitted,
        calibration=segmentation.wrap_calibration(calibration) if segmentation else calibration,
        calibration_statistics=statistics,
        dependence=dependence,
        backtest_p_values=None,
        segmentation=segmentation,
    )
    calibrated.dependence += describe_unequal_rates(calibrated, features)
    originals, segments = detach_segments(latest[0])
    calibrated = add_planted_faults(calibrated, originals, options.seed, segments)
    if not fitted.planted_p_values:  # Formats 1 to 3 hold none.
        fitted = add_planted_faults(fitted, originals, options.seed, segments)
    _validate_recall(fitted, calibrated)
    return add_drift_baseline(calibrated, features, np.arange(len(scores)))


def _validate_recall(fitted: FittedDetector, calibrated: FittedDetector) -> None:
    alpha = max(fitted.resolve_alpha(), calibrated.resolve_alpha())
    recalls = compute_recalls(fitted, alpha)
    for name, recall in compute_recalls(calibrated, alpha).items():
        if recalls.get(name, 0) - recall > MAX_RECALL_LOSS:
            raise RefitRequiredError(
                f"calibration stopped: the data holds so many samples that are new to the model "
                f"that its recall of the planted fault {name!r} would fall from "
                f"{recalls[name]:.0%} to {recall:.0%}; refit on data that includes them"
            )


def _compute_records(fitted: FittedDetector, batch: Batch, segments: Array | None) -> Array:
    """Return a structured array of each sample's calibration statistics and drift features."""
    evidence = fitted.compute_evidence(batch)
    scores = fitted.compute_pooled_scores(batch, evidence, segments)
    columns = select_calibration_statistics(evidence, scores)
    columns["linear_score"] = clip_scores(fitted.score.compute_linear_scores(evidence))
    columns["drift_features"] = fitted.kind.compute_drift_features(batch)
    if (segmentation := fitted.segmentation) and segments is not None:
        columns["raw_scores"] = segmentation.compute_raw_scores(
            fitted.kind, batch, columns["score"], segmentation.encode(segments)
        )
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype)


def _concatenate_records(chunks: Sequence[Array]) -> Array:
    return np.concatenate(chunks) if chunks else np.zeros(0)
