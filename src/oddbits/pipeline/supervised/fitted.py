"""The part of a fitted detector that it learned from feedback."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddbits.calibration.segments import SegmentQuantiles
from oddbits.core.feedback import FeedbackAdapter
from oddbits.core.finding import Explanation, Finding, to_findings
from oddbits.core.kind import Chunk, Kind
from oddbits.core.score import Evidence, select_rows
from oddbits.core.segments import encode_segments
from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored
from oddbits.pipeline.supervised.acceptance import Acceptance
from oddbits.pipeline.supervised.blend import Blend
from oddbits.pipeline.supervised.encoder import PointEncoder, remove_noise
from oddbits.pipeline.supervised.resemblance import Resemblance

BLOCK_SIZE = 4_096
MATCH_RATIO = 0.8
"""A sample matches a known outlier within this fraction of its distance to the inliers."""
MIN_RAISED_SURPRISAL = 1.5
"""A reason also names a known outlier if the resemblance added this many nats to the score."""
RECALL_ALPHAS = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1)


@dataclass(eq=False)
class KnownOutliers(Stored, tag="feedback.known-outliers"):
    resemblance: Resemblance
    blend: Blend
    names: list[str]
    """The id of each of `resemblance.outliers`."""
    quantiles: SegmentQuantiles | None
    """Makes the detector's own score comparable between segments before it is blended."""
    segment_codes: dict[str, int]

    def stack_statistics(self, points: Array, scores: Array, segments: Array | None) -> Array:
        """Return the input of `blend`, given the detector's own `scores`."""
        if self.quantiles:
            names = np.full(len(scores), None) if segments is None else segments
            scores = self.quantiles(scores, encode_segments(names, self.segment_codes))
        return np.column_stack([scores, self.resemblance(points)])


@dataclass(eq=False)
class FittedFeedback(Stored, tag="feedback"):
    """Raises the scores of samples like known outliers, and lowers those like accepted samples."""

    encoder: PointEncoder | None
    """None if the kind's features have a common scale."""
    outlier_count: int
    inlier_count: int
    outliers: KnownOutliers | None = None
    acceptance: Acceptance | None = None
    recalls: list[tuple[float, float]] | None = None
    """Pairs of α and the recall of the known outliers, each under a fit that excluded it."""

    def compute_points(self, kind: Kind, batch: Batch, evidence: Evidence) -> Array:
        """Return the N×F points by which samples are compared."""
        features = FeedbackAdapter.create(kind).compute_features(batch, evidence)
        return self.encoder(features) if self.encoder else features

    def raise_scores(
        self, kind: Kind, batch: Batch, evidence: Evidence, scores: Array, segments: Array | None
    ) -> Array:
        """Blend the detector's own `scores` with the resemblance to the known outliers."""
        if self.outliers is None:
            return scores
        blended = np.empty(len(scores))
        for rows in split_rows(np.arange(len(scores))):
            points = self.compute_points(kind, batch[rows], select_rows(evidence, rows))
            names = None if segments is None else segments[rows]
            statistics = self.outliers.stack_statistics(points, scores[rows], names)
            blended[rows] = self.outliers.blend(statistics)
        return blended

    def lower_scores(self, kind: Kind, chunk: Chunk, evidence: Evidence, scores: Array) -> Array:
        """Lower the final `scores` of the variants of accepted samples."""
        if self.acceptance is None:
            return scores
        scores, adapter = scores.copy(), FeedbackAdapter.create(kind)
        for rows in split_rows(np.flatnonzero(scores > self.acceptance.median_score)):
            points = self.compute_points(kind, chunk.batch[rows], select_rows(evidence, rows))
            points = remove_noise(points, adapter.variant_tolerance)
            unseen_values = adapter.describe_unseen_values(chunk, rows)
            scores[rows] = self.acceptance.lower_scores(scores[rows], points, unseen_values)
        return scores

    def find_matches(self, kind: Kind, chunk: Chunk, evidence: Evidence) -> Array:
        """Return the mask over `chunk.ids` of the samples that match a known outlier."""
        is_match = np.zeros(len(chunk.ids), bool)
        if self.outliers:
            points = self.compute_points(kind, chunk.batch, evidence)
            ratios = self.outliers.resemblance.find_nearest(points)[1]
            is_match[chunk.readable] = ratios < MATCH_RATIO
        return is_match

    def extend_explanations(
        self,
        kind: Kind,
        batch: Batch,
        evidence: Evidence,
        scores: Array,
        segments: Array | None,
        explanations: Sequence[Explanation],
    ) -> Sequence[Explanation]:
        """Name the nearest known outlier first, for each flag that resembles one."""
        if (outliers := self.outliers) is None:
            return explanations
        points = self.compute_points(kind, batch, evidence)
        indices, ratios = outliers.resemblance.find_nearest(points)
        gains = outliers.blend.compute_gains(outliers.stack_statistics(points, scores, segments))
        findings = [
            Finding("known", "resembles known outlier {value}", value=outliers.names[index])
            for index in indices.tolist()
        ]
        is_named = (ratios < MATCH_RATIO) | (gains > MIN_RAISED_SURPRISAL)
        return [
            (finding, *to_findings(explanation)) if is_similar else explanation
            for finding, explanation, is_similar in zip(
                findings, explanations, is_named, strict=True
            )
        ]

    def compute_recalls(self) -> dict[float, float]:
        """Return the cross-validated recall of the known outliers at each attainable α."""
        return dict(self.recalls or ())

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of the fit summary."""
        recalls = [{"alpha": alpha, "recall": recall} for alpha, recall in self.recalls or ()]
        return {"outliers": self.outlier_count, "inliers": self.inlier_count, "recalls": recalls}

    def describe(self) -> list[str]:
        """Return sentences for the fit summary."""
        counts = {"known outlier": self.outlier_count, "accepted sample": self.inlier_count}
        parts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n]
        lines = [f"Learned from {' and '.join(parts)}."]
        if self.recalls:
            rates = ", ".join(
                f"{recall:.0%} at alpha {alpha:.3g}" for alpha, recall in self.recalls
            )
            lines.append(f"The cross-validated recall of the known outliers is {rates}.")
        return lines


def split_rows(rows: Array) -> list[Array]:
    """Split indices into blocks, to bound the memory of their features."""
    return [rows[start : start + BLOCK_SIZE] for start in range(0, len(rows), BLOCK_SIZE)]
