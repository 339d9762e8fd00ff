"""A multiscale flow over images of any size (Kingma and Dhariwal, 2018)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from oddbits.models.flow.convolution import SameConv2d, convolve
from oddbits.nn.layers import Activations, RecordingSequential, UnflattenImage, zero_last_layer

MIN_SPLIT_SIDE = 8
"""A scale whose squeezed side is shorter than this is the last."""
MAX_LOG_SCALE = 2.0

type Shape = tuple[int, int, int]
"""C×H×W."""


class AffineCoupling(nn.Module):
    """Shifts and scales the values in `output_mask` by a function of those in `input_mask`."""

    input_mask: Tensor
    output_mask: Tensor

    def __init__(
        self, input_mask: Tensor, output_mask: Tensor, width: int, bottleneck: int = 0
    ) -> None:
        super().__init__()
        for name, mask in (("input_mask", input_mask), ("output_mask", output_mask)):
            mask = mask[None].float().contiguous(memory_format=torch.channels_last)
            self.register_buffer(name, mask, persistent=False)
        channel_count, size = len(input_mask), input_mask.numel()
        bottleneck_layers: list[nn.Module] = []
        if bottleneck:
            linear_layers = nn.Linear(size, bottleneck), nn.Linear(bottleneck, size)
            bottleneck_layers = [nn.Flatten(), *linear_layers, nn.Unflatten(1, input_mask.shape)]
        self.net = zero_last_layer(
            RecordingSequential(
                *bottleneck_layers,
                SameConv2d(channel_count, width, 3),
                nn.ReLU(inplace=True),
                SameConv2d(width, width, 3),
                nn.ReLU(inplace=True),
                SameConv2d(width, 2 * channel_count, 1),
            )
        )

    def forward(self, x: Tensor, activations: Activations | None = None) -> tuple[Tensor, Tensor]:
        shift, log_scale = self._compute_parameters(x, activations)
        return (x + shift) * log_scale.exp(), log_scale.sum((1, 2, 3))

    def inverse(self, y: Tensor) -> Tensor:
        shift, log_scale = self._compute_parameters(y, None)
        return y * (-log_scale).exp() - shift

    def _compute_parameters(
        self, x: Tensor, activations: Activations | None
    ) -> tuple[Tensor, Tensor]:
        shift, raw_scale = self.net(x * self.input_mask, activations).chunk(2, 1)
        shift = shift * self.output_mask
        return shift, (raw_scale / MAX_LOG_SCALE).tanh() * (MAX_LOG_SCALE * self.output_mask)


class ActNormConv1x1(nn.Module):
    """A per-channel affine map and, if `mixes_channels`, an invertible 1×1 convolution."""

    def __init__(self, channel_count: int, mixes_channels: bool) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(channel_count))
        self.log_scale = nn.Parameter(torch.zeros(channel_count))
        self.mixing_weight = nn.Parameter(
            torch.zeros(channel_count, channel_count), requires_grad=mixes_channels
        )

    def initialize_actnorm(self, x: Tensor) -> None:
        """Set the shift and scale that standardise each channel of `x`."""
        std, mean = torch.std_mean(x, (0, 2, 3), correction=0)
        self.log_scale.copy_(-std.clamp(min=0.1).log())
        self.shift.copy_(-mean * self.log_scale.exp())

    def forward(self, x: Tensor, activations: Activations | None = None) -> tuple[Tensor, Tensor]:
        matrix = self._compute_matrix()
        log_det = torch.linalg.slogdet(matrix).logabsdet * math.prod(x.shape[2:])
        return convolve(x, matrix[..., None, None], self.shift), log_det

    def inverse(self, y: Tensor) -> Tensor:
        matrix = self._compute_matrix().inverse()
        return convolve(y, matrix[..., None, None], -matrix @ self.shift)

    def _compute_matrix(self) -> Tensor:
        identity = torch.eye(len(self.shift), device=self.shift.device)
        return (identity + self.mixing_weight) * self.log_scale.exp()


def create_masks(pattern: str, shape: Shape, index: int) -> tuple[Tensor, Tensor]:
    """Return a coupling's input and output masks. `index` counts back from the last coupling."""
    channel, row, column = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    is_lower, is_right = 2 * row >= shape[1], 2 * column >= shape[2]
    if pattern == "cycle":  # Quadrants are numbered clockwise from the top left.
        quadrant = torch.where(is_lower, 3 - is_right.long(), is_right.long())
        return quadrant == (2 - index) % 4, quadrant == (3 - index) % 4
    quarter = 4 * channel // shape[0]
    masks = {
        "channel": (quarter >= 2, channel % 2 == 1, quarter % 3 > 0)[index // 2 % 3],
        "checkerboard": (row + column) % 2 == 1,
        "horizontal": is_lower,
    }
    output_mask = masks[pattern] ^ bool(index % 2)
    return ~output_mask, output_mask


class GlowScale(nn.Module):
    """Squeezes each 2×2 patch into channels, transforms them, and factors out half of them.

    An odd last row or column cannot be squeezed. This border is transformed conditionally on the
    interior, and factored out first.
    """

    border_mask: Tensor

    def __init__(self, shape: Shape, width: int, depth: int, mask: str, bottleneck: int) -> None:
        super().__init__()
        channel_count, *sides = self.shape = shape
        self.patch = [min(side, 2) for side in sides]
        grid = sides[0] // self.patch[0], sides[1] // self.patch[1]
        self.squeezed_shape = (channel_count * math.prod(self.patch), *grid)
        self.is_last = min(grid) < MIN_SPLIT_SIDE
        self.output_shape = (0 if self.is_last else self.squeezed_shape[0] // 2, *grid)
        self.interior = (grid[0] * self.patch[0], grid[1] * self.patch[1])
        border = torch.ones(shape, dtype=torch.bool)
        border[:, : self.interior[0], : self.interior[1]] = False
        self.register_buffer("border_mask", border, persistent=False)
        self.border_coupling = AffineCoupling(~border, border, width // 4) if border.any() else None
        self.layers: Any = nn.ModuleList()
        for index in reversed(range(depth)):
            masks = create_masks(mask, self.squeezed_shape, index)
            self.layers.append(ActNormConv1x1(self.squeezed_shape[0], mask == "channel"))
            self.layers.append(AffineCoupling(*masks, width, bottleneck))

    def forward(self, x: Tensor, activations: Activations | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next scale's input, the factored-out latents, and log |det|."""
        log_det = x.new_zeros(len(x), dtype=torch.float64)
        if self.border_coupling:
            x, layer_log_det = self.border_coupling(x)
            log_det = log_det + layer_log_det
        border, x = x[:, self.border_mask], self.squeeze_patches(x)
        for layer in self.layers:
            x, layer_log_det = layer(x, activations)
            log_det = log_det + layer_log_det
        split = self.output_shape[0]
        return x[:, :split], torch.cat([border, x[:, split:].flatten(1)], 1), log_det

    def inverse(self, output: Tensor, latents: Tensor) -> Tensor:
        border, channels = latents.tensor_split([int(self.border_mask.sum())], 1)
        x = torch.cat([output, channels.unflatten(1, (-1, *self.squeezed_shape[1:]))], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        for layer in reversed(self.layers):
            x = layer.inverse(x)
        x = x.unflatten(1, (*self.patch, -1)).permute(0, 3, 4, 1, 5, 2)
        x = x.reshape(len(x), -1, *self.interior)
        if not self.border_coupling:
            return x
        x = pad(x, (0, self.shape[2] - self.interior[1], 0, self.shape[1] - self.interior[0]))
        x[:, self.border_mask] = border
        return self.border_coupling.inverse(x)

    def squeeze_patches(self, x: Tensor) -> Tensor:
        """Move each patch of the interior into the channel axis."""
        _, height, width = self.squeezed_shape
        interior = x[..., : self.interior[0], : self.interior[1]]
        patches = interior.reshape(len(x), -1, height, self.patch[0], width, self.patch[1])
        return patches.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


class Glow(nn.Module):
    """S scales from fine to coarse, over vectors of H·W·C values."""

    def __init__(
        self, shape: tuple[int, ...], width: int, depth: int, mask: str, bottleneck: int
    ) -> None:
        super().__init__()
        self.unflatten = UnflattenImage(shape)
        scales = [GlowScale((shape[2], shape[0], shape[1]), width, depth, mask, bottleneck)]
        while not (last := scales[-1]).is_last:
            scales.append(GlowScale(last.output_shape, 3 * width // 2, depth, mask, bottleneck))
        self.scales: Any = nn.ModuleList(scales)
        self.latent_sizes = [
            math.prod(scale.shape) - math.prod(scale.output_shape) for scale in scales
        ]

    def initialize_actnorm(self, vectors: Tensor) -> None:
        """Initialise the first layer from N×D training vectors."""
        scale = self.scales[0]
        scale.layers[0].initialize_actnorm(scale.squeeze_patches(self.unflatten(vectors)))

    def forward(
        self, vectors: Tensor, activations: Activations | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the latents (N×D), finest scale first, and each scale's log |det| (N×S)."""
        x, latents, log_dets = self.unflatten(vectors), [], []
        for scale in self.scales:
            x, scale_latents, log_det = scale(x, activations)
            latents.append(scale_latents)
            log_dets.append(log_det)
        return torch.cat(latents, 1), torch.stack(log_dets, 1)

    def inverse(self, latents: Tensor) -> Tensor:
        x = latents.new_zeros(len(latents), *self.scales[-1].output_shape)
        scale_latents = latents.split(self.latent_sizes, 1)
        for scale, z in zip(self.scales[::-1], scale_latents[::-1], strict=True):
            x = scale.inverse(x, z)
        return x.permute(0, 2, 3, 1).flatten(1)
