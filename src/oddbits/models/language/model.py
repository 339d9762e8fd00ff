"""A general model of text, for `general-ratio`."""

__lazy_modules__ = ["oddbits.models.language.network"]

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from oddbits.core.model import Likelihood, Model, Training, cache_per_device
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models.language.network import LanguageNetwork
from oddbits.nn.hub import WeightsReference


@dataclass(eq=False)
class Language(Model, tag="model.language"):
    """A pretrained causal language model, as general-ratio's reference. It downloads weights.

    log P(x) ≥ Σᵢ log P(tokenᵢ | the start token and earlier tokens), the line feed included. It is
    a bound because other token sequences encode the same line. A tokenizer that loses case or maps
    characters to an unknown token invalidates the bound; byte-level ones do not.
    """

    name = "language"
    forms = ("sequence",)
    supported_kinds = ("text", "log")
    statistic_names = ("log_prob",)
    likelihood_type = Likelihood.LOWER_BOUND
    is_trained = False
    max_holdout_count = 1_000

    weights: str = "distilbert/distilgpt2"
    """A directory, or a Hugging Face name with an optional `@revision`."""
    weights_reference: WeightsReference = learned()

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        weights_reference = WeightsReference.from_name(self.weights)
        return replace(self, weights=str(self.weights), weights_reference=weights_reference)

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"log_prob": self._network.compute_log_prob(batch)}

    @property
    @cache_per_device
    def _network(self) -> LanguageNetwork:
        with self.weights_reference.open_directory() as directory:
            return LanguageNetwork(directory)
