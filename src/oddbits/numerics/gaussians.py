"""Gaussian mixtures whose size and shrinkage are selected by held-out likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored

EM_ITERATION_COUNT = 4
"""EM iterations after each doubling of the component count."""
PRIOR_COUNTS = 10.0 ** np.arange(-2, 4.5, 0.5)


@dataclass(eq=False)
class GaussianMixture(Stored, tag="gaussian-mixture"):
    """K components over E standardized features."""

    log_weight: Array
    mean: Array
    cholesky: Array
    """K×E×E lower Cholesky factors of the covariances."""

    @classmethod
    def fit(cls, points: Array, variance_floor: Array, max_count: int) -> Self:
        """Double the component count while the likelihood of the last fifth improves.

        Args:
            points: N×E standardized features, in random order.
            variance_floor: E values that are added to the variances.
            max_count: The maximum number of components.
        """
        training, validation = np.split(points, [len(points) - max(1, len(points) // 5)])
        prior_count = _select_prior_count(training, validation, variance_floor)
        best = cls._maximize(training, np.ones((1, len(training))), variance_floor, prior_count)
        best_likelihood = best._compute_log_likelihood(validation)
        for _ in range(min(max_count, len(training) // 10).bit_length() - 1):
            larger = cls._maximize(
                training, best._split_components(training), variance_floor, prior_count
            )
            for _ in range(EM_ITERATION_COUNT):
                larger = cls._maximize(
                    training, larger.compute_responsibilities(training), variance_floor, prior_count
                )
            if (likelihood := larger._compute_log_likelihood(validation)) < best_likelihood + 1:
                break
            best, best_likelihood = larger, likelihood
        return cls._maximize(
            points, best.compute_responsibilities(points), variance_floor, prior_count
        )

    @cached_property
    def whitening(self) -> Array:
        """K×E×E matrices that map deviations from the mean to independent standard normals."""
        return np.linalg.inv(self.cholesky).mT

    @cached_property
    def deviations(self) -> Array:
        """K×E standard deviations of each feature, given those before it."""
        return self.cholesky.diagonal(axis1=1, axis2=2)

    @cached_property
    def log_peak(self) -> Array:
        """The log-density of each weighted component at its mean, up to a shared constant."""
        return self.log_weight - np.log(self.deviations).sum(1)

    def compute_responsibilities(self, points: Array) -> Array:
        """Return the K×N posterior probabilities of the components."""
        return softmax(self.log_joint(points))

    def log_joint(self, points: Array) -> Array:
        """Return K×N values of log πₖ N(x; μₖ, Σₖ), up to a shared constant."""
        whitened = (points - self.mean[:, None]) @ self.whitening
        return self.log_peak[:, None] - np.einsum("kne,kne->kn", whitened, whitened) / 2

    def _compute_log_likelihood(self, points: Array) -> float:
        return float(log_sum_exp(self.log_joint(points)).sum())

    def _split_components(self, points: Array) -> Array:
        """Return 2K×N responsibilities that split each component along its principal axis."""
        covariance = self.cholesky @ self.cholesky.mT
        axis = np.cos(np.arange(points.shape[1]))[:, None]
        for _ in range(8):
            axis = covariance @ axis
            axis /= np.abs(axis).max(1, keepdims=True)
        side = ((points - self.mean[:, None]) @ axis)[..., 0] > 0
        responsibilities = self.compute_responsibilities(points)
        return np.concatenate([responsibilities * side, responsibilities * ~side])

    @classmethod
    def _maximize(
        cls, points: Array, responsibilities: Array, variance_floor: Array, prior_count: float
    ) -> Self:
        """Run an M step, shrinking each covariance to the pooled one and to its diagonal."""
        responsibilities = responsibilities[
            responsibilities.sum(1) >= min(2, responsibilities.sum(1).max())
        ]
        counts, width = responsibilities.sum(1), points.shape[1]
        mean = responsibilities @ points / counts[:, None]
        weighted = (points - mean[:, None]) * np.sqrt(responsibilities + 1e-100)[..., None]
        scatter = weighted.mT @ weighted
        pooled = scatter.sum(0) / counts.sum()
        pooling_count = 1 + width / 4
        covariance = (scatter + pooling_count * pooled) / (counts + pooling_count)[:, None, None]
        variance = covariance.diagonal(axis1=1, axis2=2) + variance_floor
        covariance *= len(points) / (len(points) + prior_count)
        covariance[:, np.arange(width), np.arange(width)] = variance
        return cls(np.log(counts / counts.sum()), mean, np.linalg.cholesky(covariance))


def log_sum_exp(values: Array, axis: int = 0) -> Array:
    """Return log Σ exp(values) along `axis`, without overflow."""
    maximum = values.max(axis, keepdims=True)
    shifted = values - maximum
    np.exp(np.maximum(shifted, -200, out=shifted), out=shifted)
    return np.log(shifted.sum(axis)) + maximum.squeeze(axis)


def softmax(values: Array) -> Array:
    """Return the softmax along the first axis."""
    exponentials = np.exp((values - values.max(0)).clip(min=-200))
    return exponentials / exponentials.sum(0)


def _select_prior_count(training: Array, validation: Array, variance_floor: Array) -> float:
    """Return the pseudo-count of a diagonal prior that maximizes the validation likelihood."""
    centre, scale = training.mean(0), np.sqrt(np.maximum(training.var(0), 1e-2) + variance_floor)
    standardized = (training - centre) / scale
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(training))
    validation_variances = (((validation - centre) / scale @ axes) ** 2).mean(0)
    data_weight = (len(training) / (len(training) + PRIOR_COUNTS))[:, None]
    shrunk = data_weight * variances.clip(min=0) + 1 - data_weight
    return float(PRIOR_COUNTS[np.argmin((np.log(shrunk) + validation_variances / shrunk).sum(1))])
