"""Density of states estimation: a second density, over a few statistics of the model."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.errors import get_choice
from oddbits.core.score import Choice, Evidence, Examples, Score, method
from oddbits.core.space import Array
from oddbits.core.stored import Stored, learned
from oddbits.numerics.gaussians import log_sum_exp
from oddbits.scores._winsorize import winsorize

MIN_RELATIVE_SPREAD = 1e-3
"""Relative to a statistic's magnitude. A smaller spread is rounding error."""
MAX_MAGNITUDE = 1e30
BINS_PER_BANDWIDTH = 8
MAX_SVM_SAMPLE_COUNT = 1_000
BLOCK_SIZE = 512


@dataclass(eq=False)
class KernelSum(Stored, tag="kernel-sum"):
    """log Σᵢ wᵢ exp(−‖(t − centreᵢ) A‖² / 2), which is unbounded below and so never saturates."""

    origin: Array
    axes: Array
    centres: Array
    log_weights: Array

    def __call__(self, states: Array) -> Array:
        def evaluate_block(points: Array) -> Array:
            exponents = points @ self.centres.T + (self.log_weights - (self.centres**2).sum(1) / 2)
            return log_sum_exp(exponents, 1) - (points**2).sum(1) / 2

        points = (states - self.origin) @ self.axes
        return np.concatenate(
            [*map(evaluate_block, np.array_split(points, len(points) // BLOCK_SIZE + 1))]
        )


@dataclass(eq=False)
class Dose(Score, tag="score.dose"):
    """−Σ log density, over densities of `statistics`, each of which is N or N×K."""

    statistics: list[str]
    variant: str
    densities: list[KernelSum] = learned()

    @property
    def needs(self) -> Collection[str]:
        return self.statistics

    def fit(self, examples: Examples) -> Self:
        states = winsorize(self._stack_states(examples.normal))
        return replace(self, densities=VARIANTS[self.variant](states))

    def __call__(self, evidence: Evidence) -> Array:
        states = self._stack_states(evidence)
        return -np.sum([density(states) for density in self.densities], 0)

    def _stack_states(self, evidence: Evidence) -> Array:
        columns = [evidence[key] for key in self.statistics]
        normalized = [c / evidence["dimensions"] if c.ndim == 1 else c for c in columns]
        states = np.column_stack(normalized).astype(np.float64)
        return np.nan_to_num(states, nan=MAX_MAGNITUDE).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def fit_marginal_densities(states: Array) -> list[KernelSum]:
    """A Gaussian kernel estimate of each statistic alone, with Scott's bandwidth.

    Values within an eighth of a bandwidth share one kernel, so its size does not grow with N.
    """
    origin, widths = states.mean(0), _compute_spreads(states) * len(states) ** -0.2
    densities = []
    for axis, width in zip(np.diag(1 / widths), widths, strict=True):
        values = (states - origin) @ axis
        _, bins, counts = np.unique(
            np.rint(values * BINS_PER_BANDWIDTH), return_inverse=True, return_counts=True
        )
        log_weights = np.log(counts / (len(states) * width * math.sqrt(2 * math.pi)))
        centres = np.bincount(bins, values) / counts
        densities.append(KernelSum(origin, axis[:, None], centres[:, None], log_weights))
    return densities


def fit_one_class_svm(states: Array) -> list[KernelSum]:
    """Fit a one-class SVM on whitened statistics. Its log kernel sum is 0 on the boundary.

    A flow's statistics are linearly dependent, so null directions are not rescaled.
    """
    from sklearn.svm import OneClassSVM

    origin, spreads = states.mean(0), _compute_spreads(states)
    standardized = (states - origin) / spreads
    variances, directions = np.linalg.eigh(standardized.T @ standardized / len(states))
    is_nonzero = variances > MIN_RELATIVE_SPREAD**2
    # With γ = ½ here, this is the usual γ = 1 / the number of directions.
    scales = np.sqrt(np.where(is_nonzero, variances, 1) * max(is_nonzero.sum(), 1) / 2)
    axes = directions / spreads[:, None] / scales
    subsample = states[:: math.ceil(len(states) / MAX_SVM_SAMPLE_COUNT)]
    svm = OneClassSVM(gamma=0.5, nu=0.5).fit((subsample - origin) @ axes)
    log_weights = np.log(svm.dual_coef_[0] / svm.offset_[0])
    return [KernelSum(origin, axes, svm.support_vectors_, log_weights)]


def _compute_spreads(states: Array) -> Array:
    return np.maximum(states.std(0), MIN_RELATIVE_SPREAD * np.abs(states).mean(0) + 1e-9)


VARIANTS = {"kde": fit_marginal_densities, "svm": fit_one_class_svm}


@method("dose")
def dose(choice: Choice, variant: str = "kde") -> Score:
    """How rare a few of the model's statistics are among inliers.

    `kde` gives S = −Σⱼ log KDEⱼ(Tⱼ(x)), and `svm` models them jointly with a one-class SVM
    (Morningstar et al., 2021). T is the model's `summary`, or else the code lengths of the model
    and the reference. Outliers that match the inliers in every statistic go undetected.
    """
    get_choice(variant, VARIANTS, "variant")
    if "summary" in choice.gives:
        return Dose([f"{choice.model}.summary"], variant)
    sources = dict.fromkeys([choice.model, choice.reference])
    return Dose([f"{source}.log_prob" for source in sources], variant)
