"""Normalising flows: Glow for images, and splines for tables."""

__lazy_modules__ = ["oddbits.nn.splines"]

from collections.abc import Collection
from typing import ClassVar

import torch
from torch import Tensor

from oddbits.core.space import Batch, Space
from oddbits.models.flow.glow import Glow
from oddbits.nn.density import DensityNetwork
from oddbits.nn.dequantization import LogitImageDequantizer, TableDequantizer
from oddbits.nn.jacobian import Jacobian, compute_spectrum, estimate_spectrum
from oddbits.nn.layers import Activations, summarize_activations
from oddbits.nn.network import Preset
from oddbits.nn.noise import Noise, compute_normal_log_prob, draw_normal
from oddbits.nn.splines import SplineFlow

MAX_DENSE_DIMENSION = 64
"""Up to this dimension, `spectrum` always comes from the dense Jacobian."""
MAX_JACOBIAN_ENTRY_COUNT = 500_000


class FlowNetwork(DensityNetwork):
    """A dequantizer followed by a bijection to a standard normal."""

    presets: ClassVar = {
        ("image", "small"): Preset(24, 4, 2200, 16, 6e-3),
        ("image", "large"): Preset(192, 16, 100_000, 64, 5e-4, epochs=250, outlier_batch_size=64),
        ("table", "small"): Preset(64, 2, 1000, 128, 5e-3),
        ("table", "large"): Preset(256, 5, 30_000, 512, 1e-3, epochs=250),
    }
    dequantizer: LogitImageDequantizer | TableDequantizer
    flow: Glow | SplineFlow

    def __init__(
        self, space: Space, preset: str, mask: str, bottleneck: int, lanczos_steps: int
    ) -> None:
        super().__init__(space, preset)
        is_dense = self.dimension <= MAX_DENSE_DIMENSION
        self.lanczos_steps = 0 if is_dense else min(lanczos_steps, self.dimension)
        if not self.lanczos_steps:
            max_block_size = MAX_JACOBIAN_ENTRY_COUNT // self.dimension**2
            self.block_size = max(1, min(self.block_size, max_block_size))
        if space.form == "image":
            self.dequantizer = LogitImageDequantizer(space.shape)
            self.flow = Glow(space.shape, self.preset.width, self.preset.depth, mask, bottleneck)
        else:
            self.dequantizer = TableDequantizer(space)
            self.flow = SplineFlow(self.dimension, self.preset.width, self.preset.depth)

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        vectors = self.fit_dequantizer(self.dequantizer, batch, generator)
        if isinstance(self.flow, Glow):
            self.flow.initialize_actnorm(vectors)

    def compute_log_prob(self, samples: Tensor, noise: Noise) -> Tensor:
        vectors, log_jacobian = self.dequantizer.encode(samples, noise)
        latents, log_dets = self.flow(vectors)
        return compute_normal_log_prob(latents) + log_dets.sum(1) + log_jacobian

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        activations: Activations = []
        noise = Noise.from_content(samples)
        vectors, log_jacobian = self.dequantizer.encode(samples, noise)
        latents, log_dets = self.flow(vectors, activations)
        log_dets[:, 0] += log_jacobian
        scale_latents = latents.split(self.flow.latent_sizes, 1)
        log_priors = torch.stack([compute_normal_log_prob(z) for z in scale_latents], 1)
        scales = log_priors + log_dets
        statistics = summarize_activations(activations, names) | {
            "log_prob": scales.sum(1),
            "scales": scales,
            "summary": torch.stack([scales.sum(1), log_priors.sum(1), log_dets.sum(1)], 1),
            "coordinates": self._compute_coordinates(vectors),
        }
        if "spectrum" in names:
            statistics["spectrum"] = self._compute_spectrum(vectors, latents, noise)
        return statistics

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        latents = draw_normal((count, self.dimension), generator, self.device)
        return self.dequantizer.decode(self.flow.inverse(latents))

    def _compute_coordinates(self, vectors: Tensor) -> Tensor:
        """Convert to the units of `spectrum`: pixel intensities, or standardised cells."""
        if isinstance(self.dequantizer, LogitImageDequantizer):
            return self.dequantizer.compute_intensity(vectors)
        return vectors

    def _compute_spectrum(self, vectors: Tensor, latents: Tensor, noise: Noise) -> Tensor:
        """Return the singular values of the map from latents to coordinates."""

        def decompose_jacobian(jacobian: Jacobian) -> Tensor:
            if not self.lanczos_steps:
                return compute_spectrum(jacobian)
            signs = (noise.draw_uniform(self.dimension, stream=1) - 0.5).sign()
            return estimate_spectrum(jacobian, signs, self.lanczos_steps)

        if isinstance(self.flow, Glow):
            jacobian = Jacobian(lambda z: self._compute_coordinates(self.flow.inverse(z)), latents)
            return decompose_jacobian(jacobian)
        # The spline flow's inverse takes one pass per column, so invert the forward map's values.
        jacobian = Jacobian(lambda x: self.flow(x)[0], vectors)
        values, multiplicities = decompose_jacobian(jacobian).flip(2).unbind(1)
        return torch.stack([1 / values.clamp(min=1e-12), multiplicities], 1)
