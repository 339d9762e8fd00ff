"""Fitting of the score on held-out statistics, without the samples that belong to an event."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddbits.calibration.screening import select_quiet_blocks
from oddbits.calibration.segments import find_outlying_in_segments
from oddbits.calibration.splits import split_folds
from oddbits.core.score import Score, select_rows
from oddbits.core.segments import factorize_segments
from oddbits.core.space import Array
from oddbits.numerics.sampling import find_first_indices
from oddbits.pipeline.cross_fit import CrossFitResult
from oddbits.pipeline.fitted import clip_scores

SCORE_FOLD_COUNT = 5
MAX_SCREENING_COUNT = 2
MIN_SCREENED_COUNT = 12
"""With fewer samples, the quiet blocks are too small to fit a score on."""


@dataclass(frozen=True)
class ScoreFitter:
    """Fits a score on subsets of the M held-out samples, and scores each without itself."""

    score: Score
    cross_fit: CrossFitResult
    deduplicate: bool
    """Whether a group of duplicates is one calibration sample, since it is one draw."""
    start_time: float = -np.inf
    """Earlier samples precede a lasting change, so they neither fit nor calibrate the score."""

    @property
    def is_cross_fitted(self) -> bool:
        return self.score.requires_fit and bool(self.cross_fit.score_training_mask.all())

    @cached_property
    def origins(self) -> Array:
        """For each sample, the index of the sample that represents it in its segment."""
        groups, segments = self.cross_fit.held_out.groups, self.cross_fit.held_out.segments
        if not self.deduplicate:
            return np.arange(len(groups))
        if segments is not None:
            groups = groups + (groups.max() + 1) * factorize_segments(segments)[1]
        return find_first_indices(groups.tolist())

    @cached_property
    def order(self) -> Array:
        """The indices of the representatives, in time order or else shuffled."""
        rows, times = np.unique(self.origins), self.cross_fit.held_out.times
        if times is None:
            return np.random.default_rng(self.cross_fit.examples.seed).permutation(rows)
        rows = rows[times[rows] >= self.start_time]
        return rows[np.argsort(times[rows], kind="stable")]

    @property
    def calibration_rows(self) -> Array:
        """The part of `order` that `compute_scores` scores out of sample."""
        if self.is_cross_fitted or not self.score.requires_fit:
            return self.order
        return self.order[~self.cross_fit.score_training_mask[self.order]]

    def fit(self, mask: Array) -> Score:
        """Fit the score on the samples in `mask` that are set aside for it."""
        examples, mask = self.cross_fit.examples, mask[self.cross_fit.score_training_mask]
        return self.score.fit(examples[mask] if mask.any() else examples)

    def compute_scores(self, mask: Array, is_linear: bool = False) -> Array:
        """Return M scores from fits on `mask`. If all samples may train, they are cross-fitted."""
        evidence, groups = self.cross_fit.evidence, self.cross_fit.held_out.groups
        folds = [(mask, np.ones_like(mask))]
        if self.is_cross_fitted:
            rng = np.random.default_rng([self.cross_fit.examples.seed, 1])
            folds = [(mask & ~fold, fold) for fold in split_folds(groups, SCORE_FOLD_COUNT, rng)]
        scores = np.empty(len(mask))
        for training_mask, fold in folds:
            score = self.fit(training_mask if training_mask.any() else ~fold)
            evaluate = score.compute_linear_scores if is_linear else score
            scores[fold] = evaluate(select_rows(evidence, fold))
        return clip_scores(scores)

    @cached_property
    def is_outlying(self) -> Array:
        """The mask of the samples that belong to a change or a burst, or are strays.

        They widen the scales of a score that is fitted on them, which hides them. They still rank
        highest, so that fit selects the quiet blocks, and a fit on those exposes them.
        """
        mask = self._expand_mask(slice(None))
        if self.score.requires_fit and len(self.order) >= MIN_SCREENED_COUNT:
            scores = clip_scores(self.fit(mask)(self.cross_fit.evidence))
            mask = self._expand_mask(select_quiet_blocks(scores[self.order]))
        segments = self.cross_fit.held_out.segments
        codes = None if segments is None else factorize_segments(segments[self.order])[1]
        for _ in range(MAX_SCREENING_COUNT):  # A stray in a quiet block hides the others.
            scores = self.compute_scores(mask, is_linear=True)[self.order]
            is_outlying = self._expand_mask(find_outlying_in_segments(scores, codes))
            if not (self.score.requires_fit and (mask & is_outlying).any()):
                break
            mask = mask & ~is_outlying
        return is_outlying

    @property
    def is_steady(self) -> Array:
        """The mask of the samples that represent the process at the end of the training data."""
        return self._expand_mask(~self.is_outlying[self.order])

    def _expand_mask(self, mask: Array | slice) -> Array:
        """Convert a selection from `order` to a mask over all samples."""
        return np.isin(self.origins, self.order[mask])
