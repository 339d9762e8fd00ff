"""Comparison of models and methods, with one encoding, one split and one fit of each model."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddbits.analysis.compare.candidates import (
    Candidate,
    MethodSpec,
    build_candidates,
    list_default_configs,
)
from oddbits.analysis.compare.result import (
    CandidateResult,
    Comparison,
    DetectionMetrics,
    EntropyGap,
    EvaluationSet,
)
from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.keys import group_by_model
from oddbits.core.kind import Kind
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence, Examples, Score, compute_bits
from oddbits.core.space import Batch
from oddbits.kinds import apply_source_defaults, resolve_kind
from oddbits.pipeline.cross_fit import cross_fit_models
from oddbits.pipeline.fitted import clip_scores
from oddbits.pipeline.fitting import fit_kind, read_general_set
from oddbits.pipeline.models import Models, Trainer, compute_evidence, map_chunks
from oddbits.pipeline.plan import DetectorConfig, FitPlan, apply_qualified_options, select_variant
from oddbits.pipeline.samples import Subsample
from oddbits.scores.likelihood import Ratio

__all__ = ["MAX_TEST_COUNT", "Comparison", "MethodSpec", "compare_methods"]

MAX_TEST_COUNT = 5_000
MIN_TIMING_SECONDS = 0.1


def compare_methods(
    training_data: Any,
    test_sets: Sequence[Any],
    config: DetectorConfig,
    options: ReadOptions,
    models: Sequence[Any] = (),
    methods: Sequence[MethodSpec] = (),
    max_test_count: int = MAX_TEST_COUNT,
) -> Comparison:
    """Rank combinations of a model and a method by their mean AUROC.

    Args:
        training_data: The data on which each model is fitted.
        test_sets: Held-out inliers, followed by one or more sets of outliers.
        config: The kind, options and training settings that the candidates share.
        options: How to read every set.
        models: Model names or objects; by default, that of `config`.
        methods: By default, every method that needs no second fit of the model.
        max_test_count: The maximum number of samples to score from each test set.
    """
    if len(test_sets) < 2:
        raise OddbitsError("compare needs a set of inliers and at least one set of outliers")
    validate_integer("tested", max_test_count, 2)
    if options.mate:
        raise OddbitsError("compare takes no mate file; compare the first reads alone")
    kind_name, options = apply_source_defaults(training_data, config.kind, options)
    base_type = resolve_kind(training_data, kind_name, options)
    configs = list_default_configs(config, models, methods)
    kind_type = select_variant(base_type, training_data, options, configs)
    if not models and config.model == "auto":
        models = list(dict.fromkeys([kind_type.model, base_type.model]))
    candidates, notes = build_candidates(kind_type, config, models, methods)
    plans = [candidate.plan for candidate in candidates]
    max_size = min(plan.models[plan.model].max_image_size for plan in plans)
    fit_options = replace(options, max_image_size=max_size)
    kind, training_set = fit_kind(kind_type, training_data, fit_options)
    max_test_count = kind.limit_sample_count(max_test_count)
    batches = [
        _read_test_set(kind, data, index, options, max_test_count)
        for index, data in enumerate(test_sets)
    ]

    planned = apply_qualified_options(_merge_models(plans, kind), config.options)
    trainer = Trainer(kind, config.training, read_general_set(plans, kind, config, options))
    keys = [key for plan in plans if plan.score.requires_fit for key in plan.score.needs]
    corrupted_keys = [key for plan in plans for key in plan.score.corrupted_needs]
    cross_fit = cross_fit_models(planned, keys, trainer, training_set, corrupted_keys)
    candidates = [_fit_score(candidate, trainer, cross_fit.examples) for candidate in candidates]

    results = Benchmark(kind, cross_fit.models, candidates).evaluate_candidates(batches)
    inliers, *outliers = (test_set for test_set, _ in batches)
    return Comparison(
        kind=kind.name,
        items=training_set.total_count,
        learned_from=cross_fit.training_count,
        normal=inliers,
        foreign=outliers,
        pairings=sorted(results, key=lambda result: -result.mean_auroc),
        notes=notes,
    )


@dataclass(frozen=True)
class Benchmark:
    """Runs each fitted model once on each test set, however many candidates use it."""

    kind: Kind
    models: Models
    candidates: Sequence[Candidate]

    def evaluate_candidates(
        self, batches: Sequence[tuple[EvaluationSet, Batch]]
    ) -> Iterator[CandidateResult]:
        """Yield each candidate's metrics. The first of `batches` holds the inliers."""
        inliers, *outlier_sets = (
            map_chunks(self._score_chunk, batch, f"scoring {test_set.name}")
            for test_set, batch in batches
        )
        for candidate in self.candidates:
            model, name = candidate.plan.model, candidate.name
            metrics = [
                DetectionMetrics.from_scores(
                    test_set.name,
                    inliers[name],
                    outliers[name],
                    _get_mean_bits(outliers, model),
                    _compute_entropy_gap(candidate.plan.score, inliers, outliers),
                )
                for (test_set, _), outliers in zip(batches[1:], outlier_sets, strict=True)
            ]
            yield CandidateResult(
                model=model,
                method=candidate.method,
                bits=_get_mean_bits(inliers, model),
                training_seconds=candidate.training_seconds,
                milliseconds_per_item=self._time_scoring(candidate.plan.score, batches[0][1]),
                foreign=metrics,
            )

    def _score_chunk(self, batch: Batch) -> Evidence:
        """Return scores by candidate name, and bits by model name and by `log_prob` key."""
        plans = [candidate.plan for candidate in self.candidates]
        evidence = compute_evidence(self.models, self.kind, batch, _list_keys(plans, self.kind))
        scores = {candidate.name: candidate.plan.score(evidence) for candidate in self.candidates}
        models = _list_models_with_code_length(plans, self.kind)
        bits = {model: compute_bits(evidence, model) for model in models}
        bits |= {
            key: compute_bits(evidence, key.removesuffix(".log_prob"))
            for key in evidence
            if key.endswith(".log_prob")
        }
        return {name: clip_scores(values) for name, values in (scores | bits).items()}

    def _time_scoring(self, score: Score, batch: Batch) -> float:
        """Return the CPU milliseconds per sample of this score alone."""
        count = 16
        while True:
            start_time = time.process_time()
            score(compute_evidence(self.models, self.kind, batch[:count], score.needs))
            seconds = time.process_time() - start_time
            if seconds >= MIN_TIMING_SECONDS or count >= len(batch):
                return 1000 * seconds / min(count, len(batch))
            count *= 4


def _read_test_set(
    kind: Kind, data: Any, index: int, options: ReadOptions, max_count: int
) -> tuple[EvaluationSet, Batch]:
    name = f"foreign {index}" if index else "normal"
    if isinstance(data, str | os.PathLike):
        name = str(data)
    try:
        subsample = Subsample.draw(kind.read(data, options), max_count, options.seed)
    except OddbitsError as error:
        raise OddbitsError(str(error) if name in str(error) else f"{name}: {error}") from error
    if (count := len(subsample.batch)) < 2:
        raise OddbitsError(f"compare needs at least 2 readable samples in {name}")
    return EvaluationSet(name, count, subsample.total_count, subsample.error_count), subsample.batch


def _list_models_with_code_length(plans: Sequence[FitPlan], kind: Kind) -> list[str]:
    names = (plan.model for plan in plans if plan.models[plan.model].has_code_length(kind.form))
    return list(dict.fromkeys(names))


def _list_keys(plans: Sequence[FitPlan], kind: Kind) -> list[str]:
    keys = [f"{model}.log_prob" for model in _list_models_with_code_length(plans, kind)]
    return [*keys, *(key for plan in plans for key in plan.score.needs)]


def _merge_models(plans: Sequence[FitPlan], kind: Kind) -> Models:
    """Return every required model. A selected model keeps its options in the other plans too."""
    models = {key: model for plan in plans for key, model in plan.models.items()}
    models |= {plan.model: plan.models[plan.model] for plan in plans}
    return {str(key): models[str(key)] for key in group_by_model(_list_keys(plans, kind))}


def _fit_score(candidate: Candidate, trainer: Trainer, examples: Examples) -> Candidate:
    """Fit the candidate's score, and record the CPU time of that and of its models."""
    start_time = time.process_time()
    plan = replace(candidate.plan, score=candidate.plan.score.fit(examples))
    model_seconds = sum(trainer.seconds[str(key)] for key in group_by_model(plan.score.needs))
    return Candidate(candidate.method, plan, model_seconds + time.process_time() - start_time)


def _compute_entropy_gap(score: Score, inliers: Evidence, outliers: Evidence) -> EntropyGap | None:
    if not isinstance(score, Ratio) or not score.reference:
        return None
    return EntropyGap(*(float(inliers[key].mean() - outliers[key].mean()) for key in score.needs))


def _get_mean_bits(values: Evidence, model: str) -> float | None:
    return float(np.mean(values[model])) if model in values else None
