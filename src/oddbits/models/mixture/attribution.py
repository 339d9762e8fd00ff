"""Attribution of an anomalous row to its cells, and the typical values of each cell."""

import numpy as np

from oddbits.core.space import Array
from oddbits.models.mixture.autoregression import UNIT_LOGISTIC_SCALE, Autoregression
from oddbits.numerics.gaussians import log_sum_exp, softmax
from oddbits.numerics.histograms import TYPICAL_QUANTILES

EXTREME_SURPRISAL = 7.0
"""A cell with this marginal surprisal is not used to predict the others."""
SUSPECT_SURPRISAL = 4.0
"""Nor is the worst-fitting cell, if its conditional surprisal is this high."""
MAX_SUSPECT_COUNT = 2
MIN_TYPICAL_SURPRISAL = 4.0
MAX_TYPICAL_COUNT = 9
MISS_PROBABILITY = 0.002
"""A prediction is a miss if the tail probability of the cell is below this."""
_NODE_QUANTILES = (np.arange(11) + 0.5) / 11
NODES = UNIT_LOGISTIC_SCALE * np.log(_NODE_QUANTILES / (1 - _NODE_QUANTILES))
"""Equally probable points that approximate a logistic distribution with variance 1."""


class CellAttribution:
    """Predicts each column from all the others, using the components' precision matrices.

    Missing, extreme and suspect cells are marginalized out, so that one anomalous cell does not
    implicate the cells that are correlated with it.
    """

    def __init__(self, model: Autoregression, miss_rates: Array) -> None:
        self.model, self.miss_rates, self.column = model, miss_rates, model.encoder.column
        self.precision = model.gaussians.whitening @ model.gaussians.whitening.mT
        block_precision = self.precision * (self.column[:, None] == self.column)
        self.block_covariance = np.linalg.inv(block_precision)
        cholesky = np.linalg.cholesky(block_precision).diagonal(axis1=1, axis2=2)
        self.block_log_peak = model.sum_by_column(np.log(cholesky))[:, None]

    @classmethod
    def estimate_miss_rates(cls, model: Autoregression, rows: Array) -> Array:
        """Return each column's miss rate on training rows: a floor for its tail probabilities."""
        attribution, steps = cls(model, np.zeros(0)), model.histograms.to_steps(rows)
        missing = ~np.isfinite(steps)
        tail_probabilities = attribution._compute_tail_probabilities(
            steps, *attribution._predict(model.encoder.transform_clipped(steps), missing)[:3]
        )
        return (((tail_probabilities < MISS_PROBABILITY) & ~missing).sum(0) + 0.2) / len(rows)

    def explain(self, rows: Array) -> Array:
        """Return N×D×4: each cell's surprisal in nats, then its `TYPICAL_QUANTILES`.

        The quantiles of a number are NaN unless a reason could name it: its surprisal must be the
        largest of its row, or at least `MIN_TYPICAL_SURPRISAL` and among the `MAX_TYPICAL_COUNT`
        largest.
        """
        steps = self.model.histograms.to_steps(rows)
        marginal = self.model.histograms.evaluate(steps)[1]
        hidden = (marginal > EXTREME_SURPRISAL) | ~np.isfinite(steps)
        features = self.model.encoder.transform_clipped(steps)
        responsibilities, means, deviations, misfit = self._predict(features, hidden)
        surprisal = self._compute_surprisal(steps, marginal, responsibilities, means, deviations)
        for _ in range(MAX_SUSPECT_COUNT):
            misfit[hidden | (surprisal < SUSPECT_SURPRISAL)] = -np.inf
            if not len(suspect_rows := np.flatnonzero(misfit.max(1) > -np.inf)):
                break
            hidden[suspect_rows, misfit[suspect_rows].argmax(1)] = True
            *distribution, misfit[suspect_rows] = self._predict(
                features[suspect_rows], hidden[suspect_rows]
            )
            (
                responsibilities[:, suspect_rows],
                means[:, suspect_rows],
                deviations[:, suspect_rows],
            ) = distribution
            surprisal[suspect_rows] = self._compute_surprisal(
                steps[suspect_rows], marginal[suspect_rows], *distribution
            )
        ordered = np.sort(surprisal)[:, -MAX_TYPICAL_COUNT:]
        is_selected = surprisal >= np.clip(MIN_TYPICAL_SURPRISAL, ordered[:, :1], ordered[:, -1:])
        typical = self._compute_typical_values(is_selected, responsibilities, means, deviations)
        return np.dstack([surprisal, typical])

    def _predict(self, features: Array, hidden: Array) -> tuple[Array, Array, Array, Array]:
        """Return each column's responsibilities, means, standard deviations and misfit.

        The misfit is the log-density of the row without that column.
        """
        model, hidden_features = self.model, hidden[:, self.column]
        residuals = np.where(hidden_features, 0, features - model.gaussians.mean[:, None])
        variances = (
            np.zeros_like(residuals) + self.block_covariance.diagonal(axis1=1, axis2=2)[:, None]
        )
        log_peak = model.gaussians.log_peak[:, None] + self._marginalize(
            residuals, variances, hidden_features
        )
        gradient = residuals @ self.precision
        errors = gradient @ self.block_covariance
        squares = model.sum_by_column(gradient * errors)
        log_density_without = (
            squares - np.einsum("kne,kne->kn", residuals, gradient)[..., None]
        ) / 2
        responsibilities = softmax(
            log_peak[..., None] + log_density_without - ~hidden * self.block_log_peak
        )
        means = model.gaussians.mean[:, None] + residuals - errors
        deviations = np.sqrt(variances[..., model.first_features])
        return (
            responsibilities,
            means,
            deviations,
            log_sum_exp(log_density_without + model.gaussians.log_weight[:, None, None]),
        )

    def _marginalize(self, residuals: Array, variances: Array, hidden_features: Array) -> Array:
        """Write the conditional moments of hidden features in place. Return their log-volume."""
        log_volume, counts = np.zeros(residuals.shape[:2]), hidden_features.sum(1)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            if 3 * count > 2 * hidden_features.shape[1]:
                residuals[:, rows], variances[:, rows], log_volume[:, rows] = self._condition(
                    residuals[:, rows], variances[:, rows], ~hidden_features[rows]
                )
                continue
            indices = hidden_features[rows].nonzero()[1].reshape(-1, count)
            precision = self.precision[:, indices[..., None], indices[:, None]]
            covariance = np.linalg.inv(precision)
            gradient = np.take_along_axis(residuals[:, rows] @ self.precision, indices[None], 2)
            residuals[:, rows[:, None], indices] = -(covariance @ gradient[..., None])[..., 0]
            variances[:, rows[:, None], indices] = covariance.diagonal(axis1=2, axis2=3)
            log_volume[:, rows] = -np.linalg.slogdet(precision)[1] / 2
        return log_volume

    def _condition(self, residuals: Array, variances: Array, visible: Array) -> tuple[Array, ...]:
        """Return the results of `_marginalize` from the covariance of a few visible features."""
        gaussians, indices = self.model.gaussians, visible.nonzero()[1].reshape(len(visible), -1)
        covariance = gaussians.cholesky @ gaussians.cholesky.mT
        visible_covariance = covariance[:, indices[..., None], indices[:, None]]
        slopes = np.linalg.inv(visible_covariance) @ covariance[:, indices]
        means = np.take_along_axis(residuals, indices[None], 2)[:, :, None] @ slopes
        explained = np.einsum("knve,knve->kne", slopes, covariance[:, indices])
        remaining = covariance.diagonal(axis1=1, axis2=2)[:, None] - explained
        log_volume = np.log(gaussians.deviations).sum(1, keepdims=True)
        return (
            np.where(visible, residuals, means[:, :, 0]),
            np.where(visible, variances, np.maximum(remaining, variances)),
            log_volume - np.linalg.slogdet(visible_covariance)[1] / 2,
        )

    def _compute_surprisal(self, steps: Array, marginal: Array, *distribution: Array) -> Array:
        tail_probabilities = self._compute_tail_probabilities(steps, *distribution) + np.minimum(
            self.miss_rates, np.exp(-marginal)
        )
        return np.where(
            np.isfinite(steps) & (marginal <= EXTREME_SURPRISAL),
            -np.log(tail_probabilities.clip(max=1)),
            marginal,
        )

    def _compute_tail_probabilities(
        self, steps: Array, responsibilities: Array, means: Array, deviations: Array
    ) -> Array:
        """Return Pr(a number at least as far from its prediction, or a category as rare)."""
        model, encoder = self.model, self.model.encoder
        errors = np.abs(encoder(steps) - means)[..., model.first_features]
        errors = (errors - 0.5 / encoder.scale[model.first_features]).clip(min=0)
        odds = np.exp(-(errors / (UNIT_LOGISTIC_SCALE * deviations)).clip(max=300))
        tail_probabilities = (responsibilities * 2 * odds / (1 + odds)).sum(0)
        if model.categorical.any():
            levels = self._mix_category_probabilities(responsibilities, means)
            selected = model.sum_by_column(levels * (steps[:, self.column] == encoder.level))
            category_tails = model.sum_by_column(levels * (levels <= selected[:, self.column]))
            tail_probabilities = np.where(model.categorical, category_tails, tail_probabilities)
        return tail_probabilities

    def _mix_category_probabilities(self, responsibilities: Array, means: Array) -> Array:
        return (
            responsibilities[..., self.column] * self.model.compute_category_probabilities(means)
        ).sum(0)

    def _compute_typical_values(
        self, is_selected: Array, responsibilities: Array, means: Array, deviations: Array
    ) -> Array:
        model, encoder, histograms = self.model, self.model.encoder, self.model.histograms
        rows, columns = is_selected.nonzero()
        typical = np.full((*is_selected.shape, len(TYPICAL_QUANTILES)), np.nan)
        typical[rows, columns] = _compute_mixture_quantiles(
            responsibilities[:, rows, columns].T,
            means[:, rows, model.first_features[columns]].T,
            deviations[:, rows, columns].T,
        )
        typical = (
            typical * encoder.scale[model.first_features, None]
            + encoder.centre[model.first_features, None]
        )
        typical = np.rint(typical).clip(histograms.lowest[:, None], histograms.highest[:, None])
        if model.categorical.any():
            levels = self._mix_category_probabilities(responsibilities, means)
            for column in np.flatnonzero(model.categorical):
                selected = self.column == column
                typical[:, column] = encoder.level[selected][levels[:, selected].argmax(1), None]
        return histograms.from_steps(typical.mT).mT


def _compute_mixture_quantiles(responsibilities: Array, means: Array, deviations: Array) -> Array:
    """Return the N×3 `TYPICAL_QUANTILES` of N×K mixtures."""
    points = (means[..., None] + deviations[..., None] * NODES).reshape(len(means), -1)
    order, rows = points.argsort(), np.arange(len(means))[:, None]
    total = responsibilities[rows, order // len(NODES)].cumsum(1) / len(NODES)
    return points[rows, order[rows, (total[:, None] >= TYPICAL_QUANTILES[:, None]).argmax(2)]]
