"""The part of a fitted detector that makes its scores comparable between segments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.segments import SegmentCalibration, SegmentQuantiles, cross_fit_quantiles
from oddbits.core.segments import encode_segments, factorize_segments
from oddbits.core.space import Array
from oddbits.core.stored import Stored, learned

MAX_POOLED_COUNT = 20_000
"""The quantiles use every calibration sample, and the model file keeps at most this many."""


@dataclass(eq=False)
class Segmentation(Stored, tag="segmentation"):
    """The S segments of the training data, and the distribution of the score in each."""

    columns: list[str]
    """The value of the `segment` option."""
    names: list[str]
    sample_counts: Array
    """The size of each segment in the subsample of the data of the last `fit` or `calibrate`."""
    calibration_counts: Array = learned()
    quantiles: SegmentQuantiles = learned()

    @classmethod
    def from_samples(cls, columns: Sequence[str], segments: Array) -> Self:
        """Return an uncalibrated instance, given the segment name of each training sample."""
        names, codes = factorize_segments(segments)
        return cls(list(columns), names, np.bincount(codes))

    @cached_property
    def codes_by_name(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names)}

    def encode(self, segments: Array) -> Array:
        """Return the index in `names` of each sample's segment, or −1 for a new segment."""
        return encode_segments(segments, self.codes_by_name)

    def calibrate(self, scores: Array, segments: Array, is_outlying: Array) -> tuple[Self, Array]:
        """Return a copy with the quantiles of held-out `scores`, and their surprisals."""
        codes, segment_count = self.encode(segments), len(self.names)
        quantiles, surprisals = cross_fit_quantiles(scores, codes, segment_count, is_outlying)
        counts = np.bincount(codes, minlength=segment_count)
        return replace(self, calibration_counts=counts, quantiles=quantiles), surprisals

    def recalibrate(self, scores: Array, segments: Array, is_outlying: Array) -> tuple[Self, Array]:
        """Calibrate on new data. It may add segments, and one that it lacks keeps its quantiles."""
        names = [*self.names, *sorted(set(segments.tolist()) - self.codes_by_name.keys())]
        extended, surprisals = replace(self, names=names).calibrate(scores, segments, is_outlying)
        counts, quantiles = extended.calibration_counts.copy(), extended.quantiles
        absent = np.flatnonzero(counts == 0)
        quantiles.quantiles[absent] = self.quantiles.quantiles[absent]
        quantiles.slopes[absent] = self.quantiles.slopes[absent]
        counts[absent] = self.calibration_counts[absent]
        sample_counts = extended.calibration_counts
        return replace(extended, sample_counts=sample_counts, calibration_counts=counts), surprisals

    def normalize_scores(self, scores: Array, segments: Array | None) -> Array:
        """Return each score's surprisal in its segment. Without names, every segment is new."""
        codes = np.full(len(scores), -1) if segments is None else self.encode(segments)
        return self.quantiles(scores, codes)

    def wrap_calibration(self, calibration: Calibration) -> Calibration:
        """Add the guarantee in each segment to a calibration of surprisals."""
        sizes = np.unique(self.calibration_counts)
        return SegmentCalibration(calibration.strata, calibration.edges, calibration.scheme, sizes)


def select_pooled_rows(count: int) -> Array:
    """Return the ascending indices of the calibration samples that a segmented model keeps."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MAX_POOLED_COUNT])
