"""Per-sample random numbers, which keep a sample's score independent of its batch."""

import math
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np
import torch
from torch import Tensor

from oddbits.core.space import Array


@dataclass(frozen=True)
class Noise:
    """One seed for each of N samples. A draw is a hash of the seed, the stream and the index."""

    seeds: Array
    device: torch.device

    @classmethod
    def from_content(cls, samples: Tensor) -> Self:
        """Seed by a hash of each sample, which is the same in any batch, process or model."""
        values = samples.cpu().numpy()
        if values.dtype.kind == "f":  # Canonicalise NaN and negative zero.
            values = np.where(np.isnan(values), np.nan, values + 0.0)
        digests = (blake2b(sample.tobytes(), digest_size=8).digest() for sample in values)
        return cls(np.frombuffer(b"".join(digests), "<u8"), samples.device)

    @classmethod
    def from_generator(cls, count: int, generator: torch.Generator, device: torch.device) -> Self:
        """Draw `count` seeds from `generator`."""
        seeds = torch.randint(2**62, (count,), generator=generator)
        return cls(seeds.numpy().astype(np.uint64), device)

    def draw_uniform(self, *shape: int, stream: int = 0) -> Tensor:
        """Return N×shape values in (0, 1), by SplitMix64. Streams are independent."""
        # torch has no uint64 arithmetic, but int64 products have the same bits.
        counters = torch.arange(math.prod(shape), device=self.device) + (stream << 32)
        seeds = torch.tensor(self.seeds.view(np.int64), device=self.device)
        bits = seeds[:, None] + counters * (0x9E3779B97F4A7C15 - 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits.bitwise_xor_(_shift_unsigned(bits, shift)).mul_(factor - 2**64)
        return _shift_unsigned(bits, 41).float().add_(0.5).div_(2**23).view(-1, *shape)

    def draw_normal(self, *shape: int, stream: int) -> Tensor:
        """Return N×shape standard normal values."""
        return math.sqrt(2) * torch.erfinv(2 * self.draw_uniform(*shape, stream=stream) - 1)


def _shift_unsigned(bits: Tensor, shift: int) -> Tensor:
    return (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)


def draw_normal(shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensor:
    """Draw standard normal values on the CPU, so that a seed gives the same on any device."""
    return torch.randn(shape, generator=generator).to(device)


def compute_normal_log_prob(values: Tensor) -> Tensor:
    """Return log N(values; 0, I) over the last axis, in float64."""
    squares = values.square().sum(-1, dtype=torch.float64)
    return -(squares + values.shape[-1] * math.log(2 * math.pi)) / 2
