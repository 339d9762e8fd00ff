"""Deviations of hidden layers' Gram statistics from their range on inliers."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Examples, Score, method
from oddbits.core.space import Array
from oddbits.core.stored import Stored, learned

EPSILON = 1e-6
FOLD_COUNT = 3
BLOCK_SIZE = 64


@dataclass(eq=False)
class GramRanges(Stored, tag="gram-ranges"):
    """The minimum and maximum of each statistic for each class, and then over all classes."""

    class_labels: Array
    low: Array
    high: Array

    @classmethod
    def fit(cls, gram: Array, labels: Array) -> Self:
        classes = np.unique(labels)
        low, high = (
            np.array([extreme(gram[labels == label], 0) for label in classes])
            for extreme in (np.min, np.max)
        )
        return cls(
            classes, np.vstack([low, low.min(0)[None]]), np.vstack([high, high.max(0)[None]])
        )

    def compute_deviations(self, gram: Array, labels: Array) -> Array:
        """Σ (min − g)₊ / |min| + (g − max)₊ / |max| within each layer: N×L."""
        is_known = np.isin(labels, self.class_labels)
        indices = np.where(is_known, np.searchsorted(self.class_labels, labels), -1)
        totals = np.empty(gram.shape[:2])
        for start in range(0, len(gram), BLOCK_SIZE):
            rows = slice(start, start + BLOCK_SIZE)
            nearest = gram[rows].clip(self.low[indices[rows]], self.high[indices[rows]])
            totals[rows] = (np.abs(gram[rows] - nearest) / (np.abs(nearest) + EPSILON)).sum(2)
        return totals


@dataclass(eq=False)
class Gram(Score, tag="score.gram"):
    model: str
    by_class: bool
    ranges: GramRanges = learned()
    mean_deviation: Array = learned()
    """Each layer's mean deviation on held-out inliers."""

    @property
    def needs(self) -> Collection[str]:
        names = ("gram", "label", "confidence") if self.by_class else ("gram",)
        return [f"{self.model}.{name}" for name in names]

    def fit(self, examples: Examples) -> Self:
        gram, labels, _ = self._get_statistics(examples.normal)
        mean_deviation = np.zeros(gram.shape[1])
        fold = np.arange(len(gram)) % FOLD_COUNT
        for held_out in (fold == index for index in range(FOLD_COUNT) if len(gram) > 1):
            ranges = GramRanges.fit(gram[~held_out], labels[~held_out])
            mean_deviation += ranges.compute_deviations(gram[held_out], labels[held_out]).sum(
                0
            ) / len(gram)
        return replace(
            self,
            ranges=GramRanges.fit(gram, labels),
            mean_deviation=np.maximum(mean_deviation, EPSILON),
        )

    def __call__(self, evidence: Evidence) -> Array:
        gram, labels, confidence = self._get_statistics(evidence)
        return (self.ranges.compute_deviations(gram, labels) / self.mean_deviation).sum(
            1
        ) / confidence

    def _get_statistics(self, evidence: Evidence) -> tuple[Array, Array, Array]:
        gram, *class_statistics = (evidence[key] for key in self.needs)
        labels, confidence = class_statistics or (np.zeros(len(gram)), np.ones(len(gram)))
        return gram, labels, confidence


@method("gram")
def gram(choice: Choice) -> Score:
    """How far the correlations within hidden layers leave their range on inliers.

    S = Σ_layers Δₗ(x) / E[Δₗ], where Δₗ sums the relative excess of each row sum of the Gram
    matrices of orders 1 to 10 (Sastry and Oore, 2020). For a classifier the ranges are those of the
    predicted class, and S is divided by its probability; a generative model has one class. Samples
    inside every range tie at 0, which can include featureless outliers.
    """
    return Gram(choice.model, by_class="label" in choice.gives)
