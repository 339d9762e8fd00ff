"""An energy-based model: a Gaussian fitted to the data, times exp(−E) for a network E."""

from collections.abc import Collection
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn

from oddbits.core.space import Batch, Space
from oddbits.models.ebm.langevin import AnnealingResult, run_annealing, run_langevin
from oddbits.nn.density import DensityNetwork
from oddbits.nn.dequantization import LogitImageDequantizer, TableDequantizer
from oddbits.nn.layers import Activations, summarize_activations
from oddbits.nn.network import Preset
from oddbits.nn.noise import Noise, compute_normal_log_prob, draw_normal
from oddbits.nn.ppca import PPCA

MAX_AXIS_COUNT = 64
LANGEVIN_STEP_SIZE = 0.03
RESTART_PROBABILITY = 0.05
REPLAY_BATCH_COUNT = 32
LOG_Z_CHAIN_COUNT = 32
SAMPLING_STAGE_COUNT = 500


class RecordingEnergy(Protocol):
    """Maps N×D whitened points to N energies, and can append its hidden activations to a list."""

    def __call__(self, points: Tensor, activations: Activations | None = None) -> Tensor: ...


class EnergyNetwork(DensityNetwork):
    """Its chains run in whitened coordinates, so that one step size suits every axis."""

    presets: ClassVar = {
        ("image", "small"): Preset(32, 1, 1200, 32, 2e-3),
        ("image", "large"): Preset(192, 3, 30_000, 128, 3e-4, epochs=200),
        ("table", "small"): Preset(64, 2, 1500, 128, 5e-3, epochs=200),
        ("table", "large"): Preset(512, 3, 20_000, 512, 1e-3, epochs=500),
    }
    validation_start = None  # A lower contrastive loss does not imply a better model.
    replay_buffer: Tensor
    log_z_estimate: Tensor
    """log Z, and the effective sample size of its estimate."""

    def __init__(self, space: Space, preset: str, langevin_steps: int) -> None:
        super().__init__(space, preset)
        self.langevin_steps = langevin_steps
        self.dequantizer = (
            LogitImageDequantizer(space.shape) if space.form == "image" else TableDequantizer(space)
        )
        self.gaussian = PPCA(self.dimension, min(MAX_AXIS_COUNT, self.dimension))
        self.net = self.build_layers(space)
        chains = torch.randn(REPLAY_BATCH_COUNT * self.batch_size, self.dimension)
        self.replay_buffer = nn.Buffer(chains, persistent=False)
        self.log_z_estimate = nn.Buffer(torch.zeros(2, dtype=torch.float64))

    def build_layers(self, space: Space) -> nn.Sequential:
        """Return the untrained layers of E."""
        raise NotImplementedError

    def create_energy_function(self) -> RecordingEnergy:
        """Return E for the current weights."""
        raise NotImplementedError

    def compute_contrastive_loss(self, points: Tensor, generator: torch.Generator) -> Tensor:
        """Return the loss of N×D whitened data `points` against `advance_chains`."""
        raise NotImplementedError

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        self.gaussian.fit(self.fit_dequantizer(self.dequantizer, batch, generator), generator)

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        noise = Noise.from_generator(len(samples), generator, self.device)
        vectors, _ = self.dequantizer.encode(samples, noise)
        return self.compute_contrastive_loss(self.gaussian.whiten(vectors), generator)

    def finalize_training(self, step_count: int, generator: torch.Generator) -> None:
        result = self._run_annealing(LOG_Z_CHAIN_COUNT, step_count, generator)
        self.log_z_estimate = torch.stack([result.log_z, result.effective_sample_size])

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        activations: Activations = []
        vectors, log_jacobian = self.dequantizer.encode(samples, Noise.from_content(samples))
        # Whitening and its inverse multiply rounding errors by the Gaussian's condition number.
        # Those errors depend on the batch size, so both transforms run in float64.
        points = self.gaussian.whiten(vectors.double())
        log_base = compute_normal_log_prob(points) - self.gaussian.compute_log_det() + log_jacobian
        energy = self.create_energy_function()(points, activations).double()
        log_prob = log_base - energy - self.log_z_estimate[0]
        statistics = {"log_prob": log_prob, "summary": torch.stack([log_prob, log_base, energy], 1)}
        return statistics | summarize_activations(activations, names)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        points = self._run_annealing(count, SAMPLING_STAGE_COUNT, generator).points
        return self.dequantizer.decode(self.gaussian.unwhiten(points))

    def advance_chains(
        self, compute_energy: RecordingEnergy, count: int, generator: torch.Generator
    ) -> Tensor:
        """Run Langevin dynamics from `count` random entries of the replay buffer."""
        order = torch.randperm(len(self.replay_buffer), generator=generator)
        indices = order[:count].to(self.device)
        restarts = (torch.rand(count, 1, generator=generator) < RESTART_PROBABILITY).to(self.device)
        points = draw_normal((count, self.dimension), generator, self.device)
        points = points.where(restarts, self.replay_buffer[indices])
        points = run_langevin(
            compute_energy, points, LANGEVIN_STEP_SIZE, self.langevin_steps, generator
        )
        if self.training:
            self.replay_buffer[indices] = points
        return points

    def _run_annealing(
        self, chain_count: int, stage_count: int, generator: torch.Generator
    ) -> AnnealingResult:
        points = draw_normal((chain_count, self.dimension), generator, self.device)
        return run_annealing(self.create_energy_function(), points, stage_count, generator)
