"""Measurement of a detector's recall, on gross faults that are planted in calibration samples."""

from dataclasses import replace

import numpy as np

from oddbits.core.kind import Corruption
from oddbits.core.space import Array, Batch
from oddbits.numerics.sampling import compute_content_keys
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.samples import score_batch


def corrupt_samples(
    batch: Batch, corruption: Corruption, rng: np.random.Generator, segments: Array | None = None
) -> tuple[Batch, Array | None]:
    """Apply `corruption`. Return the changed samples, with their `segments`."""
    corrupted = corruption.apply(batch, rng)
    pairs = zip(compute_content_keys(batch), compute_content_keys(corrupted), strict=True)
    is_changed = np.array([before != after for before, after in pairs], bool)
    return corrupted[is_changed], None if segments is None else segments[is_changed]


def add_planted_faults(
    fitted: FittedDetector, batch: Batch, seed: int, segments: Array | None = None
) -> FittedDetector:
    """Return a copy of `fitted` with the p-values of corrupted copies of the last of `batch`."""
    rng, p_values = np.random.default_rng(seed), {}
    rows = slice(-count_planted_samples(fitted), None)
    originals, segments = batch[rows], None if segments is None else segments[rows]
    for corruption in fitted.kind.get_corruptions():
        if not corruption.is_gross:
            continue
        corrupted, corrupted_segments = corrupt_samples(originals, corruption, rng, segments)
        if len(corrupted):
            evidence = score_batch(fitted, corrupted, "measuring recall", corrupted_segments)
            p_values[corruption.name] = fitted.calibration.compute_p_values(
                evidence["score"], evidence["dimensions"]
            )
    return replace(fitted, planted_p_values=p_values)


def count_planted_samples(fitted: FittedDetector) -> int:
    """Return the number of samples in which each gross fault is planted."""
    return fitted.kind.max_corrupted_count // 4


def compute_recalls(fitted: FittedDetector, alpha: float) -> dict[str, float]:
    """Return the fraction of each planted fault that is flagged at `alpha`."""
    return {name: float(np.mean(p <= alpha)) for name, p in fitted.planted_p_values.items()}
