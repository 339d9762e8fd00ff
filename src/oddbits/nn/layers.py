"""Layers that several networks share."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from oddbits.core.space import Space
from oddbits.numerics.gram import of_layers

MAX_GRID_SIZE = 8
"""The maximum number of patches along one side of an image."""
MAX_GRAM_LAYER_COUNT = 4

type Activations = list[Tensor]
"""The hidden activations of one forward pass, each N×C or N×C×H×W."""


class RecordingSequential(nn.Sequential):
    """A `Sequential` that can append the output of each nonlinearity to a list."""

    def forward(self, values: Tensor, activations: Activations | None = None) -> Tensor:
        for layer in self:
            values = layer(values)
            if activations is not None and isinstance(layer, nn.ReLU | nn.SiLU):
                activations.append(values)
        return values


class UnflattenImage(nn.Module):
    """Reshapes N×(H·W·C) vectors to N×C×H×W, with zero padding at the bottom and the right."""

    def __init__(self, shape: tuple[int, ...], padding: Sequence[int] = (0, 0)) -> None:
        super().__init__()
        self.shape, self.padding = shape, (0, 0, 0, padding[1], 0, padding[0])

    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.pad(vectors.unflatten(1, self.shape), self.padding).permute(0, 3, 1, 2)


def compute_patch_layout(shape: tuple[int, ...]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the (height, width) of a patch, and of the grid of patches that covers `shape`."""
    height, width = (math.ceil(side / MAX_GRID_SIZE) for side in shape[:2])
    return (height, width), (math.ceil(shape[0] / height), math.ceil(shape[1] / width))


def build_mlp(*widths: int) -> RecordingSequential:
    """Return linear layers of the given widths, input first, with SiLU between them."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return RecordingSequential(*layers[:-1])


def build_encoder(space: Space, width: int, depth: int, output_size: int) -> RecordingSequential:
    """Return a map from N×D to N×`output_size`: convolutional over patches for images."""
    if space.form != "image":
        return build_mlp(space.shape[0], *[width] * depth, output_size)
    patch, grid = compute_patch_layout(space.shape)
    padding = [patch[axis] * grid[axis] - space.shape[axis] for axis in (0, 1)]
    return RecordingSequential(
        UnflattenImage(space.shape, padding),
        nn.Conv2d(space.shape[2], width, patch, stride=patch),
        nn.SiLU(),
        *build_convolutions(width, depth - 1),
        nn.Flatten(),
        *build_mlp(width * math.prod(grid), 4 * width, 4 * width, output_size),
    )


def build_convolutions(width: int, depth: int) -> list[nn.Module]:
    """Return `depth` 3×3 convolutions of `width` channels, each followed by SiLU."""
    pairs = ((nn.Conv2d(width, width, 3, padding=1), nn.SiLU()) for _ in range(depth))
    return [layer for pair in pairs for layer in pair]


def zero_last_layer(layers: RecordingSequential) -> RecordingSequential:
    """Set the last layer's parameters to 0, so that a coupling starts as the identity."""
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return layers


def summarize_activations(activations: Activations, names: Collection[str]) -> dict[str, Tensor]:
    """Compute `features` (each unit's log mean absolute value) and `gram`, if in `names`."""
    statistics = {}
    if "features" in names:
        means = [layer.reshape(*layer.shape[:2], -1).abs().mean(2) for layer in activations]
        statistics["features"] = torch.cat(means, 1).add(1e-3).log()
    if "gram" in names:
        stride = math.ceil(len(activations) / MAX_GRAM_LAYER_COUNT)
        layers = [layer.cpu().numpy() for layer in activations[::-stride][::-1]]
        statistics["gram"] = torch.from_numpy(of_layers(layers))
    return statistics
