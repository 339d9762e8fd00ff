"""Decomposition of a dataset's code length into entropy and KL divergence.

The model's cross-entropy is H + KL. The kind's default model is fitted on the dataset itself and
evaluated on held-out samples, which bounds H from above and therefore KL from below.
"""

from typing import Any

import numpy as np

from oddbits.analysis.diagnose.groups import group_dependent_samples
from oddbits.analysis.diagnose.result import Diagnosis, EntropyDecomposition
from oddbits.calibration.splits import split_folds
from oddbits.core.model import MODELS, Likelihood, Model, Training
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence, get_bit_divisor, select_rows
from oddbits.core.space import Array, Batch, Space
from oddbits.information import (
    RatioIdentity,
    UpperBound,
    bound_terms,
    entropy_upper_bound,
    failure_bounds,
    ratio_identity,
)
from oddbits.numerics.ranking import auroc
from oddbits.pipeline import FittedDetector
from oddbits.pipeline.samples import SampleScores, Subsample, score_batch

__all__ = ["Diagnosis", "diagnose_dataset"]

MAX_SAMPLE_COUNT = 12_000
MAX_EVALUATION_COUNT = 2_000
MIN_TRAINING_COUNT = 8
MIN_SINGLE_SPLIT_COUNT = 400
"""From this sample count, a slow model is fitted once on half of the data."""

KL_UNAVAILABLE_REASONS = {
    Likelihood.LOWER_BOUND: "gives only a lower bound on the likelihood, which would overstate KL",
    Likelihood.UNNORMALISED: "is not normalised, so its likelihood is not a code length",
    Likelihood.MANIFOLD: "has a density on a manifold, where the decomposition does not hold",
    Likelihood.EXACT: "has a continuous density, which is not a code length of discrete samples",
    Likelihood.NONE: "has no likelihood",
}


def diagnose_dataset(
    fitted: FittedDetector, data: Any, options: ReadOptions, steps: int | None = None
) -> Diagnosis:
    """Bound the entropy and KL terms of `data`, and compare it with the calibration samples.

    Args:
        fitted: The detector.
        data: Samples that were not used in the fit.
        options: How to read and subsample `data`.
        steps: The training steps of a neural model on `data`. More steps tighten the bounds.
    """
    subsample = Subsample.read(fitted, data, options, MAX_SAMPLE_COUNT)
    rng = np.random.default_rng(options.seed)
    batch = fitted.kind.prepare_batch(subsample.batch)
    groups = group_dependent_samples(batch, fitted.kind.space)
    model = MODELS[fitted.kind.model]()
    if not model.has_code_length(fitted.kind.form):  # Only a code length bounds the entropy.
        model = MODELS[fitted.kind.reference]()
    is_single_split = not model.quick and len(groups) >= MIN_SINGLE_SPLIT_COUNT
    rows = _draw_rows(len(groups), rng, 0.5 if is_single_split else 1)
    segments = None if subsample.segments is None else subsample.segments[rows]
    evidence = score_batch(fitted, subsample.batch[rows], "scoring", segments)
    baseline = select_rows(fitted.calibration_statistics, _draw_rows(len(fitted.calibration), rng))
    training = Training(options.seed, steps, task="training on this data")
    log_probs = _cross_fit_log_probs(model, fitted.kind.space, batch, groups, rows, training)
    # The calibration samples are not stored, but duplicates among them have equal scores.
    duplicates = baseline["score"], groups[rows]
    normal = _decompose_code_length(fitted, baseline, duplicates[0], [])
    other = _decompose_code_length(fitted, evidence, duplicates[1], log_probs)
    failure = None
    if normal.samples.surprisal is not None and other.samples.surprisal is not None:
        failure = failure_bounds(-normal.samples.surprisal, -other.samples.surprisal)
    return Diagnosis(
        kind=fitted.kind.name,
        model=fitted.model,
        method=fitted.method,
        model_id=fitted.model_id,
        normal=normal,
        other=other,
        failure=failure,
        ratio=_analyze_ratio(fitted, baseline, evidence, other.entropy, duplicates),
        detector_auroc=auroc(baseline["score"], evidence["score"]),
        total_count=subsample.total_count,
        error_count=subsample.error_count,
        notes=_build_notes(fitted, bool(log_probs), len(np.unique(groups)), len(groups)),
    )


def _draw_rows(count: int, rng: np.random.Generator, fraction: float = 1) -> Array:
    return np.sort(rng.permutation(count)[: min(int(fraction * count), MAX_EVALUATION_COUNT)])


def _cross_fit_log_probs(
    model: Model, space: Space, batch: Batch, groups: Array, rows: Array, training: Training
) -> list[Array]:
    """Return [the log-likelihoods of `batch[rows]` under fits that exclude their groups].

    The list is empty if too few samples remain to fit the model.
    """
    folds = [np.ones(len(rows), bool)]
    # One fit suffices if enough of the batch is outside the evaluated groups.
    if np.mean(~np.isin(groups, groups[rows])) < (0.8 if model.quick else 0.4):
        rng = np.random.default_rng(training.seed)
        folds = split_folds(groups[rows], 5 if model.quick else 2, rng)
    training_masks = [~np.isin(groups, groups[rows[fold]]) for fold in folds]
    if min(mask.sum() for mask in training_masks) < MIN_TRAINING_COUNT:
        return []
    log_prob = np.empty(len(rows))
    for fold, mask in zip(folds, training_masks, strict=True):
        fold_model = model.fit(batch[mask], space, training)
        log_prob[fold] = fold_model.statistics(batch[rows[fold]], ["log_prob"])["log_prob"]
    return [log_prob]


def _decompose_code_length(
    fitted: FittedDetector, evidence: Evidence, groups: Array, other_log_probs: list[Array]
) -> EntropyDecomposition:
    """The code length under any model bounds the entropy, whatever it was fitted on."""
    log_probs = {
        model_key: evidence[f"{model_key}.log_prob"]
        for model_key in (fitted.model, fitted.kind.model, fitted.kind.reference)
        if f"{model_key}.log_prob" in evidence
        and fitted.sources[model_key].has_code_length(fitted.kind.form)
    }
    samples, per = SampleScores.from_evidence(fitted, evidence), get_bit_divisor(evidence)
    if _has_exact_code_length(fitted):
        log_prob = log_probs.pop(fitted.model)
        terms = bound_terms(log_prob, *log_probs.values(), *other_log_probs, per=per, groups=groups)
        return EntropyDecomposition(samples, terms.cross_entropy, terms.entropy, terms.kl)
    cross_entropy = None
    if fitted.model in log_probs:
        cross_entropy = entropy_upper_bound(log_probs[fitted.model], per=per, groups=groups)
    entropy = entropy_upper_bound(*log_probs.values(), *other_log_probs, per=per, groups=groups)
    return EntropyDecomposition(samples, cross_entropy, entropy, None)


def _analyze_ratio(
    fitted: FittedDetector,
    baseline: Evidence,
    evidence: Evidence,
    entropy: UpperBound,
    groups: tuple[Array, Array],
) -> RatioIdentity | None:
    if not _has_exact_code_length(fitted) or fitted.model == fitted.kind.reference:
        return None
    model, reference = f"{fitted.model}.log_prob", f"{fitted.kind.reference}.log_prob"
    normal, other = ((values[model], values[reference]) for values in (baseline, evidence))
    per = get_bit_divisor(baseline), get_bit_divisor(evidence)
    return ratio_identity(normal, other, entropy, discrete=True, per=per, groups=groups)


def _has_exact_code_length(fitted: FittedDetector) -> bool:
    model, form = fitted.sources[fitted.model], fitted.kind.form
    return model.likelihood(form) == Likelihood.EXACT and model.has_code_length(form)


def _build_notes(
    fitted: FittedDetector, is_cross_fitted: bool, distinct_count: int, count: int
) -> list[str]:
    notes = []
    if not _has_exact_code_length(fitted):
        reason = KL_UNAVAILABLE_REASONS[fitted.sources[fitted.model].likelihood(fitted.kind.form)]
        notes.append(f"KL is unavailable: the {fitted.model} model {reason}.")
    if not is_cross_fitted:
        notes.append(
            f"There are too few distinct samples ({distinct_count:,}) to fit a model on this "
            "data, so the bounds use only the detector's models and may be loose."
        )
    elif distinct_count < count / 2:
        notes.append(
            f"Only {distinct_count:,} of {count:,} samples are distinct. Duplicates share a fold, "
            "so the bounds are loose if they are part of the distribution."
        )
    return notes
