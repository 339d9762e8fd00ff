"""A user's own density model."""

__lazy_modules__ = [
    "oddbits.models.external.torch_adapter",
    "sklearn.base",
    "sklearn.exceptions",
    "sklearn.utils.validation",
]

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from oddbits.core.errors import OddbitsError, get_choice
from oddbits.core.model import Likelihood, Model
from oddbits.core.space import Array, Batch, Form
from oddbits.models.external.base import MIN_LOG_PROB, ExternalModel, Function, is_from_library
from oddbits.models.external.torch_adapter import get_log_prob_function

LOG_PROB_METHODS = ("log_prob", "logpdf", "score_samples")


@dataclass(eq=False, kw_only=True)
class Density(ExternalModel):
    """A trained density model, with the properties that cannot be read from the object.

    `thing` is a `torch.distributions` object, a zuko flow, an object with `log_prob`, `logpdf` or
    `score_samples`, or a function or torch module that returns one log-probability per sample, in
    nats.

    >>> from oddbits import Detector
    >>> rows = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = Density(lambda x: -(x**2).sum(1) / 2, log_prob_is="unnormalised")
    >>> Detector(model=model, method="likelihood").fit(rows).assess([[0, 0], [5, 5]]).flagged
    array([False,  True])
    """

    log_prob_is: str = "exact"
    """One of `exact`, `lower bound`, `unnormalised` and `manifold`."""
    discrete: bool | None = None
    """Whether the model returns probabilities of the recorded values, and not a density.

    None means True for sequences and False for tables. For images, None gives no code length.
    """
    extras: Mapping[str, Function] = field(default_factory=dict)
    """Further statistics, such as `summary` or `features`, each a function of the same input."""

    def gives(self, form: Form) -> Collection[str]:
        return ("log_prob", *self.extras, *(["gram"] if self.layers else []))

    def likelihood(self, form: Form) -> Likelihood:
        choices = {choice.value: choice for choice in Likelihood if choice != Likelihood.NONE}
        return get_choice(self.log_prob_is, choices, "log_prob_is")

    def has_code_length(self, form: Form) -> bool:
        return super().has_code_length(form) and (form != "image" or self.discrete is not None)

    def evaluate_block(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics = {}
        for name in self.extras.keys() & names:
            statistics[name], _ = self.call_function(self.extras[name], batch)
            if (shape := statistics[name].shape)[:1] != (len(batch),):
                raise OddbitsError(
                    f"extras[{name!r}] returned shape {shape} for {len(batch)} samples"
                )
        if "log_prob" in names or "gram" in names:
            output, gram = self.call_function(self._get_function(), batch, "gram" in names)
            if output.size != len(batch):
                raise OddbitsError(
                    f"the model returned shape {output.shape} for {len(batch)} samples, not one "
                    "log-probability each; sum over each sample, or wrap a classifier in Classifier"
                )
            log_prob = output.ravel() + self._compute_log_cell_volume()
            statistics["log_prob"] = np.where(np.isfinite(log_prob), log_prob, MIN_LOG_PROB)
            statistics |= gram
        return statistics

    def _get_function(self) -> Function:
        if is_from_library(self.thing, "torch"):
            return get_log_prob_function(self.thing)
        methods = (getattr(self.thing, name, None) for name in LOG_PROB_METHODS)
        if not callable(function := next(filter(None, methods), self.thing)):
            raise OddbitsError(
                "model must be a name, a function, or an object with log_prob, logpdf or "
                f"score_samples, not {type(self.thing).__name__}"
            )
        return function

    def _compute_log_cell_volume(self) -> float:
        """Return the log volume of a quantisation cell, which turns a density into a mass."""
        form = self.space.form
        if self.discrete or form == "sequence" or not self.has_code_length(form):
            return 0.0
        if form == "table":
            return float(np.log(self.space.resolution[self.space.levels == 0]).sum())
        black, white = self._pixel_range
        return math.prod(self.space.shape) * math.log(abs(white - black) / 255)


def as_model(model: Any) -> Model:
    """Return a `Model` unchanged, and wrap any other object in `Density`.

    Raises:
        OddbitsError: If `model` is a scikit-learn estimator that is not fitted.
    """
    if isinstance(model, Model):
        return model
    if not is_from_library(model, "sklearn"):
        return Density(model)
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise OddbitsError(
            f"this {type(model).__name__} is not fitted; fit it on other data first, and wrap "
            "it in Density if scikit-learn is to clone the detector"
        ) from None
    likelihood = Likelihood.UNNORMALISED if is_outlier_detector(model) else Likelihood.EXACT
    return Density(model, log_prob_is=likelihood, discrete=False)
