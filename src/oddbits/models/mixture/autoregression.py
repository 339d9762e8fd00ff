"""A normalized autoregressive distribution of a row with a moderate number of columns."""

__lazy_modules__ = ["oddbits.models.mixture.kernel"]

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.models.mixture.kernel import evaluate_tiles
from oddbits.numerics.column_encoder import MAX_MAGNITUDE, ColumnEncoder
from oddbits.numerics.gaussians import GaussianMixture, log_sum_exp
from oddbits.numerics.histograms import Histograms

UNIT_LOGISTIC_SCALE = np.sqrt(3) / np.pi
"""The scale of a logistic distribution with variance 1."""
WEIGHT_ROW_COUNT = 1_000
PRIOR_MISS_COUNT = 0.1
"""The pseudo-count of rows for which each regression fails."""
MAX_EXPONENT = 300.0
MIN_INDICATOR = 1e-4


@dataclass(eq=False)
class Autoregression(Stored, tag="autoregression"):
    """P(x) = Σₖ πₖ Πⱼ [tⱼ Qₖⱼ(xⱼ | earlier cells) + (1 − tⱼ) Pⱼ(xⱼ)], over cells in integer steps.

    Each component regresses a column on the earlier ones, using the Cholesky factor of a Gaussian's
    covariance. Q is a discretized logistic around the prediction or, for a category, the normalized
    predicted indicators. Pⱼ is the column's histogram, which covers heavy tails and missing or
    invalid cells. tⱼ is the `regression_weight`.
    """

    histograms: Histograms
    encoder: ColumnEncoder
    gaussians: GaussianMixture
    regression_weight: Array
    limits: Array
    """2×D range limits that repeat, and so take the logistic's tail mass; otherwise NaN."""

    @classmethod
    def fit(cls, histograms: Histograms, rows: Array, levels: Array, components: int) -> Self:
        """Fit at most `components` components to N×D rows in random order."""
        steps = histograms.to_steps(rows)
        encoder = ColumnEncoder.fit(steps, levels)
        rounding = encoder.scale**-2
        variance_floor = np.maximum(
            np.minimum(rounding / 12, 0.02), np.maximum(rounding / 1000, 1e-8)
        )
        gaussians = GaussianMixture.fit(
            encoder.transform_clipped(steps), variance_floor, components
        )
        ends = np.stack([histograms.lowest, histograms.highest])
        limits = np.where((steps == ends[:, None]).sum(1) > 1, ends, np.nan)
        model = cls(histograms, encoder, gaussians, np.full(len(levels), 0.5), limits)
        return replace(
            model, regression_weight=model._fit_regression_weights(steps[:WEIGHT_ROW_COUNT])
        )

    def evaluate(self, rows: Array) -> Array:
        """Return N×2: log P, and the largest loss in nats from conditioning any one cell."""
        steps = self.histograms.to_steps(rows)
        marginal = self.histograms.evaluate(steps)[0]
        return evaluate_tiles(steps, marginal, np.empty((0, 0, 0)), *self._kernel_parameters)

    def compute_terms(self, rows: Array) -> Array:
        """Return N×D values of log P(xⱼ | earlier cells)."""
        log_factors = self._compute_log_factors(self.histograms.to_steps(rows))[0]
        running = log_factors.cumsum(2) + self.gaussians.log_weight[:, None, None]
        return np.diff(log_sum_exp(running), prepend=0)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        weights = np.exp(self.gaussians.log_weight)
        component = rng.choice(len(weights), count, p=weights)
        steps = np.full((count, len(self.regression_weight)), np.nan)
        for column in range(len(self.regression_weight)):
            marginal = self.histograms.compute_quantiles(column, rng.random(count))
            uses_regression = np.isfinite(marginal) & (
                rng.random(count) < self.regression_weight[column]
            )
            steps[:, column] = np.where(
                uses_regression, self._sample_column(steps, component, column, rng), marginal
            )
        return self.histograms.from_steps(steps)

    def compute_category_probabilities(self, predicted: Array) -> Array:
        """Convert predicted features to category probabilities. A numeric feature gives 1."""
        indicators = (predicted * self.encoder.scale + self.encoder.centre).clip(min=MIN_INDICATOR)
        return indicators / self.sum_by_column(indicators)[..., self.encoder.column]

    def sum_by_column(self, values: Array) -> Array:
        """Sum each column's features along the last axis."""
        return (
            np.add.reduceat(values, self.first_features, axis=-1)
            if self._has_categories
            else values
        )

    @cached_property
    def first_features(self) -> Array:
        """The index of the first feature of each column."""
        return np.searchsorted(self.encoder.column, np.arange(len(self.regression_weight)))

    @cached_property
    def categorical(self) -> Array:
        return self.encoder.level[self.first_features] >= 0

    @cached_property
    def _has_categories(self) -> bool:
        return bool(self.categorical.any())

    @cached_property
    def _regression(self) -> tuple[Array, Array]:
        """Slopes and intercepts that predict each feature from those of earlier columns."""
        column, gaussians = self.encoder.column, self.gaussians
        slopes = gaussians.cholesky * (column[:, None] > column) @ gaussians.whitening.mT
        return slopes, gaussians.mean[..., None] - slopes @ gaussians.mean[..., None]

    @cached_property
    def _logistic(self) -> tuple[Array, Array, Array]:
        """K×1×D: the logistic's rate per feature, and e⁻ʰ and 1 − e⁻²ʰ for half a step h."""
        rate = 1 / (UNIT_LOGISTIC_SCALE * self.gaussians.deviations[:, self.first_features])
        rate = np.ascontiguousarray(rate)[:, None]
        half = rate / (2 * self.encoder.scale[self.first_features])
        return rate, np.exp(-half), -np.expm1(-2 * half)

    @cached_property
    def _kernel_parameters(self) -> tuple:
        encoder = self.encoder
        return (
            np.vstack([self.regression_weight, self.histograms.present, self.limits]),
            np.stack([encoder.level, encoder.centre, encoder.scale, encoder.bound]),
            np.append(self.first_features, len(encoder.level)),
            np.stack([values[:, 0] for values in self._logistic]),
            np.ascontiguousarray(np.dstack(self._regression)),
            self.gaussians.log_weight,
            (MAX_MAGNITUDE, MAX_EXPONENT, MIN_INDICATOR),
        )

    def _compute_log_factors(self, steps: Array) -> tuple[Array, Array]:
        """Return the K×N×D log-factors of P, and the N×D marginal probabilities."""
        marginal = self.histograms.evaluate(steps)[0]
        log_factors = np.empty((len(self.gaussians.log_weight), *steps.shape))
        evaluate_tiles(steps, marginal, log_factors, *self._kernel_parameters)
        return log_factors, marginal

    def _predict(self, features: Array) -> Array:
        slopes, intercepts = self._regression
        predicted = slopes @ features.clip(-self.encoder.bound, self.encoder.bound).T
        predicted += intercepts
        return predicted.mT

    def _fit_regression_weights(self, steps: Array) -> Array:
        log_factors, marginal = self._compute_log_factors(steps)
        # Solving each factor for Q gives the ratios Q / Pⱼ.
        ratios = (1 + (np.exp(log_factors) / marginal - 1) / self.regression_weight).clip(min=0)
        fractions = self.gaussians.compute_responsibilities(self.encoder.transform_clipped(steps))
        ratios = np.where(np.isfinite(steps), np.einsum("kn,knd->nd", fractions, ratios), 1)
        candidates = 1 - np.geomspace(1, PRIOR_MISS_COUNT / len(steps), 14)
        log_likelihoods = [
            np.log1p(regression_weight * (ratios - 1)).sum(0)
            + PRIOR_MISS_COUNT * np.log1p(-regression_weight)
            for regression_weight in candidates
        ]
        return candidates[np.argmax(log_likelihoods, axis=0)]

    def _sample_column(
        self, steps: Array, component: Array, column: int, rng: np.random.Generator
    ) -> Array:
        encoder, count, feature = self.encoder, len(steps), self.first_features[column]
        predicted = self._predict(encoder(steps))[component, np.arange(count)]
        if self.categorical[column]:
            total = self.compute_category_probabilities(predicted)[
                :, encoder.column == column
            ].cumsum(1)
            return encoder.level[feature + (total[:, :-1] < rng.random((count, 1))).sum(1)]
        value = rng.logistic(predicted[:, feature], 1 / self._logistic[0][component, 0, column])
        value = np.rint(value * encoder.scale[feature] + encoder.centre[feature])
        return np.fmin(np.fmax(value, self.limits[0, column]), self.limits[1, column])
