"""The local network, conditioned on the rest of the image by dilated causal convolutions."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from oddbits.core.space import Space
from oddbits.models.local.network import LocalNetwork
from oddbits.nn.autoregressive import AutoregressiveNetwork
from oddbits.nn.layers import Activations
from oddbits.nn.network import Preset

PRESETS = {
    "small": Preset(64, 1, 2000, 8, 8e-3),
    "large": Preset(512, 3, 100_000, 32, 1e-3, epochs=200),
}
INPUT_RADIUS = 3


class CausalContext(nn.Module):
    """Computes features of all earlier pixels, for each pixel (van den Oord et al., 2016).

    The vertical stack reads the rows above, and the horizontal stack reads the pixel's row from
    the left, so there is no blind spot. Dilations double until they span the image.
    """

    def __init__(self, shape: tuple[int, ...], width: int, depth: int) -> None:
        super().__init__()
        exponents = range(1, (max(shape[:2]) - 1).bit_length())
        self.dilations = [2**exponent for exponent in exponents] * depth
        self.vertical_input = nn.Conv2d(
            shape[2], width, (INPUT_RADIUS, 2 * INPUT_RADIUS + 1), padding=(0, INPUT_RADIUS)
        )
        self.horizontal_input = nn.Conv2d(shape[2], width, (1, INPUT_RADIUS))
        self.vertical_layers = nn.ModuleList(
            nn.Conv2d(width, width, (2, 3), dilation=d, padding=(0, d)) for d in self.dilations
        )
        self.horizontal_layers = nn.ModuleList(
            nn.Conv2d(width, width, (1, 2), dilation=d) for d in self.dilations
        )

    def run_vertical_stack(self, images: Tensor) -> Tensor:
        """Map N×C×H×W `images` to features of the rows above each pixel."""
        features = self.vertical_input(pad(images, (0, 0, INPUT_RADIUS, -1)))
        for layer, dilation in zip(self.vertical_layers, self.dilations, strict=True):
            features = features + layer(pad(features.relu(), (0, 0, dilation, 0)))
        return features

    def forward(self, images: Tensor, vertical_features: Tensor) -> Tensor:
        features = vertical_features + self.horizontal_input(pad(images, (INPUT_RADIUS, -1)))
        for layer, dilation in zip(self.horizontal_layers, self.dilations, strict=True):
            features = features + layer(pad(features.relu(), (dilation, 0)))
        return features


class PixelCnnNetwork(AutoregressiveNetwork, LocalNetwork):
    """Has the local network's inputs and output distribution, so their ratio isolates context."""

    is_single_threaded = False

    def __init__(self, space: Space, preset_name: str) -> None:
        preset = PRESETS[preset_name]
        super().__init__(space.shape, radius=0, hidden_size=preset.width)
        self.apply_preset(preset, space)
        self.block_size = max(1, self.block_size // 4)
        self.context = CausalContext(space.shape, preset.width // 4, preset.depth)
        self.context_projection = nn.Linear(preset.width // 4, preset.width, bias=False)

    def _iterate_row_context(self, samples: Tensor, row: int) -> Iterator[Tensor]:
        vertical = self.context.run_vertical_stack(_scale_images(samples[:, : row + 1]))[:, :, -1:]
        for column in range(self.width):
            features = self.context(_scale_images(samples[:, row : row + 1]), vertical)
            yield self.context_projection(features[:, :, 0, column]).T

    def _compute_terms(self, samples: Tensor) -> tuple[Tensor, Activations]:
        images = _scale_images(samples)
        features = self.context(images, self.context.run_vertical_stack(images))
        ranges = (torch.arange(size, device=self.device) for size in samples.shape[:3])
        indices = (axis.flatten() for axis in torch.meshgrid(*ranges, indexing="ij"))
        context = self.context_projection(features.permute(0, 2, 3, 1).flatten(0, 2)).T
        prediction = self._predict_pixels(samples, context, *indices)
        activations = (
            layer[0].unflatten(1, (len(samples), -1)).transpose(0, 1)
            for layer in prediction.activations
        )
        return prediction.compute_terms().mT.reshape(samples.shape), [features, *activations]


def _scale_images(samples: Tensor) -> Tensor:
    """Convert N×H×W×C values in 0…255 to N×C×H×W values in [−2, 2)."""
    return samples.permute(0, 3, 1, 2) / 64 - 2
