"""Evaluation of a user's torch objects, without any lasting change to them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.nn.isolation import isolate_torch

MAX_LAYER_COUNT = 8

# Hooks and training flags belong to the module, so threads must take turns with it. The key is the
# process id, since a forked process may inherit a lock that is held.
_module_locks: dict[int, RLock] = {}


def call_with_tensors(
    function: Callable[[Any], Any], owner: Any, inputs: Any, layers: Sequence[str] = ()
) -> tuple[Array, list[Array]]:
    """Return `function(inputs)`, and the outputs of the named `layers` of the module `owner`.

    An array of `inputs` is converted to the dtype and device of `owner`'s tensors.
    """
    activations: dict[str, Array] = {}

    def record_output(name: str, module: nn.Module, args: Any, output: Any) -> None:
        activations[name] = _to_array(output[0] if isinstance(output, tuple) else output)

    with isolate_torch(keep_tensor_defaults=True), torch.no_grad(), ExitStack() as stack:
        if isinstance(owner, nn.Module):
            stack.enter_context(_module_locks.setdefault(os.getpid(), RLock()))
            stack.enter_context(_use_eval_mode(owner))
        for name in layers:
            layer = _get_layer(owner, name)
            stack.enter_context(layer.register_forward_hook(partial(record_output, name)))
        output = function(_to_tensor(inputs, owner) if isinstance(inputs, np.ndarray) else inputs)
    for name in layers:
        if len(activations.get(name, ())) != len(inputs):
            raise OddbitsError(f"layer {name!r} has no output for each sample; set other `layers`")
    return _to_array(output), [activations[name] for name in layers]


def get_log_prob_function(model: Any) -> Callable[[Any], Any]:
    """Return the log-density of a distribution, a module, or a zuko flow."""
    if isinstance(model, Distribution):
        return partial(_compute_log_prob, model)
    if any(base.__name__ == "LazyDistribution" for base in type(model).__mro__):
        return lambda samples: _compute_log_prob(model(), samples)
    return getattr(model, "log_prob", model)


def select_layers(module: nn.Module) -> list[str]:
    """Return the names of up to `MAX_LAYER_COUNT` evenly spaced linear or convolutional layers."""
    layers = dict(module.named_modules())
    # MultiheadAttention reads the weights of its out_proj, but never calls it.
    uncalled = {
        layer.out_proj for layer in layers.values() if isinstance(layer, nn.MultiheadAttention)
    }
    names = [
        name
        for name, layer in layers.items()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and layer not in uncalled
    ]
    indices = np.linspace(0, len(names) - 1, min(len(names), MAX_LAYER_COUNT)).round()
    return [names[int(index)] for index in indices]


def _compute_log_prob(distribution: Distribution, samples: Tensor) -> Tensor:
    """Return each sample's log-probability: −∞ outside the support, where torch would raise."""
    shape = distribution.batch_shape + distribution.event_shape
    if math.prod(shape) == samples[0].numel():
        samples = samples.reshape(-1, *shape)
    in_support = samples.new_ones(len(samples), dtype=torch.bool)
    with suppress(NotImplementedError):
        if (support := distribution.support) is not None:
            in_support = support.check(samples).reshape(len(samples), -1).all(1)
    log_prob = samples.new_full((len(samples),), -math.inf, dtype=torch.float64)
    if count := int(in_support.sum()):
        terms = distribution.log_prob(samples[in_support])
        log_prob[in_support] = terms.reshape(count, -1).double().sum(1)
    return log_prob


@contextmanager
def _use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Disable dropout and batch statistics, which would make scores random or batch-dependent."""
    training_flags = {submodule: submodule.training for submodule in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for submodule, is_training in training_flags.items():
            submodule.training = is_training


def _get_layer(owner: Any, name: str) -> nn.Module:
    if not isinstance(owner, nn.Module) or name not in dict(owner.named_modules()):
        raise OddbitsError(f"the model has no layer {name!r} in its named_modules()")
    return owner.get_submodule(name)


def _to_tensor(inputs: Array, owner: Any) -> Tensor:
    floats = (tensor for tensor in _iterate_tensors(owner) if tensor.is_floating_point())
    return torch.tensor(inputs, device="cpu").to(next(floats, torch.zeros(())))


def _iterate_tensors(owner: Any) -> Iterator[Tensor]:
    if isinstance(owner, Tensor):
        yield owner
    elif isinstance(owner, nn.Module):
        yield from (*owner.parameters(), *owner.buffers())
    elif isinstance(owner, Distribution):
        for attribute in vars(owner).values():
            yield from _iterate_tensors(attribute)


def _to_array(output: Any) -> Array:
    """Return a copy, since a later layer may overwrite `output` in place."""
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | dict | Distribution):
        raise OddbitsError(f"the model must return one tensor, not a {type(output).__name__}")
    if not isinstance(output, Tensor):
        return np.asarray(output)
    dtype = torch.promote_types(output.dtype, torch.float32)
    return output.detach().to("cpu", dtype).numpy().copy()
