"""The DCGAN encoder and decoder (Radford et al., 2016) that Xiao et al. (2020) use for regret."""

import math

import torch
from torch import Tensor, nn

from oddbits.core.space import Space
from oddbits.models.vae.decoders import ImageDecoder
from oddbits.nn.layers import RecordingSequential, UnflattenImage

TOTAL_STRIDE = 8


def build_dcgan_encoder(space: Space, width: int, output_size: int) -> RecordingSequential:
    """Return three strided convolutions and a linear layer, from N×D to N×`output_size`."""
    return RecordingSequential(
        UnflattenImage(space.shape, [-side % TOTAL_STRIDE for side in space.shape[:2]]),
        nn.Conv2d(space.shape[2], width, 4, 2, 1),
        nn.ReLU(),
        *_build_block(nn.Conv2d, width, 2 * width),
        *_build_block(nn.Conv2d, 2 * width, 4 * width),
        nn.Flatten(),
        nn.Linear(4 * width * math.prod(_compute_grid(space)), output_size),
    )


class DcganDecoder(ImageDecoder):
    """One discretised logistic for each value. Channels are independent given the latents."""

    def __init__(self, space: Space, latent_dimension: int, width: int) -> None:
        super().__init__(space)
        grid = _compute_grid(space)
        self.net = RecordingSequential(
            nn.Linear(latent_dimension, 4 * width * math.prod(grid)),
            nn.Unflatten(1, (4 * width, *grid)),
            nn.BatchNorm2d(4 * width),
            nn.ReLU(),
            *_build_block(nn.ConvTranspose2d, 4 * width, 2 * width),
            *_build_block(nn.ConvTranspose2d, 2 * width, width),
            nn.ConvTranspose2d(width, 2 * space.shape[2], 4, 2, 1),
        )
        self.net.to(memory_format=torch.channels_last)

    def predict_mixture(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        outputs = self.net(latents.flatten(0, 1))[..., : self.shape[0], : self.shape[1]]
        outputs = outputs.transpose(0, 1).contiguous().unflatten(1, latents.shape[:2])
        means, log_scales = outputs.unflatten(0, (2, 1, -1))
        return torch.zeros_like(means), 128 + 64 * means, log_scales + 3, None


def _build_block(
    layer_type: type[nn.Conv2d | nn.ConvTranspose2d], input_width: int, output_width: int
) -> list[nn.Module]:
    convolution = layer_type(input_width, output_width, 4, 2, 1, bias=False)
    return [convolution, nn.BatchNorm2d(output_width), nn.ReLU()]


def _compute_grid(space: Space) -> list[int]:
    return [math.ceil(side / TOTAL_STRIDE) for side in space.shape[:2]]
