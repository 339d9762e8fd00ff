"""Learning from feedback. Calibration scores and reported recalls are cross-validated."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oddbits.calibration.segments import cross_fit_quantiles
from oddbits.calibration.splits import split_folds
from oddbits.core.feedback import FeedbackAdapter
from oddbits.core.score import Evidence, Score, select_rows
from oddbits.core.segments import encode_segments, factorize_segments
from oddbits.core.space import Array
from oddbits.pipeline.feedback.inputs import EncodedFeedback, LabeledSet
from oddbits.pipeline.fitted import FittedDetector, clip_scores
from oddbits.pipeline.models import compute_evidence, map_chunks
from oddbits.pipeline.score_fitting import ScoreFitter
from oddbits.pipeline.supervised.acceptance import Acceptance
from oddbits.pipeline.supervised.blend import Blend
from oddbits.pipeline.supervised.encoder import PointEncoder, remove_noise
from oddbits.pipeline.supervised.fitted import (
    MATCH_RATIO,
    RECALL_ALPHAS,
    FittedFeedback,
    KnownOutliers,
    split_rows,
)
from oddbits.pipeline.supervised.resemblance import Resemblance

FOLD_COUNT = 5
MAX_REFERENCE_COUNT = 4_000
MAX_REFERENCE_VALUE_COUNT = 1 << 19
MIN_REFERENCE_COUNT = 500
MAX_OUTLIER_COUNT = 2_000
INCIDENT_ROW_COUNT = 8
"""An incident is represented by this many of its rows, those with the highest scores."""


@dataclass(frozen=True)
class FeedbackFitter:
    """Compares the feedback with the held-out training samples, which alone calibrate."""

    inputs: EncodedFeedback
    fitter: ScoreFitter
    score: Score
    """The detector's own fitted score."""
    own_scores: Array
    """Its out-of-sample values for `fitter.calibration_rows`."""

    def fit_outliers(self) -> tuple[FittedFeedback, Array]:
        """Return the feedback without `acceptance`, and the new scores of the calibration rows."""
        if self.inputs.outliers is None:
            return self._feedback, self.own_scores
        outliers, calibration_statistics = self._known_outliers
        return replace(self._feedback, outliers=outliers), outliers.blend(calibration_statistics)

    def finish_detector(self, fitted: FittedDetector) -> FittedDetector:
        """Add what depends on the calibration: the recalls and the accepted samples."""
        assert fitted.feedback
        recalls = self._compute_recalls(fitted) if self._feedback.outlier_count > 1 else None
        acceptance = self._fit_acceptance(fitted) if self.inputs.inliers else None
        feedback = replace(fitted.feedback, recalls=recalls, acceptance=acceptance)
        return replace(fitted, feedback=feedback)

    @property
    def _adapter(self) -> FeedbackAdapter:
        return self.inputs.adapter

    def _create_generator(self) -> np.random.Generator:
        return np.random.default_rng([self.fitter.cross_fit.examples.seed, 2])

    def _evaluate(self, samples: LabeledSet) -> Evidence:
        models, kind = self.fitter.cross_fit.models, self._adapter.kind
        evaluate = partial(compute_evidence, models, kind, keys=self.score.needs)
        evidence = map_chunks(evaluate, samples.batch, "scoring feedback")
        return evidence | {"score": clip_scores(self.score(evidence))}

    def _compute_features(self, rows: Array) -> Array:
        cross_fit = self.fitter.cross_fit
        evidence = select_rows(cross_fit.evidence, rows)
        return self._adapter.compute_features(cross_fit.held_out.batch[rows], evidence)

    def _compute_points(self, rows: Array) -> Array:
        encoder, features = self._feedback.encoder, self._compute_features(rows)
        return encoder(features) if encoder else features

    @cached_property
    def _outliers(self) -> tuple[LabeledSet, Evidence]:
        samples = self.inputs.outliers
        assert samples
        evidence = self._evaluate(samples)
        order = np.lexsort([-evidence["score"], samples.groups])
        ranks = np.arange(len(order)) - samples.groups[order].searchsorted(samples.groups[order])
        rows = self._create_generator().permutation(order[ranks < INCIDENT_ROW_COUNT])
        rows = np.sort(rows[:MAX_OUTLIER_COUNT])
        return samples.select(rows), select_rows(evidence, rows)

    @cached_property
    def _inliers(self) -> tuple[LabeledSet, Evidence]:
        samples = self.inputs.inliers
        assert samples
        return samples, self._evaluate(samples)

    @cached_property
    def _reference_rows(self) -> Array:
        """A bounded subsample of the held-out samples, without those of a burst."""
        rows = self.fitter.order[self.fitter.is_steady[self.fitter.order]]
        rows = rows if len(rows) > 1 else self.fitter.order
        count = MAX_REFERENCE_VALUE_COUNT // self._compute_features(rows[:1]).shape[1]
        count = min(max(count, MIN_REFERENCE_COUNT), MAX_REFERENCE_COUNT)
        return self._create_generator().permutation(rows)[:count]

    @cached_property
    def _reference_points(self) -> Array:
        return self._compute_points(self._reference_rows)

    @cached_property
    def _feedback(self) -> FittedFeedback:
        adapter, sets, encoder = self._adapter, (self.inputs.outliers, self.inputs.inliers), None
        if not adapter.has_common_scale:
            parts = [self._outliers] if sets[0] else []
            parts += [self._inliers] if sets[1] else []
            labeled = np.concatenate([adapter.compute_features(x.batch, e) for x, e in parts])
            if (levels := adapter.get_levels()) is None:
                levels = np.zeros(labeled.shape[1], np.int64)
            else:  # A trend separates the feedback from the training data, as a date does.
                levels[list(self.inputs.trending_columns)] = -1
            features = self._compute_features(self._reference_rows)
            encoder = PointEncoder.fit(features, labeled, levels, adapter.noise_level)
        outlier_count, inlier_count = (len(np.unique(x.groups)) if x else 0 for x in sets)
        return FittedFeedback(encoder, outlier_count, inlier_count)

    @cached_property
    def _outlier_points(self) -> Array:
        samples, evidence = self._outliers
        return self._feedback.compute_points(self._adapter.kind, samples.batch, evidence)

    @cached_property
    def _known_outliers(self) -> tuple[KnownOutliers, Array]:
        """Also the input of its blend for the calibration rows."""
        (samples, evidence), rows = self._outliers, self.fitter.calibration_rows
        scores, outlier_scores, quantiles = self.own_scores, evidence["score"], None
        is_steady, codes_by_name = ~self.fitter.is_outlying[rows], {}
        if (segments := self.fitter.cross_fit.held_out.segments) is not None:
            names, codes = factorize_segments(segments[rows])
            codes_by_name = {name: code for code, name in enumerate(names)}
            quantiles, scores = cross_fit_quantiles(scores, codes, len(names), ~is_steady)
            codes = encode_segments(samples.segments, codes_by_name)
            outlier_scores = quantiles(outlier_scores, codes)
        statistics = np.column_stack([scores, self._cross_fit_inliers(rows)])
        blend = Blend.fit(
            statistics[is_steady] if is_steady.any() else statistics,
            np.column_stack([outlier_scores, self._cross_fitted_outliers[:, :-1]]),
        )
        resemblance = Resemblance.fit(self._reference_points, self._outlier_points)
        ids = samples.names.tolist()
        return KnownOutliers(resemblance, blend, ids, quantiles, codes_by_name), statistics

    def _cross_fit_inliers(self, rows: Array) -> Array:
        """Return the resemblance of held-out `rows`. In time order, a fold is a period."""
        held_out, order = self.fitter.cross_fit.held_out, self.fitter.order
        folds = split_folds(held_out.groups, FOLD_COUNT, self._create_generator())
        if held_out.times is not None or len(folds) < 2:
            indices = np.arange(len(held_out.batch))
            folds = [np.isin(indices, part) for part in np.array_split(order, FOLD_COUNT)]
        statistics = np.empty((len(held_out.batch), 3))
        for fold in folds:
            is_reference = ~fold[self._reference_rows]
            references = self._reference_points[is_reference if is_reference.any() else slice(None)]
            resemblance = Resemblance.fit(references, self._outlier_points)
            for block in split_rows(rows[fold[rows]]):
                statistics[block] = resemblance(self._compute_points(block))
        return statistics[rows]

    @cached_property
    def _cross_fitted_outliers(self) -> Array:
        """The resemblance of each known outlier to the others, then its distance ratio."""
        points, groups = self._outlier_points, self._outliers[0].groups
        statistics = np.zeros((len(points), 4))
        for fold in split_folds(groups, 2 * FOLD_COUNT, self._create_generator()):
            if not fold.all():
                resemblance = Resemblance.fit(self._reference_points, points[~fold])
                ratios = resemblance.find_nearest(points[fold])[1]
                statistics[fold] = np.column_stack([resemblance(points[fold]), ratios])
        return statistics

    def _compute_recalls(self, fitted: FittedDetector) -> list[tuple[float, float]]:
        (samples, evidence), (outliers, _) = self._outliers, self._known_outliers
        statistics = outliers.stack_statistics(
            self._outlier_points, evidence["score"], samples.segments
        )
        statistics[:, 1:], ratios = np.hsplit(self._cross_fitted_outliers, [-1])
        scores = outliers.blend(statistics)
        if fitted.segmentation:
            scores = fitted.segmentation.normalize_scores(
                fitted.kind, samples.batch, scores, samples.segments
            )
        p_values = np.maximum(
            fitted.calibration.compute_p_values(scores, evidence["dimensions"]),
            np.where(ratios[:, 0] < MATCH_RATIO, 0, samples.min_p_values),
        )
        starts = np.unique(samples.groups, return_index=True)[1]
        p_values, min_alpha = np.minimum.reduceat(p_values, starts), fitted.calibration.min_alpha
        alphas = [alpha for alpha in RECALL_ALPHAS if alpha >= min_alpha] or [min_alpha]
        return [(alpha, float(np.mean(p_values <= alpha))) for alpha in alphas]

    def _fit_acceptance(self, fitted: FittedDetector) -> Acceptance | None:
        samples, evidence = self._inliers
        scores = fitted.compute_scores(samples.batch, evidence, samples.segments)
        median_score = float(np.median(fitted.calibration_statistics["score"]))
        if not len(rows := np.flatnonzero(scores > median_score)):
            return None
        samples, evidence = samples.select(rows), select_rows(evidence, rows)
        denoise = partial(remove_noise, level=self._adapter.variant_tolerance)
        return Acceptance.fit(
            denoise(self._feedback.compute_points(fitted.kind, samples.batch, evidence)),
            scores[rows],
            samples.unseen_values.tolist(),
            denoise(self._reference_points),
            denoise(self._outlier_points) if self.inputs.outliers else None,
            median_score,
        )
