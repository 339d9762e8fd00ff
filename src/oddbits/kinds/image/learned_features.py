"""Scores of a model's features: their density, and a classifier against corrupted samples."""

__lazy_modules__ = ["sklearn.linear_model"]

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from oddbits.core.score import Evidence, Examples, Score, concatenate_evidence
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.gaussians import GaussianMixture, log_sum_exp

BLOCK_SIZE = 256
MIN_SPREAD = 1e-3
VARIANCE_FLOOR = 1e-3
"""Added to each standardized feature's variance."""
FEATURE_RESOLUTION = 0.015
"""Smaller differences are noise. Without this, a nearly dead unit would dominate the score."""


@dataclass(eq=False)
class FeatureScore(Score):
    """A score of the concatenated columns of several statistics."""

    features: list[str]

    @property
    def needs(self) -> Collection[str]:
        return self.features

    def stack_features(self, evidence: Evidence) -> Array:
        return np.column_stack([evidence[key] for key in self.features]).astype(np.float64)


@dataclass(eq=False)
class FeatureDensity(FeatureScore, tag="score.feature-density"):
    """−log of a Gaussian mixture's density at the features, as in Morningstar et al. (2021)."""

    components: int = 4
    centre: Array = learned()
    scale: Array = learned()
    density: GaussianMixture = learned()

    def fit(self, examples: Examples) -> Self:
        points = np.random.default_rng(examples.seed).permutation(
            self.stack_features(examples.normal)
        )
        points = points.repeat(2, 0) if len(points) < 2 else points
        centre, scale = points.mean(0), points.std(0) + MIN_SPREAD
        floor = VARIANCE_FLOOR + (FEATURE_RESOLUTION / scale) ** 2
        density = GaussianMixture.fit((points - centre) / scale, floor, self.components)
        return replace(self, centre=centre, scale=scale, density=density)

    def __call__(self, evidence: Evidence) -> Array:
        def score_block(features: Array) -> Array:
            return -log_sum_exp(self.density.log_joint((features - self.centre) / self.scale))

        return map_blocks(score_block, self.stack_features(evidence), BLOCK_SIZE)


@dataclass(eq=False)
class CorruptionClassifier(FeatureScore, tag="score.corruption-classifier"):
    """log r(x) − log p(x), where r is the distribution of corrupted inliers.

    A classifier's log-odds estimate that ratio (Gutmann and Hyvärinen, 2010), so entropy cancels
    without a second likelihood model. This one is a logistic regression with a class for each
    corruption. Outliers that resemble none of the corruptions go undetected.
    """

    weights: Array = learned()
    bias: Array = learned()

    @property
    def corrupted_needs(self) -> Collection[str]:
        return self.features

    def fit(self, examples: Examples) -> Self:
        corrupted, inliers = (
            concatenate_evidence(examples.corrupted),
            self.stack_features(examples.normal),
        )
        points = np.concatenate([inliers, self.stack_features(corrupted)])
        classes = np.concatenate([np.zeros(len(inliers), int), 1 + corrupted["corruption"]])
        centre, whitening = points.mean(0), _fit_whitening(points)
        whitened = ((points - centre) @ whitening).astype(np.float32)
        classifier = LogisticRegression(alpha=10, tol=1e-3, max_iter=1_000).fit(whitened, classes)
        slopes = np.column_stack([classifier.coef_, classifier.intercept_]).astype(np.float64)
        log_odds = slopes if len(slopes) == 1 else slopes[1:] - slopes[0]
        weights = whitening @ log_odds[:, :-1].T
        return replace(self, weights=weights, bias=log_odds[:, -1] - centre @ weights)

    def __call__(self, evidence: Evidence) -> Array:
        # After a parallel product, BLAS threads would spin on the cores that the kernels need.
        log_odds = np.einsum("nf,fc->nc", self.stack_features(evidence), self.weights)
        return log_sum_exp(log_odds + self.bias, 1)


def _fit_whitening(points: Array) -> Array:
    scale = points.std(0) + MIN_SPREAD
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points / scale, rowvar=False)))
    return axes / np.sqrt(variances.clip(min=0) + VARIANCE_FLOOR) / scale[:, None]
