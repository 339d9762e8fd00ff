"""The state of a training run, and its checkpoint file."""

import json
import math
from dataclasses import asdict, dataclass
from hashlib import blake2b
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.optim.adam import adam

from oddbits.core.model import Training
from oddbits.core.space import Batch
from oddbits.io.files import write_atomically
from oddbits.nn.network import Network

CHECKPOINT_VERSION = 2
"""Part of the file name's hash, so that a checkpoint of another version is never read."""
DIGEST_SIZE = 16


@dataclass
class TrainingProgress:
    """The counters of the training loop."""

    step: int = 0
    seconds: float = 0.0
    fraction: float = 0.0
    failure_count: int = 0
    """The number of consecutive steps whose gradient was not finite."""
    best_loss: float = math.inf
    checks_without_improvement: int = 0


class TrainingState:
    """Everything that changes during training. Random draws depend only on the step index."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.parameters = list(network.parameters())
        self.adam_states: dict[int, dict[str, Tensor]] = {}
        self.progress = TrainingProgress()
        self.best_weights: dict[str, Tensor] = {}

    def apply_gradients(self, learning_rate: float, weight_decay: float) -> None:
        """Take an Adam step. `torch.optim.Adam` would spend a second importing torch's compiler."""
        parameters, states = [], []
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                if index not in self.adam_states:
                    self.adam_states[index] = {
                        "step": torch.zeros((), device=parameter.device),
                        "exp_avg": torch.zeros_like(parameter),
                        "exp_avg_sq": torch.zeros_like(parameter),
                    }
                parameters.append(parameter)
                states.append(self.adam_states[index])
        adam(
            params=[*parameters],
            grads=[cast(Tensor, parameter.grad) for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def record_validation_loss(self, loss: float) -> None:
        """Keep a copy of the weights if `loss` is the lowest so far."""
        self.progress.checks_without_improvement += 1
        if loss < self.progress.best_loss:
            self.progress.best_loss, self.progress.checks_without_improvement = loss, 0
            self.best_weights = {
                name: value.clone() for name, value in self.network.state_dict().items()
            }

    def save_checkpoint(self, path: Path) -> None:
        """Write a BLAKE2 checksum followed by the state in safetensors format."""
        progress = list(json.dumps(asdict(self.progress)).encode())
        groups = self.adam_states | {
            "network": _get_tensors(self.network),
            "best": self.best_weights,
            "progress": {"json": torch.tensor(progress, dtype=torch.uint8)},
        }
        tensors = {
            f"{group}/{name}": value.detach().cpu().contiguous()
            for group, members in groups.items()
            for name, value in members.items()
        }
        content = save(tensors)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as stream:
            stream.write(blake2b(content, digest_size=DIGEST_SIZE).digest() + content)

    def load_checkpoint(self, path: Path) -> bool:
        """Restore the saved state and return True, or return False if the checksum is wrong."""
        data = path.read_bytes()
        checksum, content = data[:DIGEST_SIZE], data[DIGEST_SIZE:]
        if blake2b(content, digest_size=DIGEST_SIZE).digest() != checksum:
            return False
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in load(content).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value.clone()
        for name, value in _get_tensors(self.network).items():
            value.detach().copy_(groups["network"][name])
        self.adam_states = {
            int(group): {name: value.to(self.network.device) for name, value in members.items()}
            for group, members in groups.items()
            if group.isdigit()
        }
        self.best_weights = groups.get("best", {})
        self.progress = TrainingProgress(**json.loads(bytes(groups["progress"]["json"].tolist())))
        return True


def get_checkpoint_path(
    network: Network, batch: Batch, training: Training, options: str
) -> Path | None:
    """Return a path named by a hash of all inputs to training, or None without `checkpoints`."""
    if not training.checkpoints:
        return None
    budget = (
        training.steps,
        training.seconds,
        network.steps,
        network.batch_size,
        network.learning_rate,
    )
    arrays = [batch, *network.get_weights().values()]
    if training.perturb:  # A function is identified by its output.
        arrays.append(training.perturb(batch[:256], np.random.default_rng(0)))
    if training.fine_tuning:
        arrays += [training.fine_tuning.batch, np.array(training.fine_tuning.outlier_weight)]
    layout = CHECKPOINT_VERSION, list(_get_tensors(network))
    settings = layout, options, training.seed, training.penalty, training.is_ensemble_member, budget
    digest = blake2b(repr(settings).encode(), digest_size=DIGEST_SIZE)
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(array.tobytes())
    return Path(training.checkpoints, f"{digest.hexdigest()}.checkpoint")


def _get_tensors(network: Network) -> dict[str, Tensor]:
    """Include the buffers that `state_dict` omits, such as a replay buffer."""
    return dict((*network.named_parameters(), *network.named_buffers()))
