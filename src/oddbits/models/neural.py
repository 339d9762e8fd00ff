"""The base classes of models that are torch networks."""

__lazy_modules__ = ["oddbits.nn.device", "oddbits.nn.network", "oddbits.nn.training"]

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol, Self

import numpy as np

from oddbits.core.errors import OddbitsError, get_choice, require_module, validate_integer
from oddbits.core.model import Model, Training
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import learned
from oddbits.nn.device import resolve_device
from oddbits.nn.network import Network, create_network
from oddbits.nn.selection import is_gpu_selected
from oddbits.nn.training import train_network


@dataclass(eq=False)
class NeuralModel(Model):
    """Stores its weights as NumPy arrays, and builds the network from them on first use."""

    supports_fine_tuning = True
    option_values: ClassVar[dict[str, range | tuple[str, ...]]] = {}
    """The valid values of each option."""

    space: Space = learned()
    weights: dict[str, Array] = learned()

    def __post_init__(self) -> None:
        for name, valid in self.option_values.items():
            value = getattr(self, name)
            if isinstance(valid, range):
                setattr(self, name, validate_integer(name, value, valid[0], valid[-1]))
            else:
                get_choice(str(value), dict.fromkeys(valid), name)

    @abstractmethod
    def build_network(self) -> Network:
        """Return an untrained network for `self.space`."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        require_module("torch", "torch", f"fitting the {self.name} model")
        model = replace(self, space=space)
        weights = None
        if training.fine_tuning:
            weights = model._get_initial_weights(training.fine_tuning.model)
        network = model._create_network(weights, training.seed)
        train_network(network, batch, training, repr(self))
        return replace(model, weights=network.get_weights())

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return self.network.evaluate(batch, names)

    def sample(self, count: int, seed: int = 0) -> Batch:
        return self.network.generate_samples(validate_integer("count", count, 1), seed)

    @property
    def network(self) -> Network:
        """The fitted network on the selected device, with frozen parameters."""
        if not self._networks or (device := str(resolve_device())) not in self._networks:
            network = self._create_network(self.weights).requires_grad_(False)
            return self._networks.setdefault(str(network.device), network)
        return self._networks[device]

    @cached_property
    def _networks(self) -> dict[str, Network]:
        return {}

    def _create_network(self, weights: dict[str, Array] | None, seed: int = 0) -> Network:
        require_module("torch", "torch", f"the {self.name} model")
        return create_network(self.build_network, seed, weights)

    def _get_initial_weights(self, model: Model) -> dict[str, Array]:
        if (
            isinstance(model, NeuralModel)
            and repr(model) == repr(self)
            and model.space
            and model.space.shape == self.space.shape
        ):
            return model.weights
        raise OddbitsError(f"fine-tuning needs a {self!r} fitted on shape {self.space.shape}")


class Kernel(Protocol):
    """Computes the statistics of a fitted network on a CPU."""

    def evaluate(self, batch: Batch, names: Collection[str]) -> dict[str, Array]: ...


@dataclass(eq=False)
class CompiledNeuralModel(NeuralModel):
    """A neural model of images whose statistics on a CPU, except `gram`, need no torch.

    Its kernel checks no bounds, so the shapes of the weights and of each batch are validated here.
    """

    has_network_inference: ClassVar[bool] = True
    """Whether the network also computes the statistics, which it then does on a GPU."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is None:
            return
        if not (min(self.space.shape) >= 1 and self.space.shape[2:] in ((1,), (3,))):
            raise ValueError(f"the {self.name} model has the image shape {self.space.shape}")
        for name, shape in self.get_weight_shapes().items():
            values = self.weights[name]
            if not (values.shape == shape and values.size and np.isfinite(values).all()):
                raise ValueError(f"the {self.name} model needs {shape} finite values in {name}")

    @abstractmethod
    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array in `weights` that the kernel reads."""

    @abstractmethod
    def build_kernel(self) -> Kernel:
        """Return a kernel that holds the fitted weights."""

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        if batch.shape[1:] != tuple(self.space.shape):
            raise OddbitsError(
                f"the {self.name} model takes images of shape {self.space.shape}, "
                f"not {batch.shape[1:]}"
            )
        uses_network = self.has_network_inference and ("gram" in names or is_gpu_selected())
        return (self.network if uses_network else self._kernel).evaluate(batch, names)

    @cached_property
    def _kernel(self) -> Kernel:
        return self.build_kernel()


@dataclass(eq=False)
class PresetNeuralModel(NeuralModel):
    """A neural model with two presets: `small` for two CPU cores, and `large` for a GPU."""

    preset: str = "small"

    def __post_init__(self) -> None:
        get_choice(str(self.preset), dict.fromkeys(("small", "large")), "preset")
        super().__post_init__()

    def has_code_length(self, form: Form) -> bool:
        # For tables, the density is over jittered numbers and category ranks.
        return form == "image" and super().has_code_length(form)
