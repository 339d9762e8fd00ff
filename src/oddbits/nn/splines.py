"""A neural spline flow over vectors (Durkan et al., 2019), from zuko."""

from importlib import import_module

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from oddbits.core.errors import require_module
from oddbits.nn.layers import Activations

# Importing zuko disables argument validation for every torch distribution, so restore it.
require_module("zuko", "torch", "a spline flow")
_validate_args = Distribution._validate_args
zuko = import_module("zuko")
Distribution.set_default_validate_args(_validate_args)


class SplineFlow(nn.Module):
    """Autoregressive rational-quadratic splines, from data to a standard normal."""

    def __init__(self, dimension: int, width: int, depth: int) -> None:
        super().__init__()
        flow = zuko.flows.NSF(dimension, transforms=depth, hidden_features=(width, width))
        self.layers = flow.transform.transforms
        self.latent_sizes = [dimension]

    def forward(
        self, vectors: Tensor, activations: Activations | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the latents (N×D) and log |det ∂z/∂x| (N×1)."""
        log_det = vectors.new_zeros(len(vectors), dtype=torch.float64)
        for layer in self.layers:
            vectors, layer_log_det = layer(None).call_and_ladj(vectors)
            log_det = log_det + layer_log_det
            if activations is not None:
                activations.append(vectors)
        return vectors, log_det[:, None]

    def inverse(self, latents: Tensor) -> Tensor:
        for layer in reversed(self.layers):
            latents = layer(None).inv(latents)
        return latents
