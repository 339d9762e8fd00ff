"""The base class of networks that model each sample as one vector."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from oddbits.core.space import Batch, Space
from oddbits.nn.dequantization import Dequantizer
from oddbits.nn.network import Network, Preset
from oddbits.nn.noise import Noise

MAX_INITIALIZATION_VALUE_COUNT = 2_000_000


class DensityNetwork(Network):
    """Sized by a preset, and by default trained by maximum likelihood with early stopping."""

    presets: ClassVar[dict[tuple[str, str], Preset]]
    """Keyed by the form and the preset's name."""
    validation_start: float | None = 0.0

    def __init__(self, space: Space, preset: str) -> None:
        super().__init__()
        self.preset = self.presets[space.form, preset]
        self.dimension = math.prod(space.shape)
        self.apply_preset(self.preset, space)

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        noise = Noise.from_generator(len(samples), generator, self.device)
        return -self.compute_log_prob(samples, noise).mean() / self.dimension

    def fit_dequantizer(
        self, dequantizer: Dequantizer, batch: Batch, generator: torch.Generator
    ) -> Tensor:
        """Fit `dequantizer`, and return an encoded random subset of `batch` for initialisation."""
        dequantizer.fit(batch)
        max_count = MAX_INITIALIZATION_VALUE_COUNT // self.dimension
        indices = torch.randperm(len(batch), generator=generator)[:max_count]
        noise = Noise.from_generator(len(indices), generator, self.device)
        return dequantizer.encode(self.to_tensor(batch[indices.numpy()]), noise)[0]
