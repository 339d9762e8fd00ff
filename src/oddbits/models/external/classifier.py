"""A user's own torch classifier."""

__lazy_modules__ = ["oddbits.models.external.torch_adapter"]

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch
from oddbits.models.external.base import ExternalModel, is_from_library
from oddbits.models.external.torch_adapter import select_layers
from oddbits.numerics.gaussians import softmax


@dataclass(eq=False)
class Classifier(ExternalModel):
    """A trained torch module that returns one logit per class, for the gram method.

    By default, `layers` is up to eight evenly spaced linear or convolutional layers.
    """

    statistic_names = ("gram", "label", "confidence")

    def __post_init__(self) -> None:
        if not (is_from_library(self.thing, "torch") and hasattr(self.thing, "named_modules")):
            raise OddbitsError(f"Classifier needs a torch module, not {type(self.thing).__name__}")
        self.layers = self.layers or select_layers(self.thing)
        if not self.layers:
            raise OddbitsError("the classifier has no linear or convolutional layer; set `layers`")

    def evaluate_block(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        logits, statistics = self.call_function(self.thing, batch, with_gram=True)
        if logits.ndim > 2 or len(logits) != len(batch):
            raise OddbitsError(
                f"the classifier returned shape {logits.shape}, not samples × classes"
            )
        if logits.size == len(batch):  # A binary classifier may return a single logit.
            logits = np.column_stack([np.zeros(len(batch)), logits])
        probabilities = softmax(logits.T)
        labels = probabilities.argmax(0).astype(float)
        return statistics | {"label": labels, "confidence": probabilities.max(0)}
