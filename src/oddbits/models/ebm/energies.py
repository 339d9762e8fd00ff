"""The two energy networks: one energy of the whole sample, or a sum over image patches."""

import math
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.nn.utils import parametrizations

from oddbits.core.space import Space
from oddbits.models.ebm.network import LANGEVIN_STEP_SIZE, EnergyNetwork, RecordingEnergy
from oddbits.nn.layers import (
    Activations,
    RecordingSequential,
    UnflattenImage,
    build_encoder,
    zero_last_layer,
)
from oddbits.nn.network import Preset
from oddbits.nn.noise import draw_normal

MAX_OUTPUT = 2.0
OUTPUT_PENALTY = 0.3
GLOBAL_INPUT_GAIN = 16.0
"""Spectral normalisation shrinks each layer, so smaller inputs would leave the network linear."""
LOCAL_INPUT_GAIN = 2.0
DATA_NOISE_VARIANCE = 4 * LANGEVIN_STEP_SIZE
"""Noise of variance v on the data limits the curvature of its negative log-density to 1/v. The
Langevin chains could not follow a curvature near the inverse of their step size."""

type Weights = dict[nn.Module, Tensor]
"""The spectrally normalised weight of each layer."""


class GlobalEnergyNetwork(EnergyNetwork):
    """E is √D times one bounded output of a spectrally normalised network."""

    def build_layers(self, space: Space) -> nn.Sequential:
        layers = build_encoder(space, self.preset.width, self.preset.depth, 1)
        for layer in layers:
            if isinstance(layer, nn.Linear | nn.Conv2d):
                parametrizations.spectral_norm(layer)
        return layers

    def create_energy_function(self) -> RecordingEnergy:
        return partial(self._compute_energy, self._compute_weights())

    def compute_contrastive_loss(self, points: Tensor, generator: torch.Generator) -> Tensor:
        """Return the contrastive divergence, plus an output penalty (Du and Mordatch, 2019)."""
        weights = self._compute_weights()
        chains = self.advance_chains(partial(self._compute_energy, weights), len(points), generator)
        positive, negative = (self._compute_output(weights, x) for x in (points, chains))
        contrast = _clip_output(positive) - _clip_output(negative)
        return (contrast + OUTPUT_PENALTY * (positive.square() + negative.square())).mean()

    def _compute_weights(self) -> Weights:
        """Normalise once for many passes. `parametrize.cached` is shared by all threads."""
        return {
            layer: layer.weight for layer in self.net if isinstance(layer, nn.Linear | nn.Conv2d)
        }

    def _compute_energy(
        self, weights: Weights, points: Tensor, activations: Activations | None = None
    ) -> Tensor:
        output = self._compute_output(weights, points, activations)
        return math.sqrt(self.dimension) * _clip_output(output)

    def _compute_output(
        self, weights: Weights, points: Tensor, activations: Activations | None = None
    ) -> Tensor:
        centred = self.gaussian.unwhiten(points) - self.gaussian.mean
        values = centred.float() * (GLOBAL_INPUT_GAIN / self.gaussian.compute_rms_std())
        for layer in self.net:
            if isinstance(layer, nn.Linear):
                values = linear(values, weights[layer], layer.bias)
            elif isinstance(layer, nn.Conv2d):
                values = conv2d(values, weights[layer], layer.bias, layer.stride, layer.padding)
            else:
                values = layer(values)
            if activations is not None and isinstance(layer, nn.SiLU):
                activations.append(values)
        return values[:, 0]


class LocalEnergyNetwork(EnergyNetwork):
    """E is D times the mean of one bounded output for each 4×4 patch of the whitened image."""

    presets: ClassVar = {
        ("image", "small"): Preset(32, 1, 1200, 24, 1e-2),
        ("image", "large"): Preset(192, 1, 30_000, 128, 2e-3, epochs=200),
    }

    def build_layers(self, space: Space) -> nn.Sequential:
        width = self.preset.width
        layers = RecordingSequential(
            UnflattenImage(space.shape),
            nn.Conv2d(space.shape[2], width, 4, stride=2, padding=2),
            nn.SiLU(),
            nn.Conv2d(width, 1, 1),
        )
        return zero_last_layer(layers)

    def create_energy_function(self) -> RecordingEnergy:
        return self._compute_energy

    def compute_contrastive_loss(self, points: Tensor, generator: torch.Generator) -> Tensor:
        """Return the contrastive divergence per dimension, of the data with added noise."""
        noise = draw_normal(points.shape, generator, self.device)
        positive = self._compute_energy(points + math.sqrt(DATA_NOISE_VARIANCE) * noise)
        chains = self.advance_chains(self._compute_energy, len(points), generator)
        return (positive - self._compute_energy(chains)).mean() / self.dimension

    def _compute_energy(self, points: Tensor, activations: Activations | None = None) -> Tensor:
        outputs = self.net(LOCAL_INPUT_GAIN * points.float(), activations)
        return self.dimension * _clip_output(outputs).mean((1, 2, 3))


def _clip_output(output: Tensor) -> Tensor:
    """Bound the energy, so that no deep minimum lies far from the data where chains miss it."""
    return MAX_OUTPUT * (output / MAX_OUTPUT).tanh()
