"""Model fitting that also yields out-of-sample statistics of the training data."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from oddbits.calibration.conformal import Scheme
from oddbits.calibration.splits import Split, select_holdout, split_folds, split_forward
from oddbits.core.keys import StatisticKey
from oddbits.core.kind import Corruption, Kind, TrainingSet
from oddbits.core.score import Evidence, Examples, concatenate_evidence, select_rows
from oddbits.core.space import Array, Batch, Space
from oddbits.numerics.column_encoder import count_features
from oddbits.numerics.transforms import MAX_AXIS_COUNT
from oddbits.pipeline.models import Models, Trainer, compute_evidence, map_chunks

SMALL_SAMPLE_COUNT = 1_000
MAX_CROSS_FIT_COUNT = 5_000
MIN_SCORE_SPLIT_COUNT = 2_000
"""From this many held-out samples, one half fits the score and the other half calibrates it."""
MAX_SEGMENTED_COUNT = 100_000
"""Each segment needs its own calibration samples, so quick models score up to this many."""
SEGMENTED_FOLD_COUNT = 3
MIN_SEGMENTED_SPLIT_COUNT = 20_000
"""With segments, all of fewer held-out samples calibrate. Of more, a fifth fits the score."""
CORRUPTED_SAMPLE_COUNT = 6_000
FORWARD_FRACTION = 0.7
"""The latest fraction of time-ordered samples that is scored by fits on earlier samples."""
FORWARD_FOLD_COUNT = 3
MAX_LEAVE_ONE_OUT_COUNT = 40
EXCLUSION_FOLD_COUNT = 20
"""With more groups than `MAX_LEAVE_ONE_OUT_COUNT`, they are left out in this many folds."""


@dataclass(frozen=True)
class CrossFitResult:
    """The final models, and statistics of M samples from models that were fitted without them."""

    models: Models
    held_out: TrainingSet
    """The M samples."""
    evidence: Evidence
    score_training_mask: Array
    """Which of the M samples a score may be fitted on: half of a large set, or all of a small."""
    examples: Examples
    """The statistics of those samples and of corrupted copies of them."""
    scheme: Scheme
    training_count: int
    """The number of samples that the final models were fitted on."""
    held_out_rows: Array
    """The indices of the M samples in the training set."""


def cross_fit_models(
    models: Models,
    keys: Collection[str],
    trainer: Trainer,
    training_set: TrainingSet,
    corrupted_keys: Collection[str],
) -> CrossFitResult:
    """Fit the models with a holdout set, or by cross-fitting if they are quick and data is scarce.

    Args:
        models: The unfitted models.
        keys: The statistics to compute for held-out samples.
        trainer: Fits the models.
        training_set: The encoded training data.
        corrupted_keys: The statistics to compute for corrupted copies of held-out samples.
    """
    kind, seed = trainer.kind, trainer.training.seed
    batch = kind.prepare_batch(training_set.batch)
    rng = np.random.default_rng(seed)
    scheme, splits = _select_splits(models, kind, training_set, rng)
    excluding_models = {
        model_key: model for model_key, model in models.items() if model.can_exclude_samples
    }
    excluding_keys = {key for key in keys if str(StatisticKey.parse(key).model) in excluding_models}
    models = {
        model_key: model for model_key, model in models.items() if not model.can_exclude_samples
    }
    keys = [key for key in keys if key not in excluding_keys]
    rows = np.concatenate([np.flatnonzero(split.held_out) for split in splits])
    score_mask = np.zeros(len(batch), bool)
    score_mask[rows] = _select_score_training(training_set[rows], rng)
    corruptions = [item for item in kind.get_corruptions() if item.used_in_training]
    copy_count = min(math.ceil(CORRUPTED_SAMPLE_COUNT / score_mask.sum()), len(corruptions))
    copy_count *= bool(corrupted_keys)
    inlier_parts, corrupted_parts = [], []
    for training_mask, fold in splits:
        # A model that requires no fit may still read the batch to validate it.
        fitted = trainer.fit_models(models, batch[training_mask] if training_mask.any() else batch)
        evaluate = partial(compute_evidence, fitted, kind)
        inlier_parts.append(
            map_chunks(partial(evaluate, keys=keys), batch[fold], "scoring held-out samples")
        )
        if copy_count and len(originals := batch[fold & score_mask]):
            corrupted, indices = _corrupt_copies(corruptions, originals, copy_count, rng)
            statistics = map_chunks(
                partial(evaluate, keys=corrupted_keys), corrupted, "scoring corrupted samples"
            )
            corrupted_parts.append(statistics | {"corruption": indices})
    evidence = concatenate_evidence(inlier_parts)
    training_count = int(training_mask.sum())
    if scheme == "forward" or (scheme == "cross-fitted" and not _is_wide(kind.space, len(batch))):
        fitted, training_count = trainer.fit_models(models, batch), len(batch)
    for model_key, model in excluding_models.items():
        exclusions = _select_exclusions(training_set, rows, np.random.default_rng(seed))
        fitted[model_key], statistics = trainer.cross_fit_model(
            model_key, model, training_set, exclusions
        )
        order = np.concatenate([np.flatnonzero(split.held_out) for split in exclusions])
        evidence |= select_rows(statistics, np.argsort(order)[rows.argsort().argsort()])
        training_count = len(batch)
    corrupted_sets = [
        select_rows(concatenate_evidence(corrupted_parts), slice(index, None, copy_count))
        for index in range(copy_count)
    ]
    return CrossFitResult(
        models=fitted,
        held_out=training_set[rows],
        evidence=evidence,
        score_training_mask=score_mask[rows],
        examples=Examples(select_rows(evidence, score_mask[rows]), corrupted_sets, seed),
        scheme=scheme,
        training_count=training_count,
        held_out_rows=rows,
    )


def _select_splits(
    models: Models, kind: Kind, training_set: TrainingSet, rng: np.random.Generator
) -> tuple[Scheme, list[Split]]:
    """Choose the calibration scheme and its splits."""
    count, groups, times = len(training_set.batch), training_set.groups, training_set.times
    trainable = [model for model in models.values() if model.requires_fit(kind.form)]
    if all(model.can_exclude_samples for model in trainable):
        if trainable and times is not None:
            holdout = select_holdout(groups, count // 2, rng, times)
            return "forward", [Split(~holdout, holdout)]
        scheme: Scheme = "leave-one-out" if trainable else "held-out"
        return scheme, [Split(np.zeros(count, bool), np.ones(count, bool))]
    is_quick = all(model.quick for model in trainable)
    max_count = min(model.get_max_holdout_count(kind.form) for model in models.values())
    is_segmented = training_set.segments is not None
    if is_quick and is_segmented:
        max_count = max(max_count, MAX_SEGMENTED_COUNT)
    if is_quick and times is not None:
        forward_count = min(int(FORWARD_FRACTION * count), max_count)
        return "forward", split_forward(groups, times, forward_count, FORWARD_FOLD_COUNT)
    if is_quick and count <= (MAX_SEGMENTED_COUNT if is_segmented else MAX_CROSS_FIT_COUNT):
        fold_count = 10 if count <= SMALL_SAMPLE_COUNT else 5
        fold_count = fold_count if count <= MAX_CROSS_FIT_COUNT else SEGMENTED_FOLD_COUNT
        folds = split_folds(groups, fold_count, rng)
        return "cross-fitted", [Split(~fold, fold) for fold in folds]
    holdout_count = min(max(count * 3 // 10, min(count, SMALL_SAMPLE_COUNT) // 2), max_count)
    holdout = select_holdout(groups, holdout_count, rng, times)
    return "held-out", [Split(~holdout, holdout)]


def _select_exclusions(
    training_set: TrainingSet, rows: Array, rng: np.random.Generator
) -> list[Split]:
    """Return the splits for `Model.cross_fit` that evaluate each of `rows` once."""
    groups, times = training_set.groups, training_set.times
    if np.ptp(groups) == 0:
        groups = np.arange(len(groups))
    elif times is not None:  # `rows` are then the latest samples.
        return split_forward(groups, times, len(rows), EXCLUSION_FOLD_COUNT)
    folds = [groups == group for group in np.unique(groups)]
    if len(folds) > MAX_LEAVE_ONE_OUT_COUNT:
        folds = split_folds(groups, EXCLUSION_FOLD_COUNT, rng)
    is_evaluated = np.isin(np.arange(len(groups)), rows)
    return [Split(~fold, fold & is_evaluated) for fold in folds if is_evaluated[fold].any()]


def _is_wide(space: Space, sample_count: int) -> bool:
    """Return whether the final models must be those of one fold, instead of a refit on all data.

    In high dimensions, scores vary less between samples than between fits on different sample
    counts, so scores from the folds would not calibrate a larger fit.
    """
    width = count_features(space.levels).sum() if len(space.shape) == 1 else math.prod(space.shape)
    return bool(width > min(sample_count, MAX_AXIS_COUNT))


def _select_score_training(held_out: TrainingSet, rng: np.random.Generator) -> Array:
    groups = held_out.groups
    if np.ptp(groups) == 0 and len(groups) > 1:  # A single group cannot be cross-fitted.
        return select_holdout(np.arange(len(groups)), len(groups) // 2, rng)
    if held_out.segments is not None:
        if len(groups) >= MIN_SEGMENTED_SPLIT_COUNT:
            return select_holdout(groups, len(groups) // 5, rng)
    elif len(np.unique(groups)) >= MIN_SCORE_SPLIT_COUNT:
        return ~select_holdout(groups, len(groups) // 2, rng)
    return np.ones(len(groups), bool)


def _corrupt_copies(
    corruptions: list[Corruption], batch: Batch, copy_count: int, rng: np.random.Generator
) -> tuple[Batch, Array]:
    """Repeat each sample and apply the corruptions in rotation. Also return their indices."""
    corrupted = batch.repeat(copy_count, 0)
    indices = np.arange(len(corrupted)) % len(corruptions)
    for index in np.unique(indices):
        corrupted[indices == index] = corruptions[index].apply(corrupted[indices == index], rng)
    return corrupted, indices
