"""The statistics that the drift test compares: four of the detector's, and the kind's features."""

from dataclasses import replace

import numpy as np

from oddbits.calibration.baseline import DriftBaseline, DriftStatistic
from oddbits.core.kind import Chunk
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array
from oddbits.pipeline.fitted import MAX_SCORE, FittedDetector
from oddbits.pipeline.samples import SampleScores

STATISTIC_WEIGHTS = {"score": 0.35, "model bits": 0.15, "reference bits": 0.1, "ratio": 0.1}
"""Each statistic's fraction of the significance level. The kind's features divide the rest.

The order defines the stored `DriftBaseline.statistic_index`, so it must not change.
"""
ROUNDING_TOLERANCE = 1e-6
RESOLUTION_TOLERANCE = 1e-3
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def add_drift_baseline(
    fitted: FittedDetector,
    features: Array,
    groups: Array,
    in_sample_statistics: Evidence | None = None,
) -> FittedDetector:
    """Return a copy of `fitted` with the drift baseline of its N calibration samples.

    Args:
        fitted: A calibrated detector.
        features: The N×F drift features of the calibration samples.
        groups: Their N group indices.
        in_sample_statistics: Their statistics and `score` under the final fit, if they were
            cross-fitted. Cross-fitted statistics come from smaller training sets, and a large batch
            would detect that bias. These have the opposite bias, so the two bracket the truth.
    """
    versions = [fitted.calibration_statistics]
    if in_sample_statistics is not None:
        versions.append(in_sample_statistics)
    values = np.array([_stack_statistics(SampleScores.from_evidence(fitted, v)) for v in versions])
    _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    group_sizes, statistics = counts[group_indices], []
    for name, low, high in zip(STATISTIC_WEIGHTS, values.min(0), values.max(0), strict=True):
        low = low - ROUNDING_TOLERANCE * (1 + np.abs(low))
        high = high + ROUNDING_TOLERANCE * (1 + np.abs(high))
        if in_sample_statistics is None and name != "reference bits":
            # No duplicate of these was in training, but a new batch will repeat training samples.
            low = np.where(group_sizes > 1, low.clip(max=-MAX_SCORE), low)
        weight = STATISTIC_WEIGHTS[name]
        statistics.append(DriftStatistic(low, high, weight, one_sided=name == "score"))
    weight = (1 - sum(STATISTIC_WEIGHTS.values())) / features.shape[1]
    columns = np.ascontiguousarray(features.T)
    for feature, column in zip(fitted.kind.drift_features, columns, strict=True):
        margin = 0.0 if feature.levels else _compute_rounding_margin(column, feature.resolution)
        statistics.append(
            DriftStatistic(
                column - margin,
                column + margin,
                weight,
                feature.levels,
                is_cyclic=feature.is_cyclic,
            )
        )
    return replace(fitted, drift_baseline=DriftBaseline.fit(statistics, group_sizes))


def count_region_samples(fitted: FittedDetector, chunk: Chunk, result: Result) -> Array:
    """Return the chunk's sample count in each region. Unreadable samples have the highest score."""
    readable = result[result.status != "error"]
    features = fitted.kind.compute_drift_features(chunk.batch)
    return count_feature_regions(fitted, features, readable, len(result) - len(readable))


def count_feature_regions(
    fitted: FittedDetector, features: Array, readable: Result, error_count: int
) -> Array:
    """Return the region counts of N readable samples with N×F `features`, and of the errors."""
    baseline = fitted.drift_baseline
    counts = baseline.count_samples([*_stack_statistics(readable), *features.T])
    return counts + (baseline.statistic_index == 0) * error_count


def _compute_rounding_margin(values: Array, resolution: float) -> Array:
    """Return how far a cast to float32, or rounding errors, can move each value."""
    magnitudes = np.nan_to_num(np.abs(values), posinf=0)
    return FLOAT32_EPSILON * magnitudes + RESOLUTION_TOLERANCE * resolution


def _stack_statistics(samples: SampleScores | Result) -> Array:
    """Return 4×N values, in the order of `STATISTIC_WEIGHTS`."""
    values = np.array([samples.score, samples.model_bits, samples.reference_bits])
    score, model_bits, reference_bits = values.clip(-MAX_SCORE, MAX_SCORE)
    score = np.nan_to_num(score, nan=MAX_SCORE)
    return np.array([score, model_bits, reference_bits, model_bits - reference_bits])
