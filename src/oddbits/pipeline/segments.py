"""The part of a fitted detector that makes its scores comparable between segments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.segments import SegmentCalibration, SegmentQuantiles, cross_fit_quantiles
from oddbits.core.errors import OddbitsError
from oddbits.core.finding import Explanation, Finding
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.segments import encode_segments, factorize_segments
from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored, learned
from oddbits.pipeline.profiles import SegmentProfiles

MAX_POOLED_COUNT = 20_000
"""The quantiles use every calibration sample, and the model file keeps at most this many."""
LOG_WEIGHTS = np.log([0.75, 0.25])
"""The fractions of `alpha` for the detector's score, and for the statistic of the profiles."""
MIN_PROFILE_STATISTIC = math.log(4)
"""Below this, a sample is hardly rarer in its own segment than in the others."""


@dataclass(eq=False)
class Segmentation(Stored, tag="segmentation"):
    """The S segments of the training data, and the distribution of the raw scores in each.

    A sample has M raw scores: the detector's and, if there are `profiles`, their statistic.
    """

    columns: list[str]
    """The value of the `segment` option."""
    names: list[str]
    sample_counts: Array
    """The size of each segment in the subsample of the data of the last `fit` or `calibrate`."""
    profiles: SegmentProfiles | None = None
    quantiles: list[SegmentQuantiles] = field(default_factory=list)
    """One for each raw score."""
    calibration_counts: Array = learned()

    @classmethod
    def from_samples(cls, columns: Sequence[str], segments: Array) -> Self:
        """Return an uncalibrated instance, given the segment name of each training sample."""
        names, codes = factorize_segments(segments)
        if 2 * np.count_nonzero((counts := np.bincount(codes)) == 1) > len(codes):
            raise OddbitsError(
                f"segmenting by {', '.join(columns)} leaves most samples alone in their segment; "
                "choose a column whose values recur"
            )
        return cls(list(columns), names, counts)

    @cached_property
    def codes_by_name(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names)}

    def encode(self, segments: Array) -> Array:
        """Return the index in `names` of each sample's segment, or −1 for a new segment."""
        return encode_segments(segments, self.codes_by_name)

    def fit_profiles(
        self, kind: Kind, training_set: TrainingSet, rows: Array, scores: Array
    ) -> tuple[Self, Array]:
        """Return a copy with profiles, and the raw scores of the `rows` with held-out `scores`.

        A stateful kind needs none, since it compares each sample with its own segment's history.
        """
        if kind.is_stateful or len(self.names) == 1 or training_set.segments is None:
            return self, scores[:, None]
        codes = self.encode(training_set.segments)
        profiles, statistics = SegmentProfiles.cross_fit(kind, training_set, codes, rows)
        return replace(self, profiles=profiles), np.column_stack([scores, statistics])

    def calibrate(
        self, raw_scores: Array, segments: Array, is_outlying: Array
    ) -> tuple[Self, Array]:
        """Return a copy with the quantiles of N×M held-out `raw_scores`, and the N surprisals."""
        codes, count = self.encode(segments), len(self.names)
        fits = [cross_fit_quantiles(scores, codes, count, is_outlying) for scores in raw_scores.T]
        calibrated = replace(
            self,
            quantiles=[quantiles for quantiles, _ in fits],
            calibration_counts=np.bincount(codes, minlength=count),
        )
        return calibrated, _weigh_surprisals([values for _, values in fits], raw_scores).max(1)

    def recalibrate(
        self, raw_scores: Array, segments: Array, is_outlying: Array
    ) -> tuple[Self, Array]:
        """Calibrate on new data. It may add segments, and one that it lacks keeps its quantiles."""
        names = [*self.names, *sorted(set(segments.tolist()) - self.codes_by_name.keys())]
        extended, scores = replace(self, names=names).calibrate(raw_scores, segments, is_outlying)
        sample_counts, counts = extended.calibration_counts, extended.calibration_counts.copy()
        absent = np.flatnonzero(counts == 0)
        counts[absent] = self.calibration_counts[absent]
        for new, old in zip(extended.quantiles, self.quantiles, strict=True):
            new.quantiles[absent], new.slopes[absent] = old.quantiles[absent], old.slopes[absent]
        return replace(extended, sample_counts=sample_counts, calibration_counts=counts), scores

    def wrap_calibration(self, calibration: Calibration) -> Calibration:
        """Add the guarantee in each segment to a calibration of surprisals."""
        sizes = np.unique(self.calibration_counts)
        return SegmentCalibration(calibration.strata, calibration.edges, calibration.scheme, sizes)

    def compute_raw_scores(self, kind: Kind, batch: Batch, scores: Array, codes: Array) -> Array:
        """Return the N×M raw scores of samples with the detector's `scores`."""
        if self.profiles is None:
            return scores[:, None]
        return np.column_stack([scores, self.profiles.compute_statistics(kind, batch, codes)])

    def normalize_scores(
        self, kind: Kind, batch: Batch, scores: Array, segments: Array | None
    ) -> Array:
        """Return each sample's surprisal in its segment. Without names, every segment is new."""
        codes = np.full(len(scores), -1) if segments is None else self.encode(segments)
        return self._compute_surprisals(kind, batch, scores, codes).max(1)

    def revise_explanations(
        self,
        kind: Kind,
        batch: Batch,
        scores: Array,
        segments: Array,
        explanations: Sequence[Explanation],
    ) -> list[Explanation]:
        """Replace the explanation of each flagged sample whose score comes from the profiles."""
        codes = self.encode(segments)
        rows = np.flatnonzero(self._compute_surprisals(kind, batch, scores, codes).argmax(1))
        findings: dict[int, Finding] = {}
        if self.profiles and len(rows):
            explained = self.profiles.explain(kind, batch[rows], codes[rows], segments[rows])
            findings = dict(zip(rows.tolist(), explained, strict=True))
        return [findings.get(row, explanation) for row, explanation in enumerate(explanations)]

    def _compute_surprisals(self, kind: Kind, batch: Batch, scores: Array, codes: Array) -> Array:
        raw_scores = self.compute_raw_scores(kind, batch, scores, codes)
        pairs = zip(self.quantiles, raw_scores.T, strict=True)
        return _weigh_surprisals([quantiles(raw, codes) for quantiles, raw in pairs], raw_scores)


def select_pooled_rows(count: int) -> Array:
    """Return the ascending indices of the calibration samples that a segmented model keeps."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MAX_POOLED_COUNT])


def _weigh_surprisals(columns: list[Array], raw_scores: Array) -> Array:
    """Return N×M values whose maximum is the surprisal under Bonferroni's correction."""
    if (surprisals := np.column_stack(columns)).shape[1] > 1:
        surprisals += LOG_WEIGHTS
        surprisals[raw_scores[:, 1] < MIN_PROFILE_STATISTIC, 1] = -np.inf
    return surprisals
