"""The training loop of every network."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from oddbits.core.errors import OddbitsError
from oddbits.core.model import FineTuningConfig, Training
from oddbits.core.progress import report_progress, warn
from oddbits.core.space import Batch
from oddbits.nn.checkpoint import TrainingState, get_checkpoint_path
from oddbits.nn.isolation import isolate_torch
from oddbits.nn.network import Network
from oddbits.nn.noise import Noise
from oddbits.nn.threads import use_single_thread

WARMUP_FRACTION = 0.15
MEMBER_STEP_FRACTION = 0.15
CHECK_COUNT = 20
"""The number of times per run that the validation loss is computed and a checkpoint is saved."""
MAX_CHECKS_WITHOUT_IMPROVEMENT = 6
MAX_CHECKPOINT_INTERVAL = 1000
MAX_FAILURE_COUNT = 10
MAX_RESIDENT_BYTES = 2**30
"""Training data up to this size is copied to the GPU once."""
MIN_VALIDATION_SIZE, MAX_VALIDATION_SIZE = 8, 256

# Random streams outside the loop. Each step uses its own index as the stream.
SETUP_STREAM, SPLIT_STREAM, VALIDATION_STREAM = -1, -2, -3

# λ and T of Schirrmeister et al. (2020), divided by the 3,072 dimensions of their images.
OUTLIER_LOSS_WEIGHT = 6000 / 3072
OUTLIER_TEMPERATURE = 1000 / 3072

type LossFunction = Callable[[int], Tensor]
"""Returns the loss at a step index."""


def train_network(network: Network, batch: Batch, training: Training, options: str = "") -> None:
    """Minimise the network's loss with Adam. The seed and the step index determine every draw.

    Args:
        network: Trained in place. With `training.fine_tuning`, it has that model's weights.
        batch: The training samples.
        training: The training settings.
        options: Distinguishes this model from others with the same checkpoint directory.

    Raises:
        OddbitsError: If training diverges.
    """
    with (
        isolate_torch(),
        torch.no_grad(),
        use_single_thread() if network.is_single_threaded else nullcontext(),
    ):
        _, generator = _create_generators(training.seed, SETUP_STREAM)
        if not training.fine_tuning:
            network.initialize_from_data(batch, generator)
        path = get_checkpoint_path(network, batch, training, options)
        step_fraction = MEMBER_STEP_FRACTION if training.is_ensemble_member else 1
        step_count = training.steps or math.ceil(step_fraction * network.get_step_count(len(batch)))
        batch, validation_batch = _split_validation(network, batch, training)
        probe_batch = batch[: network.batch_size]
        initial_loss = _evaluate_loss(network, probe_batch, training)
        state = TrainingState(network)
        compute_loss = _create_loss_function(network, batch, training)
        if path and path.exists() and not state.load_checkpoint(path):
            warn(f"checkpoint {path} is corrupt, so {training.task} restarts from step 0")
        _run_steps(state, compute_loss, step_count, validation_batch, training, path)
        if state.best_weights:
            network.load_state_dict(state.best_weights)
        network.finalize_training(state.progress.step, generator)
        final_loss = _evaluate_loss(network, probe_batch, training)
        if not (
            state.progress.failure_count < min(MAX_FAILURE_COUNT, state.progress.step)
            and final_loss < initial_loss + max(1, abs(initial_loss))
            and all(value.isfinite().all() for value in network.state_dict().values())
        ):
            raise OddbitsError(f"{training.task} diverged; try another seed or another model")


def compute_outlier_loss(
    network: Network, general_network: Network, config: FineTuningConfig, generator: torch.Generator
) -> Tensor:
    """Return λ·mean softplus((log p(x) − log p_general(x)) / T) on samples of `config.batch`.

    This is the outlier loss of Schirrmeister, Zhou, Ball and Zhang (2020), per dimension.
    """
    indices = torch.randint(len(config.batch), (network.outlier_batch_size,), generator=generator)
    samples = network.to_tensor(config.batch[indices.numpy()])
    noise = Noise.from_generator(network.outlier_batch_size, generator, network.device)
    with torch.no_grad():
        general_log_prob = general_network.compute_log_prob(samples, noise)
    log_ratio = (network.compute_log_prob(samples, noise) - general_log_prob) / samples[0].numel()
    weight = config.outlier_weight * OUTLIER_LOSS_WEIGHT
    return weight * softplus(log_ratio / OUTLIER_TEMPERATURE).mean()


def _run_steps(
    state: TrainingState,
    compute_loss: LossFunction,
    step_count: int,
    validation_batch: Batch,
    training: Training,
    checkpoint_path: Path | None,
) -> None:
    """Train until the schedule ends. A time limit compresses the schedule and does not cut it."""
    network, progress = state.network, state.progress
    start_time = time.monotonic() - progress.seconds
    # A high learning rate first makes a trained model worse, so fine-tuning never stops early.
    max_check_count = math.inf if training.fine_tuning else MAX_CHECKS_WITHOUT_IMPROVEMENT
    while (
        progress.fraction < 1
        and progress.checks_without_improvement < max_check_count
        and progress.failure_count < MAX_FAILURE_COUNT
    ):
        network.progress = min(progress.fraction + 0.5 / step_count, 1)
        is_finite = _update_weights(state, compute_loss, training)
        progress.failure_count = 0 if is_finite else progress.failure_count + 1
        progress.step, progress.seconds = progress.step + 1, time.monotonic() - start_time
        time_fraction = progress.seconds / (training.seconds or math.inf)
        fraction = min(max(progress.step / step_count, time_fraction), 1)
        is_check_due = int(fraction * CHECK_COUNT) > int(progress.fraction * CHECK_COUNT)
        progress.fraction = fraction
        if is_check_due and len(validation_batch) and fraction >= (network.validation_start or 0):
            state.record_validation_loss(_evaluate_loss(network, validation_batch, training))
        if checkpoint_path and (is_check_due or progress.step % MAX_CHECKPOINT_INTERVAL == 0):
            state.save_checkpoint(checkpoint_path)
        report_progress(training.task, round(fraction * step_count), step_count)
    if progress.fraction < 1:
        report_progress(training.task, step_count, step_count)
    network.eval()


def _update_weights(state: TrainingState, compute_loss: LossFunction, training: Training) -> bool:
    """Take one optimiser step if the gradient is finite, and return whether it was."""
    network = state.network
    if not network.training:
        network.train()
    network.zero_grad()
    with torch.enable_grad():
        compute_loss(state.progress.step).backward()
    is_finite = math.isfinite(torch.nn.utils.clip_grad_norm_(state.parameters, 1.0))
    if is_finite:
        factor = _compute_schedule(network.progress, training.is_ensemble_member)
        state.apply_gradients(factor * network.learning_rate, training.penalty)
    return is_finite


def _create_loss_function(network: Network, batch: Batch, training: Training) -> LossFunction:
    config = training.fine_tuning
    general_network = deepcopy(network).eval() if config and config.outlier_weight else None
    is_resident = network.device.type == "cuda" and batch.nbytes <= MAX_RESIDENT_BYTES
    resident_batch = network.to_tensor(batch) if is_resident else None

    def compute_loss(step: int) -> Tensor:
        rng, generator = _create_generators(training.seed, step)
        indices = rng.integers(len(batch), size=network.batch_size)
        if training.perturb:
            samples = network.to_tensor(training.perturb(batch[indices], rng))
        elif resident_batch is None:
            samples = network.to_tensor(batch[indices])
        else:
            samples = resident_batch[network.to_tensor(indices)]
        loss = network.compute_loss(samples, generator)
        if config and general_network is not None:
            return loss + compute_outlier_loss(network, general_network, config, generator)
        return loss

    return compute_loss


def _split_validation(network: Network, batch: Batch, training: Training) -> tuple[Batch, Batch]:
    """Return the training samples, and up to 10% of `batch` for validation.

    The outlier loss gives up likelihood on purpose, so the validation loss would undo it.
    """
    size = min(len(batch) // 10, MAX_VALIDATION_SIZE)
    has_outlier_loss = training.fine_tuning and training.fine_tuning.outlier_weight
    if network.validation_start is None or has_outlier_loss or size < MIN_VALIDATION_SIZE:
        return batch, batch[:0]
    order = _create_generators(training.seed, SPLIT_STREAM)[0].permutation(len(batch))
    return batch[order[size:]], batch[order[:size]]


def _evaluate_loss(network: Network, batch: Batch, training: Training) -> float:
    """Return the mean loss in evaluation mode, with the same noise in every call."""
    rng, generator = _create_generators(training.seed, VALIDATION_STREAM)
    if training.perturb:
        batch = training.perturb(batch, rng)
    blocks = network.to_tensor(batch).split(network.batch_size)
    network.eval()
    return sum(
        len(block) * network.compute_loss(block, generator).item() for block in blocks
    ) / len(batch)


def _create_generators(seed: int, stream: int) -> tuple[np.random.Generator, torch.Generator]:
    rng = np.random.default_rng([seed, stream % 2**32])
    return rng, torch.Generator().manual_seed(int(rng.integers(2**62)))


def _compute_schedule(progress: float, is_constant: bool) -> float:
    """Return the learning rate factor: a linear warm-up, then cosine decay or a constant."""
    if progress < WARMUP_FRACTION or is_constant:
        return min(progress / WARMUP_FRACTION, 1)
    return (1 + math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2
