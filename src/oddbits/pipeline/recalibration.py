"""Replacement of a fitted detector's calibration set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.calibration.conformal import Calibration
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.files import spool_pipe
from oddbits.numerics.sampling import sample_reservoir
from oddbits.pipeline.baseline import add_drift_baseline
from oddbits.pipeline.batches import add_batch_history
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.fitting import MIN_SAMPLE_COUNT, compute_calibration_statistics

MAX_SAMPLE_COUNT = 200_000
MAX_FEATURE_VALUE_COUNT = 2**24


def recalibrate(fitted: FittedDetector, data: Any, options: ReadOptions) -> FittedDetector:
    """Return a copy calibrated on `data`, which must be disjoint from the training data.

    The batches of `data` replace the past batches. They are counted in the regions of the new
    drift baseline, which takes a second pass.
    """
    with spool_pipe(data, fitted.kind.batch_column is not None) as source:
        calibrated = _calibrate_samples(fitted, source, options)
        if fitted.batch_history is None and not (fitted.kind.batch_column or options.batch):
            return calibrated
        return add_batch_history(calibrated, source, options)


def _calibrate_samples(fitted: FittedDetector, data: Any, options: ReadOptions) -> FittedDetector:
    batches = (chunk.batch for chunk in fitted.read(data, options) if len(chunk.batch))
    max_count = options.sample or min(
        MAX_SAMPLE_COUNT, MAX_FEATURE_VALUE_COUNT // len(fitted.kind.drift_features)
    )
    chunks = (_compute_records(fitted, batch) for batch in batches)
    records, _ = sample_reservoir(chunks, max_count, options.seed, _concatenate_records)
    if (count := len(records)) < MIN_SAMPLE_COUNT:
        raise OddbitsError(
            f"calibrating needs at least {MIN_SAMPLE_COUNT} readable samples, not {count}"
        )
    statistics = {name: np.array(records[name]) for name in records.dtype.names or ()}
    features = statistics.pop("drift_features")
    calibration = Calibration.from_scores(statistics["score"], statistics["dimensions"], "held-out")
    fitted = replace(fitted, calibration=calibration, calibration_statistics=statistics)
    return add_drift_baseline(fitted, features, np.arange(count))


def _compute_records(fitted: FittedDetector, batch: Batch) -> Array:
    """Return a structured array of each sample's calibration statistics and drift features."""
    columns = compute_calibration_statistics(fitted.score, fitted.compute_evidence(batch))
    columns["drift_features"] = fitted.kind.compute_drift_features(batch)
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype)


def _concatenate_records(chunks: Sequence[Array]) -> Array:
    return np.concatenate(chunks) if chunks else np.zeros(0)
