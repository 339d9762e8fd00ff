"""The gated PixelCNN++ (Salimans et al., 2017), configured as in the code of Ren et al. (2019).

It has one resolution, reads raw values in 0…255, and predicts a single discretized logistic. No
mixture component can absorb the mutations that a background model is trained on.
"""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, glu, logsigmoid, pad

from oddbits.core.space import Space
from oddbits.nn.autoregressive import AutoregressiveNetwork
from oddbits.nn.layers import Activations
from oddbits.nn.network import Preset

PRESETS = {
    "small": Preset(16, 1, 2000, 8, 2e-3),
    "large": Preset(32, 5, 100_000, 46, 1e-3, epochs=200),  # A batch of 32 at 32×32×3.
}
MIN_SCALE, MAX_SCALE = 0.25, 255.0
COEFFICIENT_UNIT = 16
"""Divides the coefficients between channels, whose gradients would otherwise dominate."""
VERTICAL_KERNEL, HORIZONTAL_KERNEL = (2, 3), (2, 2)


class ShiftedConv2d(nn.Conv2d):
    """Reads the rows up to the output's own, and with a width of 2 the columns up to its own."""

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        return super().forward(images)[:, :, :height, :width]


def create_convolution(input_size: int, output_size: int, kernel: tuple[int, int]) -> nn.Module:
    return ShiftedConv2d(input_size, output_size, kernel, padding=(kernel[0] - 1, 1))


class GatedBlock(nn.Module):
    """x + a·σ(b), where a and b are convolutions of x and of `side_count` other feature maps."""

    def __init__(self, width: int, kernel: tuple[int, int], side_count: int) -> None:
        super().__init__()
        self.input_layer = create_convolution(2 * width, width, kernel)
        self.side_layer = nn.Conv2d(2 * width * side_count, width, 1) if side_count else None
        self.gate_layer = create_convolution(2 * width, 2 * width, kernel)

    def forward(self, features: Tensor, *side_features: Tensor) -> Tensor:
        hidden = self.input_layer(_apply_concatenated_elu(features))
        if self.side_layer:
            hidden = hidden + self.side_layer(_apply_concatenated_elu(*side_features))
        return features + glu(self.gate_layer(_apply_concatenated_elu(hidden)), 1)


class GatedPixelCnnNetwork(AutoregressiveNetwork):
    """A vertical and a horizontal stack, whose second halves have skips from their first halves."""

    def __init__(self, space: Space, preset_name: str) -> None:
        super().__init__()
        preset = PRESETS[preset_name]
        self.apply_preset(preset, space)
        self.block_size = max(1, self.block_size // 4)
        self.shape, self.depth = space.shape, preset.depth
        channel_count, width = space.shape[2], preset.width
        self.vertical_input = create_convolution(channel_count, width, VERTICAL_KERNEL)
        self.above_input = create_convolution(channel_count, width, (1, 3))
        self.left_input = nn.Conv2d(channel_count, width, 1)
        skip_counts = [0] * preset.depth + [1] * preset.depth
        self.vertical_blocks = nn.ModuleList(
            GatedBlock(width, VERTICAL_KERNEL, count) for count in skip_counts
        )
        self.horizontal_blocks = nn.ModuleList(
            GatedBlock(width, HORIZONTAL_KERNEL, count + 1) for count in skip_counts
        )
        # For each channel: a location, a scale, and a coefficient of each channel but the last.
        self.output_layer = nn.Conv2d(width, channel_count * (channel_count + 1), 1)
        for parameter in self.output_layer.parameters():
            nn.init.zeros_(parameter)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        height, width, channel_count = self.shape
        shape = count, channel_count, height, width
        noise = torch.rand(shape, generator=generator).logit(1e-7).to(self.device)
        images = torch.zeros_like(noise)
        for row, column in product(range(height), range(width)):
            pixels = images[:, :, row, column]
            features = self._compute_features(images[:, :, : row + 1])
            outputs = self.output_layer(features)[:, :, row, column]
            for channel in range(channel_count):
                locations, scales = _compute_distribution(outputs, pixels)
                values = locations + scales * noise[:, :, row, column]
                pixels[:, channel] = values[:, channel].round().clamp(0, 255)
        return images.permute(0, 2, 3, 1).to(torch.uint8)

    def _compute_features(self, images: Tensor) -> Tensor:
        """Map N×C×H×W `images` to features of the pixels before each pixel."""
        above, left = pad(images, (0, 0, 1, 0))[:, :, :-1], pad(images, (1, 0))[..., :-1]
        vertical = self.vertical_input(above)
        horizontal = self.above_input(above) + self.left_input(left)
        skips: list[tuple[Tensor, Tensor]] = []
        blocks = zip(self.vertical_blocks, self.horizontal_blocks, strict=True)
        for index, (vertical_block, horizontal_block) in enumerate(blocks):
            if index < self.depth:
                skips.append((vertical, horizontal))
                vertical = vertical_block(vertical)
                horizontal = horizontal_block(horizontal, vertical)
            else:
                vertical_skip, horizontal_skip = skips.pop()
                vertical = vertical_block(vertical, vertical_skip)
                horizontal = horizontal_block(horizontal, vertical, horizontal_skip)
        return elu(horizontal)

    def _compute_terms(self, samples: Tensor) -> tuple[Tensor, Activations]:
        images = samples.permute(0, 3, 1, 2).float().contiguous()
        features = self._compute_features(images)
        locations, scales = _compute_distribution(self.output_layer(features), images)
        return compute_bin_log_prob(images, locations, scales).permute(0, 2, 3, 1), [features]


def compute_bin_log_prob(values: Tensor, locations: Tensor, scales: Tensor) -> Tensor:
    """Return the log mass of a logistic on `values` ± ½. The bins of 0 and 255 cover the tails.

    σ(b) − σ(a) = σ(b)·σ(−a)·(1 − exp(a − b)), whose logarithm does not underflow in the tails.
    """
    has_lower_edge, has_upper_edge = values > 0, values < 255
    return (
        logsigmoid((values + 0.5 - locations) / scales) * has_upper_edge
        + logsigmoid((locations - values + 0.5) / scales) * has_lower_edge
        + (-1 / scales).expm1().neg().log() * (has_lower_edge & has_upper_edge)
    )


def _compute_distribution(outputs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the locations and scales of N×C×… `values`, linear in the earlier channels."""
    channel_count = values.shape[1]
    locations, raw_scales, *coefficients = outputs.split(channel_count, 1)
    channels = torch.arange(channel_count, device=values.device).view(-1, *[1] * (values.ndim - 2))
    for index, coefficient in enumerate(coefficients):
        locations = (
            locations + coefficient * (channels > index) * values[:, index, None] / COEFFICIENT_UNIT
        )
    return locations, (MAX_SCALE * raw_scales.sigmoid()).clamp(min=MIN_SCALE)


def _apply_concatenated_elu(*features: Tensor) -> Tensor:
    return elu(torch.cat([*features, *(-values for values in features)], 1))
