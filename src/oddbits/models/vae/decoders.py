"""The distributions p(x | z) of a variational autoencoder. Latents are N×K×L: K draws each."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from oddbits.core.space import Space
from oddbits.nn.dequantization import TableDequantizer
from oddbits.nn.layers import (
    RecordingSequential,
    build_convolutions,
    build_mlp,
    compute_patch_layout,
)
from oddbits.nn.logistic import LOG_SCALE_RANGE, UNIFORM_WEIGHT, evaluate_mixture
from oddbits.nn.noise import Noise, draw_normal

COMPONENT_COUNT = 2
MIN_STD = 0.02


class ImageDecoder(nn.Module):
    """A discretised logistic mixture for each value."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.shape = space.shape

    def preprocess_samples(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return the encoder's N×D inputs, and the log-Jacobian (N) to add to their likelihood."""
        return samples.flatten(1) / 64 - 2, samples.new_zeros(len(samples), dtype=torch.float64)

    def compute_terms(self, inputs: Tensor, latents: Tensor) -> Tensor:
        """Return the log-likelihood of each value, N×K×D."""
        pixels = (64 * (inputs + 2)).unflatten(1, self.shape).permute(3, 0, 1, 2)[:, :, None]
        logits, means, log_scales, coefficients = self.predict_mixture(latents)
        if coefficients is not None:
            means = means + coefficients * pad(pixels[:-1] - 128, (0, 0) * 4 + (1, 0))
        terms = evaluate_mixture(pixels, logits, means, log_scales).probability.log()
        return terms.permute(1, 2, 3, 4, 0).flatten(2)

    def sample(self, latents: Tensor, generator: torch.Generator) -> Tensor:
        """Draw one image for each of the N×L `latents`."""
        logits, means, log_scales, coefficients = self.predict_mixture(latents[:, None])
        uniform = torch.rand(3, *logits.shape, generator=generator).to(logits.device)
        components = (logits - (-uniform[0].log()).log()).argmax(0, keepdim=True)
        draws = means + log_scales.clamp(*LOG_SCALE_RANGE).exp() * uniform[1].logit(1e-7)
        channels: list[Tensor] = []
        for channel in range(self.shape[2]):
            values = draws[:, channel]
            if channels and coefficients is not None:
                values = values + coefficients[:, channel] * (channels[-1] - 128)
            values = values.gather(0, components[:, channel])[0].round().clamp(0, 255)
            # This is below 1, and then uniform, with the probability of the uniform component.
            quantile = uniform[2, 0, channel] / UNIFORM_WEIGHT
            channels.append(values.where(quantile >= 1, (256 * quantile).floor()))
        return torch.stack(channels, -1)[:, 0].to(torch.uint8)

    def predict_mixture(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Return logits, means, log-scales and coefficients, each components×C×N×K×H×W."""
        raise NotImplementedError


class PatchDecoder(ImageDecoder):
    """Predicts a grid of patches, with each channel conditioned on the previous one."""

    def __init__(self, space: Space, latent_dimension: int, width: int, depth: int) -> None:
        super().__init__(space)
        self.patch, self.grid = compute_patch_layout(space.shape)
        self.net = RecordingSequential(
            *build_mlp(latent_dimension, 4 * width, width * math.prod(self.grid)),
            nn.SiLU(),
            nn.Unflatten(1, (width, *self.grid)),
            *build_convolutions(width, depth),
        )
        # A logit, a mean and a log-scale, and for colour the previous channel's coefficient.
        self.parameter_count = 3 if self.shape[2] == 1 else 4
        output_size = self.parameter_count * COMPONENT_COUNT * self.shape[2] * math.prod(self.patch)
        self.output_layer = nn.Linear(width, output_size)

    def predict_mixture(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        features = self.net(latents.flatten(0, 1)).transpose(0, 1).flatten(1)
        outputs = torch.addmm(self.output_layer.bias[:, None], self.output_layer.weight, features)
        outputs = outputs.view(-1, *self.patch, *latents.shape[:2], *self.grid)
        outputs = outputs.permute(0, 3, 4, 5, 1, 6, 2).flatten(5).flatten(3, 4)
        outputs = outputs[..., : self.shape[0], : self.shape[1]]
        parameters = outputs.unflatten(0, (self.parameter_count, COMPONENT_COUNT, -1))
        logits, means, log_scales, *coefficients = parameters
        if not coefficients:
            return logits, 128 + 128 * means, log_scales + 3, None
        # A later channel is initially a copy of the previous one, and needs smaller corrections.
        gains = means.new_tensor([128] + [32] * (self.shape[2] - 1)).view(-1, 1, 1, 1, 1)
        return logits, 128 + gains * means, log_scales + 3, 1 + coefficients[0] / 4


class TableDecoder(nn.Module):
    """A Gaussian for each coordinate of a row. Its methods are those of `ImageDecoder`."""

    def __init__(self, space: Space, latent_dimension: int, width: int, depth: int) -> None:
        super().__init__()
        self.dequantizer = TableDequantizer(space)
        self.net = build_mlp(latent_dimension, *[width] * depth, 2 * space.shape[0])

    def preprocess_samples(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        return self.dequantizer.encode(samples, noise)

    def compute_terms(self, inputs: Tensor, latents: Tensor) -> Tensor:
        means, stds = self._predict_gaussian(latents)
        z_scores = (inputs[:, None] - means) / stds
        return -z_scores.square() / 2 - stds.log() - math.log(2 * math.pi) / 2

    def sample(self, latents: Tensor, generator: torch.Generator) -> Tensor:
        means, stds = self._predict_gaussian(latents)
        noise = draw_normal(means.shape, generator, means.device)
        return self.dequantizer.decode(means + stds * noise)

    def _predict_gaussian(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        means, raw_stds = self.net(latents).chunk(2, -1)
        return means, MIN_STD + softplus(raw_stds)
