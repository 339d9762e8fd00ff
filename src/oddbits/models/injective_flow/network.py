"""An injective flow: a density on a learned manifold of d dimensions."""

from collections.abc import Collection
from typing import ClassVar

import torch
from torch import Tensor, nn

from oddbits.core.space import Batch, Space
from oddbits.nn.density import DensityNetwork
from oddbits.nn.dequantization import ImageDequantizer, TableDequantizer
from oddbits.nn.jacobian import Jacobian, compute_log_volume, compute_log_volume_surrogate
from oddbits.nn.layers import Activations, build_mlp, summarize_activations, zero_last_layer
from oddbits.nn.network import Preset
from oddbits.nn.noise import Noise, compute_normal_log_prob, draw_normal
from oddbits.nn.ppca import PPCA
from oddbits.nn.splines import SplineFlow

RECONSTRUCTION_WEIGHT = 50.0
RAMP_START, RAMP_END = 0.5, 0.7
"""The fractions of training between which the likelihood's weight rises from 0 to 1."""
VOLUME_STRIDE = 8
"""The volume term costs d passes per sample, so training uses every 8th sample for it."""


class Chart(nn.Module):
    """A bijection between x and (u, r): d coordinates and an orthogonal residual.

    It projects onto the principal axes, then applies additive couplings between u and r. The
    manifold is the set where r = 0, which initially is the principal subspace.
    """

    def __init__(self, dimension: int, latent_dimension: int, width: int, depth: int) -> None:
        super().__init__()
        self.ppca = PPCA(dimension, latent_dimension)
        self.coordinate_shifts, self.residual_shifts = (
            nn.ModuleList(zero_last_layer(build_mlp(a, width, width, b)) for _ in range(depth))
            for a, b in ((dimension, latent_dimension), (latent_dimension, dimension))
        )

    def forward(
        self, vectors: Tensor, activations: Activations | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the coordinates (N×d) and residuals (N×D) of N×D `vectors`."""
        centred = vectors - self.ppca.mean
        coordinates = centred @ self.ppca.axes / self.ppca.axis_stds
        residuals = self._project_out_axes(centred) / self.ppca.residual_std
        for shift_u, shift_r in zip(self.coordinate_shifts, self.residual_shifts, strict=True):
            coordinates = coordinates - shift_u(residuals, activations)
            residuals = residuals - self._project_out_axes(shift_r(coordinates, activations))
        return coordinates, residuals

    def inverse(self, coordinates: Tensor, residuals: Tensor | float = 0.0) -> Tensor:
        """Invert `forward`. With zero `residuals`, this is the embedding g of the manifold."""
        couplings = zip(self.coordinate_shifts[::-1], self.residual_shifts[::-1], strict=True)
        for shift_u, shift_r in couplings:
            residuals = residuals + self._project_out_axes(shift_r(coordinates))
            coordinates = coordinates + shift_u(residuals)
        projection = (coordinates * self.ppca.axis_stds) @ self.ppca.axes.T
        return self.ppca.mean + projection + self.ppca.residual_std * residuals

    def _project_out_axes(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self.ppca.axes) @ self.ppca.axes.T


class InjectiveFlowNetwork(DensityNetwork):
    """A chart, and a spline flow as the prior over its coordinates."""

    presets: ClassVar = {
        ("image", "small"): Preset(128, 2, 2400, 64, 2e-3),
        ("image", "large"): Preset(1024, 4, 60_000, 256, 3e-4, epochs=500),
        ("table", "small"): Preset(64, 2, 1000, 128, 5e-3, epochs=200),
        ("table", "large"): Preset(256, 4, 20_000, 512, 1e-3, epochs=500),
    }
    validation_start = RAMP_END

    def __init__(self, space: Space, preset: str, latent_dimension: int, objective: str) -> None:
        super().__init__(space, preset)
        self.latent_dimension, self.objective = latent_dimension, objective
        is_image = space.form == "image"
        self.dequantizer = ImageDequantizer(space.shape) if is_image else TableDequantizer(space)
        self.chart = Chart(self.dimension, latent_dimension, self.preset.width, self.preset.depth)
        self.prior = SplineFlow(latent_dimension, self.preset.width // 2, self.preset.depth)

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        self.chart.ppca.fit(self.fit_dequantizer(self.dequantizer, batch, generator), generator)

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        noise = Noise.from_generator(len(samples), generator, self.device)
        vectors, _ = self.dequantizer.encode(samples, noise)
        coordinates, _ = self.chart(vectors)
        if not self.training:
            loss = self._compute_reconstruction_loss(vectors, coordinates)
            loss = loss - self._compute_log_prior(coordinates).mean()
            if self.objective != "two-step":
                loss = loss + compute_log_volume(Jacobian(self.chart.inverse, coordinates)).mean()
        elif self.objective != "two-step":
            loss = self._compute_joint_loss(vectors, coordinates, generator)
        elif self.progress < RAMP_START:
            loss = self._compute_reconstruction_loss(vectors, coordinates)
        else:
            loss = -self._compute_log_prior(coordinates.detach()).mean()
        return loss / self.dimension

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        activations: Activations = []
        vectors, _ = self.dequantizer.encode(samples, Noise.from_content(samples))
        coordinates, _ = self.chart(vectors, activations)
        jacobian = Jacobian(self.chart.inverse, coordinates)
        error = (vectors - jacobian.values).square().sum(1, dtype=torch.float64)
        statistics = summarize_activations(activations, names) | {"reconstruction": error}
        if {"log_prob", "summary"}.intersection(names):
            log_prior = self._compute_log_prior(coordinates)
            log_volume = compute_log_volume(jacobian)
            statistics["log_prob"] = log_prob = log_prior - log_volume
            summary = [log_prob, log_prior, log_volume, (error + 1e-9).log()]
            statistics["summary"] = torch.stack(summary, 1)
        return statistics

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        latents = draw_normal((count, self.latent_dimension), generator, self.device)
        return self.dequantizer.decode(self.chart.inverse(self.prior.inverse(latents)))

    def _compute_joint_loss(
        self, vectors: Tensor, coordinates: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return βR − w·log p. The ramp w scales the chart's gradient, but not the prior's."""
        loss = self._compute_reconstruction_loss(vectors, coordinates)
        weight = min((self.progress - RAMP_START) / (RAMP_END - RAMP_START), 1)
        if weight <= 0:
            return loss
        jacobian = Jacobian(self.chart.inverse, coordinates[::VOLUME_STRIDE])
        if self.objective == "exact":
            log_volume = compute_log_volume(jacobian)
        else:
            probes = draw_normal(jacobian.points.shape, generator, self.device).sign()
            log_volume = compute_log_volume_surrogate(jacobian, probes)
        coordinates = coordinates.detach().lerp(coordinates, weight)
        return loss + weight * log_volume.mean() - self._compute_log_prior(coordinates).mean()

    def _compute_reconstruction_loss(self, vectors: Tensor, coordinates: Tensor) -> Tensor:
        errors = (vectors - self.chart.inverse(coordinates)).square().sum(1)
        return RECONSTRUCTION_WEIGHT * errors.mean()

    def _compute_log_prior(self, coordinates: Tensor) -> Tensor:
        latents, log_det = self.prior(coordinates)
        return compute_normal_log_prob(latents) + log_det[:, 0]
