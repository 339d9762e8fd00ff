"""The base class of trainable networks, and their evaluation in blocks."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch, Space
from oddbits.nn.device import resolve_device
from oddbits.nn.isolation import SeededRandom, isolate_torch
from oddbits.nn.noise import Noise
from oddbits.nn.threads import map_single_threaded
from oddbits.numerics.blocks import raise_trim_threshold

MIN_STEP_COUNT = 200
PRESET_PIXEL_COUNT = 28 * 28
GPU_BLOCK_FACTOR = 80


@dataclass(frozen=True)
class Preset:
    """A network's size and training budget, for tables or for 28×28 grey images."""

    width: int
    depth: int
    steps: int
    batch_size: int
    learning_rate: float
    epochs: float = 60
    outlier_batch_size: int = 8


class Network(nn.Module):
    """A torch module with a loss, named statistics and a training budget.

    The attribute names of its parameters and buffers are part of the model file format.
    """

    steps: int
    """The default number of optimiser steps."""
    learning_rate: float
    """The peak learning rate."""
    batch_size: int
    outlier_batch_size: int = Preset.outlier_batch_size
    """The number of general samples in each step with an outlier loss."""
    block_size: int
    """The number of samples to evaluate at once on a CPU, chosen to fit in the cache."""
    is_single_threaded: bool = False
    """Whether each operation runs on one thread, with blocks evaluated in parallel."""
    epochs: float | None = None
    """The maximum number of passes over the data, which reduces `steps` for a small dataset."""
    validation_start: float | None = None
    """The `progress` from which early stopping applies. None means no validation split."""
    progress: float = 0.0
    """The completed fraction of training, for a loss with a schedule."""

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        """Run any data-dependent initialisation, before training from scratch."""

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        """Return the mean loss per dimension, drawing any noise from the CPU `generator`.

        In evaluation mode, return the validation loss and change no state.
        """
        raise NotImplementedError

    def finalize_training(self, step_count: int, generator: torch.Generator) -> None:
        """Compute any buffers that depend on the trained weights, in O(`step_count`) time."""

    def compute_log_prob(self, samples: Tensor, noise: Noise) -> Tensor:
        """Return the differentiable log-likelihoods (N) in nats, for the outlier loss."""
        raise OddbitsError("this model cannot be trained with an outlier loss")

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """Compute at least the named statistics of one block of samples."""
        raise NotImplementedError

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` encoded samples."""
        raise OddbitsError("this model cannot sample")

    def apply_preset(self, preset: Preset, space: Space) -> None:
        """Set the training budget, with fewer and smaller batches for larger images."""
        relative_cost = 1.0
        if space.form == "image":
            height, width, channel_count = space.shape
            relative_cost = max(1, height * width * (2 + channel_count) / (3 * PRESET_PIXEL_COUNT))
        self.steps = round(preset.steps / math.sqrt(relative_cost))
        self.batch_size = math.ceil(preset.batch_size / math.sqrt(relative_cost))
        self.block_size = math.ceil(32 / relative_cost) if space.form == "image" else 512
        self.learning_rate, self.epochs = preset.learning_rate, preset.epochs
        self.outlier_batch_size = preset.outlier_batch_size

    def get_step_count(self, sample_count: int) -> int:
        """Return the default number of optimiser steps for `sample_count` training samples."""
        if self.epochs is None:
            return self.steps
        step_count = round(self.epochs * sample_count / self.batch_size)
        return min(self.steps, max(MIN_STEP_COUNT, step_count))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_tensor(self, batch: Batch) -> Tensor:
        """Copy `batch` to the network's device."""
        return torch.from_numpy(np.array(batch, order="C")).to(self.device)

    def get_weights(self) -> dict[str, Array]:
        """Return a copy of `state_dict()` as NumPy arrays."""
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    @isolate_torch()
    def evaluate(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        """Compute the named statistics of a batch of any size."""
        is_cpu = self.device.type == "cpu"
        size = self.block_size * (1 if is_cpu else GPU_BLOCK_FACTOR)

        @torch.inference_mode() if self.is_single_threaded else torch.no_grad()
        def evaluate_block(start: int) -> dict[str, Array]:
            statistics = self.statistics(self.to_tensor(batch[start : start + size]), names)
            return {name: statistics[name].cpu().numpy() for name in names}

        starts = range(0, len(batch), size)
        blocks = (map_single_threaded if self.is_single_threaded and is_cpu else map)(
            evaluate_block, starts
        )
        results: dict[str, Array] = {}
        for start, block in zip(starts, blocks, strict=True):
            for name, values in block.items():
                if not start:
                    results[name] = np.empty((len(batch), *values.shape[1:]), values.dtype)
                results[name][start : start + size] = values
        return results

    @isolate_torch()
    @torch.no_grad()
    def generate_samples(self, count: int, seed: int) -> Batch:
        """Draw `count` encoded samples as a NumPy array."""
        return self.sample(count, torch.Generator().manual_seed(seed)).cpu().numpy()


@isolate_torch()
def create_network(
    build: Callable[[], Network], seed: int = 0, weights: Mapping[str, Array] | None = None
) -> Network:
    """Return `build()` in evaluation mode, on the selected device.

    It has the given `weights`, or else an initialisation that depends only on `seed`.
    """
    raise_trim_threshold()
    with SeededRandom(seed):
        network = build()
    if weights is not None:
        network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network.to(resolve_device()).eval()
