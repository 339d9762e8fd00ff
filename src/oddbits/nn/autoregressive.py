"""The loss and the statistics of a network that predicts each value from the earlier ones."""

from abc import abstractmethod
from collections.abc import Collection

import torch
from torch import Tensor

from oddbits.nn.layers import Activations, summarize_activations
from oddbits.nn.network import Network
from oddbits.nn.noise import Noise


class AutoregressiveNetwork(Network):
    """Evaluates every value of an image, given the earlier values, in one forward pass."""

    validation_start = 0.0

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        return -self._compute_terms(samples)[0].mean()

    def compute_log_prob(self, samples: Tensor, noise: Noise) -> Tensor:
        return self._compute_terms(samples)[0].flatten(1).sum(1, dtype=torch.float64)

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        terms, activations = self._compute_terms(samples)
        log_prob = terms.flatten(1).sum(1, dtype=torch.float64)
        summary = torch.stack([log_prob, terms.flatten(1).std(1, correction=0)], 1)
        statistics = {"log_prob": log_prob, "terms": terms, "summary": summary}
        return statistics | summarize_activations(activations, names)

    @abstractmethod
    def _compute_terms(self, samples: Tensor) -> tuple[Tensor, Activations]:
        """Return each value's log-probability (N×H×W×C), and the activations to summarize."""
