"""Combination of a detector's own score with the resemblance to known outliers."""

__lazy_modules__ = ["scipy.special"]

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

from oddbits.core.space import Array
from oddbits.core.stored import Stored

KNOT_SCORES = np.linspace(-2.5, 2.5, 21)
TAIL_SLOPE = 1.5
WEIGHTS = np.array([0.4, 0.6, 0.8, 0.95])
"""The candidates for the weight of the resemblance in the joint score."""
SELECTION_SHARPNESS = 0.3
"""A candidate's posterior is the exponential of this times the known outliers' total surprisal."""
MAX_SELECTION_SCORE = 2.8
"""A higher normal score of a known outlier adds nothing, since it is flagged either way."""
FLAGGED_P_VALUE = 0.01
ODDS_RANGE = (0.03, 15.0)
TAIL_ODDS = 3.0
"""At small p-values the joint score has these prior odds, so the own score keeps a quarter of α."""
TRANSITION = (math.log(10), math.log(100))
"""The surprisals between which the odds move to `TAIL_ODDS`."""


@dataclass(eq=False)
class NormalScore(Stored, tag="feedback.normal-score"):
    """Maps a statistic to a value that is standard normal among inliers, with a logarithmic tail.

    >>> normalize = NormalScore.fit(np.random.default_rng(0).uniform(size=10_000))
    >>> normalize(np.array([0.16, 0.98])).round()
    array([-1.,  2.])
    """

    knots: Array
    scores: Array
    scale: float

    @classmethod
    def fit(cls, values: Array) -> Self:
        """Tied values get their mean score, and any value above the last tie gets the highest."""
        finite = values[np.isfinite(values)]
        values = np.maximum(values, (finite.min() if len(finite) else 0) - 1)
        quantiles = np.quantile(values, ndtr(KNOT_SCORES))
        knots, inverse, counts = np.unique(quantiles, return_inverse=True, return_counts=True)
        scores = np.bincount(inverse, KNOT_SCORES) / counts
        scale = float(quantiles[-1] - np.median(values)) / KNOT_SCORES[-1] or 1.0
        if counts[-1] > 1:
            knots, scores = np.r_[knots, knots[-1] + scale / 10], np.r_[scores, KNOT_SCORES[-1]]
        return cls(knots, scores, scale)

    def __call__(self, values: Array) -> Array:
        excesses = np.maximum(values - self.knots[-1], 0) / self.scale
        return np.interp(values, self.knots, self.scores) + TAIL_SLOPE * np.log1p(excesses)


@dataclass(eq=False)
class Blend(Stored, tag="feedback.blend"):
    """log(1/p + c/q), for the p-values p of the own score and q of a joint score.

    The joint score is a weighted sum of normal scores: the own score's and the resemblance's. The
    harmonic form (Wilson, 2019) leaves the own score a fraction 1 / (1 + c) of α for other faults.
    """

    own: NormalScore
    members: list[NormalScore]
    total: NormalScore
    weight: float
    joint: NormalScore
    odds: float
    """The value of c at large p-values."""

    @classmethod
    def fit(cls, inliers: Array, outliers: Array) -> Blend:
        """Fit on out-of-sample rows: the own score, then the statistics of `Resemblance`.

        Outliers that the own score flags anyway were probably reviewed for that reason, and say
        little about the outliers that it misses. They lower `odds`, and so change only the tail.
        """
        own, *members = map(NormalScore.fit, inliers.T)
        blend = cls(own, members, own, 0.0, own, 1.0)
        blend = replace(blend, total=NormalScore.fit(blend._sum_members(inliers)))

        def set_weight(weight: float) -> Blend:
            weighted = replace(blend, weight=weight)
            return replace(weighted, joint=NormalScore.fit(weighted._sum_scores(inliers)))

        scores = np.array([x.joint(x._sum_scores(outliers)) for x in map(set_weight, WEIGHTS)])
        utilities = _to_surprisals(scores.clip(max=MAX_SELECTION_SCORE)).sum(1)
        weight = float(softmax(SELECTION_SHARPNESS * utilities) @ WEIGHTS)
        odds = (ndtr(-own(outliers[:, 0])).mean() / FLAGGED_P_VALUE) ** 2 / 3
        return replace(set_weight(weight), odds=float(np.clip(odds, *ODDS_RANGE)))

    def __call__(self, rows: Array) -> Array:
        own, joint = map(_to_surprisals, (self.own(rows[:, 0]), self.joint(self._sum_scores(rows))))
        log_odds = np.interp(joint, TRANSITION, np.log([self.odds, TAIL_ODDS]))
        return np.logaddexp(own, joint + log_odds)

    def compute_gains(self, rows: Array) -> Array:
        """Return by how many nats each score exceeds the own score's surprisal."""
        return self(rows) - _to_surprisals(self.own(rows[:, 0]))

    def _sum_members(self, rows: Array) -> Array:
        return np.sum([f(x) for f, x in zip(self.members, rows.T[1:], strict=True)], 0)

    def _sum_scores(self, rows: Array) -> Array:
        resemblance = self.total(self._sum_members(rows))
        return self.weight * resemblance + (1 - self.weight) * self.own(rows[:, 0])


def _to_surprisals(normal_scores: Array) -> Array:
    return -log_ndtr(-normal_scores)
