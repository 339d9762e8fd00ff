"""Calibration of a detector for the process as it is at the end of the training data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from oddbits.calibration.conformal import Scheme, raise_tied_scores
from oddbits.calibration.screening import (
    build_calibration,
    count_blocks,
    count_recent_samples,
    describe_outlying_samples,
    limit_removed_groups,
)
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.score import Evidence, select_rows
from oddbits.core.space import Array
from oddbits.pipeline.baseline import add_drift_baseline
from oddbits.pipeline.categories import describe_unequal_rates
from oddbits.pipeline.cross_fit import CrossFitResult
from oddbits.pipeline.feedback.fitting import FeedbackFitter
from oddbits.pipeline.feedback.inputs import EncodedFeedback
from oddbits.pipeline.fitted import FittedDetector, clip_scores
from oddbits.pipeline.models import compute_evidence, map_chunks
from oddbits.pipeline.plan import FitPlan, get_code_length_keys
from oddbits.pipeline.recall import add_planted_faults
from oddbits.pipeline.score_fitting import ScoreFitter
from oddbits.pipeline.segments import Segmentation, select_pooled_rows

BACKTEST_FRACTION = 1 / 3


def fit_calibrated(
    plan: FitPlan,
    kind: Kind,
    training_set: TrainingSet,
    cross_fit: Callable[[TrainingSet], CrossFitResult],
    deduplicate: bool,
    segmentation: Segmentation | None = None,
    labeled: EncodedFeedback | None = None,
) -> FittedDetector:
    """Fit the models with `cross_fit`, then fit and calibrate the score.

    A change is new to the fold that precedes it, but not to the final model. So if time-ordered
    samples hold more than a few outlying ones, half of those join the training side of every fold,
    and the folds are fitted again. What is still outlying was not learned, and is a burst.
    """
    fitter = ScoreFitter(plan.score, cross_fit(training_set), deduplicate)
    held_out, order = fitter.cross_fit.held_out, fitter.order
    is_outlying, times = fitter.is_outlying[order], training_set.times
    if times is None or held_out.times is None or is_outlying.sum() <= count_blocks(len(order)):
        return _build_detector(plan, kind, training_set, fitter, segmentation, labeled)
    count = is_outlying.sum()
    notes = [f"A change or a burst affects {count:,} samples, so half of them train every fold."]
    start_time = -np.inf
    if (recent_count := count_recent_samples(is_outlying)) < len(order):
        start_time = held_out.times[order[-recent_count]]
        notes.append("That change lasts to the end, so only the latest samples calibrate.")
    rng = np.random.default_rng(fitter.cross_fit.examples.seed)
    groups = rng.permutation(np.unique(held_out.groups[fitter.is_outlying]))[1::2]
    rows = replace(fitter, start_time=start_time).calibration_rows
    groups = limit_removed_groups(groups, held_out.groups[rows])
    training_set = replace(
        training_set,
        times=np.where(np.isin(training_set.groups, groups), times.min() - 1, times),
        dependence=[*training_set.dependence, *notes],
    )
    fitter = ScoreFitter(plan.score, cross_fit(training_set), deduplicate, start_time)
    return _build_detector(plan, kind, training_set, fitter, segmentation, labeled)


def select_calibration_statistics(evidence: Evidence, scores: Array) -> Evidence:
    """Return the statistics that a model file keeps: the scalar ones, and `score`."""
    scalars = {key: values for key, values in evidence.items() if values.ndim == 1}
    return scalars | {"score": clip_scores(scores)}


def _build_detector(
    plan: FitPlan,
    kind: Kind,
    training_set: TrainingSet,
    fitter: ScoreFitter,
    segmentation: Segmentation | None,
    labeled: EncodedFeedback | None,
) -> FittedDetector:
    cross_fit, rows = fitter.cross_fit, fitter.calibration_rows
    held_out, evidence = cross_fit.held_out[rows], select_rows(cross_fit.evidence, rows)
    score, is_outlying = fitter.fit(fitter.is_steady), fitter.is_outlying[rows]
    statistics = select_calibration_statistics(
        evidence, fitter.compute_scores(fitter.is_steady)[rows]
    )
    feedback = feedback_fitter = None
    if labeled:
        feedback_fitter = FeedbackFitter(labeled, fitter, score, statistics["score"])
        feedback, statistics["score"] = feedback_fitter.fit_outliers()
    scheme: Scheme = cross_fit.scheme
    if scheme == "held-out" and fitter.is_cross_fitted:
        scheme = "cross-fitted"
    if cross_fit.scheme not in ("held-out", "leave-one-out"):
        keys = [*score.needs, *get_code_length_keys(kind, cross_fit.models[plan.model])]
        evaluate = partial(compute_evidence, cross_fit.models, kind, keys=keys)
        evidence = map_chunks(evaluate, held_out.batch, "calibrating")
    scores, in_sample_statistics = statistics["score"], None
    if scheme != "held-out" and (scheme != "leave-one-out" or fitter.is_cross_fitted):
        in_sample_statistics = select_calibration_statistics(evidence, score(evidence))
        if feedback:
            in_sample_statistics["score"] = feedback.raise_scores(
                kind, held_out.batch, evidence, in_sample_statistics["score"], held_out.segments
            )
        scores = raise_tied_scores(scores, in_sample_statistics["score"])
    dependence = [*held_out.dependence, *describe_outlying_samples(is_outlying)]
    if segmentation and (segments := held_out.segments) is not None:
        rows = cross_fit.held_out_rows[rows]
        segmentation, raw_scores = segmentation.fit_profiles(kind, training_set, rows, scores)
        segmentation, scores = segmentation.calibrate(raw_scores, segments, is_outlying)
        rows = select_pooled_rows(len(scores))
        statistics = select_rows(statistics | {"score": scores}, rows)
        held_out, scores, is_outlying = held_out[rows], scores[rows], is_outlying[rows]
        if in_sample_statistics is not None:
            in_sample_statistics = select_rows(in_sample_statistics, rows)
            in_sample_statistics["score"] = segmentation.normalize_scores(
                kind, held_out.batch, in_sample_statistics["score"], held_out.segments
            )
    calibration = build_calibration(scores, statistics["dimensions"], is_outlying, scheme)
    fitted = FittedDetector(
        kind=kind,
        model=plan.model,
        method=plan.method,
        sources=cross_fit.models,
        score=score,
        calibration=segmentation.wrap_calibration(calibration) if segmentation else calibration,
        calibration_statistics=statistics,
        sample_count=held_out.total_count,
        training_count=cross_fit.training_count,
        dependence=dependence,
        is_time_ordered=held_out.times is not None,
        segmentation=segmentation,
        feedback=feedback,
    )
    if held_out.times is not None and not kind.is_adaptive:
        fitted.backtest_p_values = _run_backtest(statistics, held_out.times, is_outlying)
    features = kind.compute_drift_features(held_out.batch)
    fitted = add_drift_baseline(fitted, features, held_out.groups, in_sample_statistics)
    fitted.calibration_statistics = statistics | {"score": scores}
    fitted.dependence += describe_unequal_rates(fitted, features)
    if feedback_fitter:
        fitted = feedback_fitter.finish_detector(fitted)
    return add_planted_faults(fitted, held_out.batch, cross_fit.examples.seed, held_out.segments)


def _run_backtest(statistics: Evidence, times: Array, is_outlying: Array) -> Array | None:
    """Return the p-values of the late calibration samples against the early ones."""
    is_late = times > np.quantile(times, 1 - BACKTEST_FRACTION)
    if not is_late.any():
        return None
    early, late = select_rows(statistics, ~is_late), select_rows(statistics, is_late)
    calibration = build_calibration(
        early["score"], early["dimensions"], is_outlying[~is_late], "forward"
    )
    return calibration.compute_p_values(late["score"], late["dimensions"])
