"""The interface of a score, and the statistics that it reads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from oddbits.core.registry import Registry
from oddbits.core.space import Array, Batch, Form
from oddbits.core.stored import Stored

type Evidence = dict[str, Array]
"""Statistics of the same N samples, keyed by the string form of `StatisticKey`.

The key `dimensions` holds the number of dimensions of each sample.
"""

type Evaluator = Callable[[Batch, Iterable[str]], Evidence]
"""Computes the statistics of a batch that have the given keys."""


def get_bit_divisor(evidence: Evidence) -> Array:
    """Return the divisor that converts each sample's nats to bits per dimension."""
    return evidence["dimensions"] * math.log(2)


def compute_bits(evidence: Evidence, model: str) -> Array:
    """Return each sample's −log₂ p per dimension under `model`."""
    return -evidence[f"{model}.log_prob"] / get_bit_divisor(evidence)


def select_rows(evidence: Evidence, rows: Array | slice) -> Evidence:
    """Index every statistic by `rows`."""
    return {key: values[rows] for key, values in evidence.items()}


def concatenate_evidence(parts: Sequence[Evidence]) -> Evidence:
    """Concatenate the statistics of several sets of samples."""
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


@dataclass(frozen=True)
class Examples:
    """The training data of a score: statistics of inliers that were held out from every model."""

    normal: Evidence
    corrupted: Sequence[Evidence] = ()
    """Each entry has one corrupted copy of every inlier, in the same order.

    Its key `corruption` holds the index of the corruption that was applied to each copy.
    """
    seed: int = 0

    def __len__(self) -> int:
        return len(self.normal["dimensions"])

    def __getitem__(self, rows: Array) -> Examples:
        corrupted = [select_rows(evidence, rows) for evidence in self.corrupted]
        return Examples(select_rows(self.normal, rows), corrupted, self.seed)


@dataclass(eq=False)
class Score(Stored, ABC):
    """A function of statistics that is larger for more anomalous samples."""

    @property
    @abstractmethod
    def needs(self) -> Collection[str]:
        """The statistic keys that it reads."""

    @property
    def requires_fit(self) -> bool:
        """Whether `fit` depends on its examples, which then cannot calibrate that fit."""
        return type(self).fit is not Score.fit

    @property
    def corrupted_needs(self) -> Collection[str]:
        """The statistic keys that `fit` reads from corrupted samples."""
        return ()

    def fit(self, examples: Examples) -> Self:
        """Return a fitted copy."""
        return self

    @abstractmethod
    def __call__(self, evidence: Evidence) -> Array:
        """Return one score for each sample."""

    def compute_linear_scores(self, evidence: Evidence) -> Array:
        """Return the scores in about nats with an uncompressed tail, to find outlying samples."""
        return self(evidence)

    def localize(self, evidence: Evidence) -> Array | None:
        """Return N×h×w anomaly maps, in which inliers rarely exceed 1; or None if it has none."""
        return None


@dataclass(frozen=True)
class Choice:
    """The model and the kind that a method builds a score for."""

    form: Form
    model: str
    gives: Collection[str]
    """The statistics of `model`."""
    reference: str
    """The name of the kind's reference model."""
    kind: str = ""
    mutation_rate: float = 0.1
    """The kind's default mutation rate for a background model."""
    default: Choice | None = None
    """The same choice with the kind's default model."""
    is_comparable: bool = True
    """Whether the log-likelihood of `model` can be subtracted from that of another model."""


type Method = Callable[..., Score]
"""Builds a score from a `Choice`. Its keyword arguments are its options."""

METHODS: Registry[Method] = Registry("method", "oddbits.scores")
DEFAULT_SCORES: Registry[Method] = Registry("default score", "oddbits.kinds")


def method(name: str) -> Callable[[Method], Method]:
    """Register a method. The first line of its docstring is its entry in `oddbits list`."""
    return partial(METHODS.register, name)


def default_score(kind: str) -> Callable[[Method], Method]:
    """Register the function that builds the score of `method="auto"` for a kind."""
    return partial(DEFAULT_SCORES.register, kind)
