"""Measurement of a detector's recall, on gross faults that are planted in calibration samples."""

from dataclasses import replace

import numpy as np

from oddbits.core.kind import Corruption
from oddbits.core.space import Batch
from oddbits.numerics.sampling import compute_content_keys
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.samples import score_batch


def corrupt_samples(batch: Batch, corruption: Corruption, rng: np.random.Generator) -> Batch:
    """Apply `corruption`, and drop the unchanged samples, which are still inliers."""
    corrupted = corruption.apply(batch, rng)
    pairs = zip(compute_content_keys(batch), compute_content_keys(corrupted), strict=True)
    return corrupted[[before != after for before, after in pairs]]


def add_planted_faults(fitted: FittedDetector, batch: Batch, seed: int) -> FittedDetector:
    """Return a copy of `fitted` with the p-values of corrupted copies of the last of `batch`."""
    rng, p_values = np.random.default_rng(seed), {}
    originals = batch[-count_planted_samples(fitted) :]
    for corruption in fitted.kind.get_corruptions():
        if corruption.is_gross and len(corrupted := corrupt_samples(originals, corruption, rng)):
            evidence = score_batch(fitted, corrupted, "measuring recall")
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
