"""Ranking of an uncleaned dataset by 2-fold cross-fitting.

Outliers in a training fold lower the scores of similar outliers, so there are two passes. The
second refits both detectors without most of the samples that scored highest in the first. It
exaggerates the ordinary tail of the data, so a sample's score is the mean of both passes.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from oddbits.analysis.formatting import (
    LISTED_SAMPLE_COUNT,
    Summary,
    describe_errors,
    format_top_samples,
    to_json_rows,
)
from oddbits.analysis.summary import TOP_SAMPLE_COUNT
from oddbits.calibration.splits import split_folds
from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.kind import KINDS, Chunk, Kind, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array, Batch
from oddbits.io.files import is_pipe
from oddbits.numerics.duplicates import merge_groups
from oddbits.numerics.sampling import find_first_indices
from oddbits.pipeline import DetectorConfig, FittedDetector
from oddbits.pipeline.fitting import MIN_SAMPLE_COUNT, prepare_fit
from oddbits.pipeline.samples import score_batch

FOLD_COUNT = 2
MIN_FOLD_SIZE = 2 * MIN_SAMPLE_COUNT
TRIMMED_FRACTION = 0.25
KEEP_EXPONENT = 1.75
MAX_DEFAULT_RANK = 0.02
MIN_DEFAULT_COUNT = 5
DEFAULT_TOP_FRACTION = 0.01


@dataclass(frozen=True, repr=False)
class Audit(Summary):
    """The samples of a dataset, ranked by their cross-fitted scores."""

    kind: str
    model: str
    method: str
    ranking: Result
    """Every sample once, by descending score, with the unreadable ones last.

    `p_value` is the fraction of the dataset that scores at least as high.
    """

    @property
    def readable(self) -> Result:
        return self.ranking[: np.count_nonzero(self.ranking.status != "error")]

    @property
    def unreadable(self) -> Result:
        return self.ranking[len(self.readable) :]

    @property
    def most_foreign(self) -> Result:
        """The highest-scoring samples, which have reasons and previews."""
        return self.readable[:TOP_SAMPLE_COUNT]

    @property
    def flagged(self) -> int:
        """The number of readable samples that are flagged."""
        return int(self.readable.flagged.sum())

    @property
    def verdict(self) -> str:
        return (
            f"Ranked {len(self.readable):,} {self.kind} samples, and flagged the top "
            f"{self.flagged:,} for review. No false-alarm rate is guaranteed: p is the fraction "
            "of this dataset that scores at least as high."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "model": self.model,
            "method": self.method,
            "items": len(self.ranking),
            "flagged": self.flagged,
            "errors": len(self.unreadable),
            "most_foreign": to_json_rows(self.most_foreign),
            "verdict": self.verdict,
        }

    def __str__(self) -> str:
        lines = [self.verdict, format_top_samples(self.most_foreign)]
        if error_count := len(self.unreadable):
            lines.append(describe_errors(error_count, self.unreadable))
        return "\n".join(lines)


def audit_dataset(
    data: Any, config: DetectorConfig, options: ReadOptions, top: int | None = None
) -> Audit:
    """Score each sample with a detector that was not fitted on it, and rank the samples.

    Args:
        data: The dataset, which is read twice.
        config: The detector to fit on each fold.
        options: How to read `data`.
        top: The number of samples to flag and explain; by default 1%, and at least ten.
    """
    if top is not None:
        validate_integer("top", top, 1)
    if config.kind in KINDS and KINDS[config.kind].is_stateful:
        raise OddbitsError(
            f"audit cannot split a {config.kind} into independent folds; fit a detector on its "
            "first part and score the rest"
        )
    validate_rereadable("audit", data, options.mate)
    training_set, fit_rows = prepare_fit(data, config, options)
    rng = np.random.default_rng(options.seed)
    folds = split_folds(_group_fragments(training_set), FOLD_COUNT, rng)
    if min(np.sum(~fold) for fold in folds) < MIN_FOLD_SIZE:
        raise OddbitsError(
            f"audit needs at least {FOLD_COUNT * MIN_FOLD_SIZE} readable samples that can be split "
            f"into {FOLD_COUNT} folds, with each record, group and set of duplicates in one fold"
        )
    untrimmed = [fit_rows(~fold) for fold in folds]
    first_scores = _score_folds(training_set, folds, untrimmed)
    is_kept = _select_kept_samples(first_scores, rng)
    detectors = [fit_rows(~fold & is_kept) for fold in folds]
    top = top or max(
        math.ceil(DEFAULT_TOP_FRACTION * training_set.total_count), LISTED_SAMPLE_COUNT
    )
    first, explainer, results = detectors[0], TopKExplainer(max(top, TOP_SAMPLE_COUNT)), []
    find_folds = _build_fold_lookup(first.kind, training_set, np.argmax(folds, 0).tolist())
    scores = (first_scores + _score_folds(training_set, folds, detectors)) / 2
    compute_floors = _build_score_floor(first.kind, training_set.batch, scores)
    for chunk in first.read(data, options):
        fold_indices = find_folds(chunk)
        floors = compute_floors(chunk.batch) if len(chunk.batch) else np.zeros(0)
        for index, fitted in enumerate(detectors):
            rows = np.flatnonzero(fold_indices == index)
            part = _select_rows(chunk, rows)
            results.append(explainer.score_chunk(fitted, untrimmed[index], part, floors[rows]))
        results.append(first.score_chunk(_select_unreadable(chunk), alpha=0))
    ranking = _rank_samples(Result.concatenate(results), top)
    return Audit(first.kind.name, first.model, first.method, ranking)


def validate_rereadable(command: str, *inputs: Any) -> None:
    """Raise `OddbitsError` if an input is standard input or a pipe, which can be read only once."""
    if any(map(is_pipe, inputs)):
        raise OddbitsError(f"{command} reads its data twice, so it takes a file and not a pipe")


class TopKExplainer:
    """Computes reasons and previews only for samples that are among the top `count` so far."""

    def __init__(self, count: int) -> None:
        self.count, self.scores = count, np.zeros(0)

    def score_chunk(
        self, fitted: FittedDetector, untrimmed: FittedDetector, chunk: Chunk, floors: Array
    ) -> Result:
        """Give the readable samples of `chunk` the mean of both scores, or at least `floors`."""
        result, offset = fitted.score_chunk(chunk, alpha=0), len(self.scores)
        mean_scores = (result.score + untrimmed.score_chunk(chunk, alpha=0).score) / 2
        np.maximum(mean_scores, floors, out=result.score)
        scores = np.concatenate([self.scores, result.score])
        order = np.argsort(-scores, kind="stable")[: self.count]
        self.scores, rows = scores[order], order[order >= offset] - offset
        preview_count = int(np.count_nonzero(order[:TOP_SAMPLE_COUNT] >= offset))
        explained = fitted.score_chunk(_select_rows(chunk, rows), 1, preview_count)
        result.reason[rows], result.preview[rows] = explained.reason, explained.preview
        result.findings[rows] = explained.findings
        return result


def _group_fragments(training_set: TrainingSet) -> Array:
    """Return group indices under which the fragments of an input sample also stay together."""
    if training_set.ids is None:
        return training_set.groups
    first_indices = find_first_indices(training_set.ids.tolist())
    return merge_groups(
        training_set.groups, np.column_stack([first_indices, np.arange(len(first_indices))])
    )


def _select_kept_samples(scores: Array, rng: np.random.Generator) -> Array:
    """Return the mask of the samples that train the second pass, without most high-scoring ones.

    The probability of keeping a sample grows as its rank to the power `KEEP_EXPONENT`. Cutting off
    all high ranks would make the ordinary tail of every distribution look extreme.
    """
    ranks = np.sort(-scores).searchsorted(-scores, "right") / len(scores)
    max_trimmed_rank = TRIMMED_FRACTION * (1 + 1 / KEEP_EXPONENT)
    return ranks >= max_trimmed_rank * rng.random(len(scores)) ** (1 / KEEP_EXPONENT)


def _score_folds(
    training_set: TrainingSet, folds: list[Array], detectors: Iterable[FittedDetector]
) -> Array:
    scores = np.empty(len(training_set.batch))
    for fold, fitted in zip(folds, detectors, strict=True):
        subset = training_set[fold]
        scores[fold] = score_batch(fitted, subset.batch, "screening", subset.segments)["score"]
    return scores


def _build_score_floor(kind: Kind, batch: Batch, scores: Array) -> Callable[[Batch], Array]:
    """Return a function that gives each sample the median score of a default value that it holds.

    A default value is a repeated feature whose samples mostly rank in the top `MAX_DEFAULT_RANK`.
    Its other samples are plausible only by chance. A sample without one gets −inf.
    """
    threshold = np.quantile(scores, 1 - MAX_DEFAULT_RANK)
    defaults: list[tuple[int, float, float]] = []
    for index, column in enumerate(kind.compute_drift_features(batch).T):
        values, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        medians = scores[np.lexsort([scores, inverse])][counts.cumsum() - counts // 2 - 1]
        is_default = (counts >= MIN_DEFAULT_COUNT) & (medians > threshold) & np.isfinite(values)
        defaults += zip(repeat(index), values[is_default], medians[is_default])

    def compute_floors(samples: Batch) -> Array:
        features, floors = kind.compute_drift_features(samples), np.full(len(samples), -np.inf)
        for index, value, median in defaults:
            np.maximum(floors, median, out=floors, where=features[:, index] == value)
        return floors

    return compute_floors


def _build_fold_lookup(
    kind: Kind, training_set: TrainingSet, fold_indices: list[int]
) -> Callable[[Chunk], Array]:
    """Return a function that gives the fold index of each readable sample of a chunk."""

    def hash_samples(batch: Batch) -> Iterator[int]:
        return map(hash, kind.compute_sample_keys(batch))

    by_content = dict(zip(hash_samples(training_set.batch), fold_indices, strict=True))
    ids = [] if training_set.ids is None else training_set.ids.tolist()
    by_id = dict(zip(ids, fold_indices, strict=False))

    def find_folds(chunk: Chunk) -> Array:
        # A sample outside the training subsample is new to every detector.
        pairs = zip(chunk.ids[chunk.readable].tolist(), hash_samples(chunk.batch), strict=True)
        return np.array([by_id.get(id_, by_content.get(key, 0)) for id_, key in pairs])

    return find_folds


def _select_rows(chunk: Chunk, rows: Array) -> Chunk:
    raw_values = None if chunk.raw_values is None else chunk.raw_values[rows]
    is_incomplete = None if chunk.is_incomplete is None else chunk.is_incomplete[rows]
    ids = chunk.ids[chunk.readable][rows]
    segments = None if chunk.segments is None else chunk.segments[chunk.readable][rows]
    batch = chunk.batch[rows]
    return Chunk(ids, batch, {}, raw_values, is_incomplete=is_incomplete, segments=segments)


def _select_unreadable(chunk: Chunk) -> Chunk:
    errors = dict(enumerate(chunk.errors.values()))
    segments = None if chunk.segments is None else chunk.segments[list(chunk.errors)]
    return Chunk(chunk.ids[list(chunk.errors)], chunk.batch[:0], errors, segments=segments)


def _rank_samples(result: Result, top: int) -> Result:
    result = result[np.argsort(-result.score, kind="stable")]
    readable, ranks = result.status != "error", np.arange(len(result))
    readable_count = np.count_nonzero(readable)
    tail_counts = np.searchsorted(-result.score[:readable_count], -result.score, side="right")
    result.preview[TOP_SAMPLE_COUNT:] = None
    return replace(
        result.clear_reasons((ranks >= max(top, TOP_SAMPLE_COUNT)) & readable),
        p_value=np.where(readable, tail_counts / readable_count, np.nan),
        flagged=(ranks < top) | ~readable,
        alpha=min(top / readable_count, 1),
    )
