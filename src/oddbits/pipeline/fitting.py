"""Fitting of a detector. Every calibration score comes from a fit that excluded its sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.calibration.conformal import Calibration, raise_tied_scores
from oddbits.calibration.splits import split_folds
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence, Score, concatenate_evidence, select_rows
from oddbits.core.space import Array, Batch
from oddbits.io.files import spool_pipe
from oddbits.io.tables.names import format_list
from oddbits.kinds import resolve_kind
from oddbits.numerics.sampling import find_first_indices
from oddbits.pipeline.baseline import add_drift_baseline
from oddbits.pipeline.batches import add_batch_history
from oddbits.pipeline.cross_fit import CrossFitResult, cross_fit_models
from oddbits.pipeline.dependence import detect_dependence, find_trending_columns
from oddbits.pipeline.fitted import FittedDetector, clip_scores
from oddbits.pipeline.parameters import collect_parameters
from oddbits.pipeline.plan import DetectorConfig, FitPlan, get_code_length_keys, select_variant
from oddbits.pipeline.samples import Subsample
from oddbits.pipeline.sources import Trainer

MIN_SAMPLE_COUNT = 8
MIN_GROUP_COUNT = 4
MAX_GENERAL_COUNT = 20_000
SCORE_FOLD_COUNT = 5
BACKTEST_FRACTION = 1 / 3


def fit_detector(data: Any, config: DetectorConfig, options: ReadOptions) -> FittedDetector:
    """Read training data, fit the models and the score, and calibrate them."""
    kind_type = resolve_kind(data, config.kind, options)
    with spool_pipe(data, kind_type.form == "table") as source:
        _, fit_rows = prepare_fit(source, replace(config, kind=kind_type.name), options)
        return add_batch_history(fit_rows(slice(None)), source, options)


def prepare_fit(
    data: Any, config: DetectorConfig, options: ReadOptions
) -> tuple[TrainingSet, Callable[[Array | slice], FittedDetector]]:
    """Read training data. Return it with a function that fits a detector on any of its rows."""
    kind_type = select_variant(resolve_kind(data, config.kind, options), data, options, [config])
    parameters = collect_parameters(replace(config, kind=kind_type.name), options)
    plan = FitPlan.build(kind_type, config)
    max_image_size = plan.sources[plan.model].max_image_size
    options = replace(options, max_image_size=max_image_size)
    kind, training_set = fit_kind(kind_type, data, options)
    keys = [*plan.score.needs, *get_code_length_keys(kind, plan.sources[plan.model])]
    training = config.training
    if training_set.times is not None:
        training_set, trending_columns = _find_trends(kind, training_set)
        training = replace(training, trending_columns=trending_columns)
    trainer = Trainer(kind, training, read_general_set([plan], kind, config, options))

    def fit_rows(rows: Array | slice) -> FittedDetector:
        subset, corrupted_keys = training_set[rows], plan.score.corrupted_needs
        cross_fit = cross_fit_models(plan.sources, keys, trainer, subset, corrupted_keys)
        fitted = _fit_score(
            plan, kind, cross_fit, deduplicate=not (options.group or kind.is_stateful)
        )
        return replace(fitted, seed=options.seed, encoding=options.encoding, parameters=parameters)

    return training_set, fit_rows


def fit_kind(kind_type: type[Kind], data: Any, options: ReadOptions) -> tuple[Kind, TrainingSet]:
    """Call `Kind.fit`, detect dependence, and validate that there is enough data to split."""
    kind, training_set = kind_type.fit(data, options)
    count = len(training_set.batch)
    if count < MIN_SAMPLE_COUNT:
        raise OddbitsError(
            f"fitting needs at least {MIN_SAMPLE_COUNT} readable samples, and there "
            f"{'is 1 sample' if count == 1 else f'are {count}'}"
        )
    if options.time == "order":
        training_set = replace(training_set, times=np.arange(count))
    prepared = replace(training_set, batch=kind.prepare_batch(training_set.batch))
    training_set = replace(detect_dependence(prepared, kind.space), batch=training_set.batch)
    if len(np.unique(training_set.groups)) < MIN_GROUP_COUNT:
        if options.group:
            raise OddbitsError(
                f"grouping by {options.group} leaves fewer than {MIN_GROUP_COUNT} groups"
            )
        # With so few distinct samples, duplicates are part of the distribution.
        training_set = replace(training_set, groups=np.arange(count))
    return kind, training_set


def read_general_set(
    plans: Sequence[FitPlan], kind: Kind, config: DetectorConfig, options: ReadOptions
) -> Batch | None:
    """Return an encoded subsample of `config.general`, or None if no plan uses it."""
    if any(plan.uses_general_set for plan in plans):
        chunks = kind.read(config.general, replace(options, mate=None, is_general=True))
        return Subsample.draw(chunks, options.sample or MAX_GENERAL_COUNT, options.seed).batch
    if config.general is not None:
        raise OddbitsError("only the general-ratio method reads a general dataset")
    return None


def compute_calibration_statistics(score: Score, evidence: Evidence) -> Evidence:
    """Return the statistics that a model file keeps: the scalar ones, and `score`."""
    scalars = {key: values for key, values in evidence.items() if values.ndim == 1}
    return scalars | {"score": clip_scores(score(evidence))}


def _find_trends(kind: Kind, training_set: TrainingSet) -> tuple[TrainingSet, list[int]]:
    """Find the numeric drift features that trend, and name them in `dependence`."""
    features, times = kind.drift_features, training_set.times
    assert times is not None
    is_trending = find_trending_columns(kind.compute_drift_features(training_set.batch), times)
    indices = [
        index for index in np.flatnonzero(is_trending).tolist() if not features[index].levels
    ]
    if indices:
        names = format_list([features[index].name for index in indices])
        dependence = [*training_set.dependence, f"These values trend over time: {names}."]
        training_set = replace(training_set, dependence=dependence)
    return training_set, indices


def _run_backtest(statistics: Evidence, is_late: Array) -> Array | None:
    """Return the p-values of the late calibration samples against the early ones."""
    if not is_late.any():
        return None
    early, late = select_rows(statistics, ~is_late), select_rows(statistics, is_late)
    calibration = Calibration.from_scores(early["score"], early["dimensions"], "forward")
    return calibration.compute_p_values(late["score"], late["dimensions"])


def _fit_score(
    plan: FitPlan, kind: Kind, cross_fit: CrossFitResult, deduplicate: bool
) -> FittedDetector:
    """Fit the score, and calibrate it on the remaining held-out samples or by cross-fitting.

    With `deduplicate`, a group of duplicates is one calibration sample, since it is one draw.
    """
    examples, held_out = cross_fit.examples, cross_fit.held_out
    indices, training_mask = np.arange(len(held_out.batch)), cross_fit.score_training_mask
    score = plan.score.fit(examples)
    is_cross_fitted = score.requires_fit and bool(training_mask.all())
    if is_cross_fitted:
        rng = np.random.default_rng([examples.seed, 1])
        masks = split_folds(held_out.groups, SCORE_FOLD_COUNT, rng)
        folds = [(plan.score.fit(examples[~mask]), indices[mask]) for mask in masks]
    else:
        folds = [(score, indices[~training_mask] if score.requires_fit else indices)]
    if deduplicate:
        is_first = find_first_indices(held_out.groups.tolist()) == indices
        folds = [(fold_score, rows[is_first[rows]]) for fold_score, rows in folds]
    statistics = concatenate_evidence(
        [
            compute_calibration_statistics(fold_score, select_rows(cross_fit.evidence, rows))
            for fold_score, rows in folds
        ]
    )
    scheme = (
        "cross-fitted" if is_cross_fitted and cross_fit.scheme == "held-out" else cross_fit.scheme
    )
    fitted = FittedDetector(
        kind=kind,
        model=plan.model,
        method=plan.method,
        sources=cross_fit.sources,
        score=score,
        calibration=Calibration.from_scores(statistics["score"], statistics["dimensions"], scheme),
        calibration_statistics=statistics,
        sample_count=held_out.total_count,
        training_count=cross_fit.training_count,
        dependence=list(held_out.dependence),
    )
    rows = np.concatenate([rows for _, rows in folds])
    if held_out.times is not None:
        is_late = held_out.times[rows] > np.quantile(held_out.times[rows], 1 - BACKTEST_FRACTION)
        fitted.backtest_p_values = _run_backtest(statistics, is_late)
    batch, in_sample_statistics = held_out.batch[rows], None
    if cross_fit.scheme not in ("held-out", "leave-one-out"):
        in_sample_statistics = compute_calibration_statistics(score, fitted.compute_evidence(batch))
    elif is_cross_fitted:
        evidence = select_rows(cross_fit.evidence, rows)
        in_sample_statistics = compute_calibration_statistics(score, evidence)
    features = kind.compute_drift_features(batch)
    fitted = add_drift_baseline(fitted, features, held_out.groups[rows], in_sample_statistics)
    if in_sample_statistics is not None:
        scores = raise_tied_scores(statistics["score"], in_sample_statistics["score"])
        fitted.calibration = Calibration.from_scores(scores, statistics["dimensions"], scheme)
        fitted.calibration_statistics = statistics | {"score": scores}
    return fitted
