"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from oddbits.core.device import get_device_name
from oddbits.core.errors import OddbitsError
from oddbits.core.registry import Registry
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import Stored

MODELS: Registry[type[Model]] = Registry("model", "oddbits.models", "oddbits.kinds")


class Likelihood(StrEnum):
    """The meaning of a model's `log_prob`. Only an exact one decomposes into entropy and KL."""

    EXACT = "exact"
    LOWER_BOUND = "lower bound"
    UNNORMALISED = "unnormalised"
    MANIFOLD = "manifold"
    NONE = "none"


NORMALISED = (Likelihood.EXACT, Likelihood.LOWER_BOUND)


@dataclass(frozen=True)
class FineTuningConfig:
    """The model to start training from, and the general dataset that it was fitted on."""

    model: Model
    batch: Batch
    outlier_weight: float = 0.0
    """The weight of the loss that lowers the likelihood of `batch` below that under `model`."""


@dataclass(frozen=True)
class Training:
    """The training settings of one model."""

    seed: int = 0
    steps: int | None = None
    """The number of optimiser steps of a neural model, instead of its default."""
    seconds: float | None = None
    """A time limit for each neural model. With one, the seed does not determine the result."""
    checkpoints: Path | None = None
    """A directory for checkpoints, from which the same call resumes."""
    fine_tuning: FineTuningConfig | None = None
    perturb: Callable[[Batch, np.random.Generator], Batch] | None = None
    """For a background model: the mutation to apply each time that samples are drawn."""
    penalty: float = 0.0
    """λ of a term λ‖weights‖² / 2 in a neural model's loss per dimension."""
    is_ensemble_member: bool = False
    """A neural member takes fewer steps by default, at a constant learning rate. Converged members
    would agree even on outliers."""
    trending_columns: Sequence[int] = ()
    """The columns of a time-ordered table whose level changes over time."""
    decode: Callable[[Batch], Any] = np.asarray
    """The kind's `decode`, for a model that takes samples in the user's own form."""
    task: str = "training"
    """The label of progress updates."""


@dataclass(eq=False)
class Model(Stored, ABC):
    """Is fitted on encoded samples, then computes named statistics of other samples.

    A subclass that sets `name` is registered under it, and the first line of its docstring is its
    entry in `oddbits list`. Plain fields are its options, and `learned()` fields hold its fit.

    These statistics have an agreed meaning:

    - `log_prob` (N): the log-probability of the whole sample, in nats.
    - `terms` (shaped like the batch): each value's contribution to `log_prob`.
    - `features` (N×F): a feature vector.
    - `summary` (N×K): a few numbers whose density DoSE estimates.
    - `gram` (N×L×G): the Gram statistics of L hidden layers, padded with zeros.
    """

    name: ClassVar[str]
    forms: ClassVar[tuple[Form, ...]]
    supported_kinds: ClassVar[tuple[str, ...]] = ()
    """The names of the kinds that it accepts. Empty means every kind of its `forms`."""
    statistic_names: ClassVar[Collection[str]] = ()
    """The default value of `gives`."""
    likelihood_type: ClassVar[Likelihood] = Likelihood.NONE
    """The default value of `likelihood`."""
    is_trained: ClassVar[bool] = True
    """The default value of `requires_fit`."""
    max_holdout_count: ClassVar[int] = 10_000
    """The default value of `get_max_holdout_count`."""
    incomparable_density: ClassVar[str] = ""
    """What its density is, if the scale is unrelated to a code length's. A ratio to another model
    then cancels no entropy."""
    quick: ClassVar[bool] = False
    """Whether it is cheap to fit once for each fold, with statistics comparable between fits."""
    supports_fine_tuning: ClassVar[bool] = False
    """Whether `fit` can start from `training.fine_tuning`."""
    max_image_size: ClassVar[int] = 64
    """The default limit on the longer side of its images, in pixels."""
    can_exclude_samples: ClassVar[bool] = False
    """Whether `cross_fit` can evaluate its training samples as if they had been excluded. Such a
    model is fitted once, and every sample both trains and calibrates it."""

    def __init_subclass__(cls, tag: str | None = None, register: bool = True) -> None:
        if register and "name" in vars(cls):
            MODELS.register(cls.name, cls)
        super().__init_subclass__(tag)

    def gives(self, form: Form) -> Collection[str]:
        """Return the names of the statistics that it can compute for data of this form."""
        return self.statistic_names

    def likelihood(self, form: Form) -> Likelihood:
        """Return the meaning of `log_prob` for data of this form."""
        return self.likelihood_type

    def requires_fit(self, form: Form) -> bool:
        """Return whether `fit` depends on the samples, so that some must be held out from it."""
        return self.is_trained

    def get_max_holdout_count(self, form: Form) -> int:
        """Return the maximum number of held-out samples to evaluate during a fit."""
        return self.max_holdout_count

    def has_code_length(self, form: Form) -> bool:
        """Return whether −`log_prob` is the length of a lossless code for the recorded sample."""
        return self.likelihood(form) in NORMALISED and not self.incomparable_density

    @abstractmethod
    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        """Return a copy fitted on `batch`, whose layout `space` describes."""

    def cross_fit(
        self, batch: Batch, groups: Array, splits: Sequence[tuple[Array, Array]], training: Training
    ) -> tuple[Self, list[dict[str, Array]]]:
        """Fit on all of `batch`, and evaluate parts of it as if they had been excluded.

        Args:
            batch: The training samples.
            groups: The group of each sample.
            splits: Pairs of masks: the samples that the model may use, and those to evaluate.
            training: The training settings.

        Returns:
            The fitted copy, and every statistic of the evaluated samples of each split.
        """
        raise NotImplementedError

    @abstractmethod
    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        """Compute at least the named statistics. Each row must depend only on its own sample."""

    def sample(self, count: int, seed: int = 0) -> Batch:
        """Draw `count` encoded samples from the model."""
        raise OddbitsError(f"the {self.name} model cannot sample")

    @cached_property
    def _device_cache(self) -> dict[tuple[str, str], Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties, such as a network; the receiving process rebuilds them."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


def cache_per_device[M: Model, Value](method: Callable[[M], Value]) -> Callable[[M], Value]:
    """Cache the result of a model's `method`, separately for each selected device name."""

    @wraps(method)
    def get_value(model: M) -> Value:
        key = method.__name__, get_device_name()
        if key not in model._device_cache:
            model._device_cache[key] = method(model)
        return model._device_cache[key]

    return get_value
