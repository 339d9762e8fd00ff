"""The rule that turns p-values into flags."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Self

import numpy as np

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.fdr import (
    compute_confident_threshold,
    compute_fdr_threshold,
    compute_min_confident_alpha,
    compute_p_value_bounds,
    count_required_samples,
)
from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.core.result import Result
from oddbits.core.space import Array

EXPLANATION_ALPHA = 0.01
"""If nothing is selected under `fdr`, samples up to this p-value keep their reasons."""


@dataclass(frozen=True)
class DecisionRule:
    """Controls the false-alarm rate or the false-discovery rate, on average or with confidence."""

    calibration: Calibration
    threshold: float
    """Samples with p ≤ `threshold` are flagged. Under `fdr` it bounds the final threshold."""
    alpha: float | None
    fdr: float | None = None
    confidence: float | None = None

    @classmethod
    def build(
        cls,
        calibration: Calibration,
        default_alpha: float,
        alpha: float | None = None,
        fdr: float | None = None,
        confidence: float | None = None,
    ) -> Self:
        """Build the rule. Without `alpha` or `fdr`, use the nearest attainable `default_alpha`.

        Raises:
            OddbitsError: If the requested rate needs more calibration samples than there are.
        """
        if confidence is not None:
            validate_probability("confidence", confidence)
        if fdr is not None:
            if alpha is not None:
                raise OddbitsError("give alpha or fdr, not both")
            threshold = calibration.validate_alpha(validate_probability("fdr", fdr))
            return cls(calibration, threshold, None, fdr, confidence)
        if alpha is not None:
            rate = calibration.validate_alpha(alpha)
        else:
            rate = calibration.clip_alpha(default_alpha)
        if confidence is None:
            return cls(calibration, rate, rate)
        if alpha is None:
            rate = max(rate, compute_min_confident_alpha(calibration, confidence))
        if not (threshold := compute_confident_threshold(calibration, rate, confidence)):
            required_count = count_required_samples(calibration, rate, confidence)
            raise OddbitsError(
                f"alpha={rate:g} with confidence={confidence:g} "
                f"{calibration.describe_shortfall(required_count)}; raise alpha, lower the "
                "confidence, or calibrate on more data"
            )
        return cls(calibration, threshold, rate, None, confidence)

    def apply(self, results: Iterable[Result]) -> Iterator[Result]:
        """Yield results that were scored at `threshold`, with their final flags.

        Under `fdr` the flags depend on every sample, so the results are first spooled to disk.
        """
        if self.fdr is None:
            yield from results
            return
        counts: Counter[float] = Counter()
        with TemporaryFile() as spool:
            for result in results:
                pickle.dump(result, spool)
                counts.update(count_p_values(result))
            threshold, end_offset = self.compute_final_threshold(counts), spool.tell()
            spool.seek(0)
            while spool.tell() < end_offset:
                yield self.apply_threshold(pickle.load(spool), threshold)

    def compute_final_threshold(self, counts_by_p_value: Mapping[float, int]) -> float:
        """Return the threshold under `fdr`, or 0 if nothing is selected."""
        p_values = np.array(sorted(counts_by_p_value))
        counts = np.array([counts_by_p_value[p_value] for p_value in p_values.tolist()], np.int64)
        return compute_fdr_threshold(p_values, counts, self.threshold, self._get_bounds(p_values))

    def apply_threshold(self, result: Result, threshold: float) -> Result:
        """Return `result` with the flags and reasons of a lower `threshold`."""
        max_explained = threshold or self.calibration.clip_alpha(EXPLANATION_ALPHA)
        result = result.clear_reasons(result.p_value > max_explained)
        return replace(result, flagged=~(result.p_value > threshold), alpha=threshold)

    def count_min_discoveries(self, sample_count: int) -> int:
        """Return how many samples must have the minimum p-value before any is selected."""
        min_bound = self._get_bounds(np.array([self.calibration.min_alpha]))[0]
        return int(np.ceil(min_bound * sample_count / self.threshold - 1e-9))

    def _get_bounds(self, p_values: Array) -> Array:
        if self.confidence is None:
            return p_values
        return compute_p_value_bounds(self.calibration, p_values, self.confidence)


def count_p_values(result: Result) -> dict[float, int]:
    """Count the readable samples by p-value. The calibration size bounds the number of keys."""
    p_values, counts = np.unique(result.p_value[result.status != "error"], return_counts=True)
    return dict(zip(p_values.tolist(), counts.tolist(), strict=True))
