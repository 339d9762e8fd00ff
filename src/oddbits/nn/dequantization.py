"""Maps from discrete samples to real vectors, for networks that model a continuous density."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oddbits.core.space import Batch, Space
from oddbits.nn.noise import Noise

LOGIT_MARGIN = 1e-4
MAX_Z_SCORE = 30.0
"""Coordinates are clipped here, so more extreme cells differ only in their Jacobian."""
MAX_MAGNITUDE = 1e300


class Dequantizer(nn.Module):
    """Adds uniform noise within each value's resolution, and rescales the result."""

    def fit(self, batch: Batch) -> None:
        """Estimate any parameters from the training samples."""

    def encode(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return N×D vectors, and the log-Jacobian (N) to add to their log-density."""
        raise NotImplementedError

    def decode(self, vectors: Tensor) -> Tensor:
        """Return the samples whose quantisation cells contain the N×D `vectors`."""
        raise NotImplementedError


class ImageDequantizer(Dequantizer):
    """y = (x + u)/256 with u uniform, so that E log p(y) − D log 256 ≤ log P(x)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def encode(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        size = math.prod(self.shape)
        log_jacobian = samples.new_full((len(samples),), -size * math.log(256), dtype=torch.float64)
        return (samples.flatten(1) + noise.draw_uniform(size)) / 256, log_jacobian

    def compute_intensity(self, vectors: Tensor) -> Tensor:
        """Return y, in [0, 1]."""
        return vectors

    def decode(self, vectors: Tensor) -> Tensor:
        values = (256 * self.compute_intensity(vectors)).nan_to_num().clamp(0, 255)
        return values.to(torch.uint8).reshape(-1, *self.shape)


class LogitImageDequantizer(ImageDequantizer):
    """logit(a + (1 − 2a)y) with a = `LOGIT_MARGIN`, which spreads the mass at 0 and 255."""

    def encode(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        y, log_jacobian = super().encode(samples, noise)
        log_p, log_q = ((LOGIT_MARGIN + (1 - 2 * LOGIT_MARGIN) * p).log() for p in (y, 1 - y))
        log_slopes = math.log(1 - 2 * LOGIT_MARGIN) - log_p - log_q
        return log_p - log_q, log_jacobian + log_slopes.sum(1, dtype=torch.float64)

    def compute_intensity(self, vectors: Tensor) -> Tensor:
        return (vectors.sigmoid() - LOGIT_MARGIN) / (1 - 2 * LOGIT_MARGIN)


class TableDequantizer(Dequantizer):
    """One standardised coordinate for each column.

    A category is replaced by its frequency rank. Each value is jittered within its resolution,
    transformed by asinh((x − centre) / scale), and standardised. A missing cell maps below all
    training values, and an invalid cell to `MAX_Z_SCORE`.
    """

    ranks: Tensor
    """The frequency ranks of all columns' categories, concatenated."""
    rank_offsets: Tensor
    levels: Tensor
    resolution: Tensor
    centre: Tensor
    scale: Tensor
    missing_threshold: Tensor
    """The transformed value below which a cell is missing."""
    mean: Tensor
    std: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        levels = torch.tensor(space.levels, dtype=torch.int64)
        self.levels = nn.Buffer(levels, persistent=False)
        self.rank_offsets = nn.Buffer(levels.cumsum(0) - levels, persistent=False)
        self.ranks = nn.Buffer(torch.zeros(int(levels.sum()) + 1, dtype=torch.int64))
        self.resolution = nn.Buffer(torch.tensor(np.where(space.levels, 1.0, space.resolution)))
        for name in ("centre", "scale", "missing_threshold", "mean", "std"):
            self.register_buffer(name, torch.ones(len(levels), dtype=torch.float64))

    def fit(self, batch: Batch) -> None:
        rows = torch.from_numpy(batch.copy()).to(self.resolution.device)
        for column, ranks in self._get_column_ranks():
            cells = rows[:, column]
            counts = cells[cells.isfinite()].long().bincount(minlength=len(ranks))
            ranks.copy_(counts.argsort(descending=True, stable=True).argsort())
        values = self._rank_categories(rows).where(rows.isfinite(), math.nan)
        self.centre = values.nanmedian(0).values.nan_to_num()
        distances = (values - self.centre).abs()
        # The median of the nonzero absolute deviations, which is robust to outliers and to ties.
        spread = distances.where(distances > 0, math.nan).nanmedian(0).values
        # A constant column gets a scale so small that any other value is extreme.
        unit = self.resolution.where(self.resolution > 0, 1e-3 * self.centre.abs().clamp(min=1))
        self.scale = (3 * spread).where(spread > 0, 1e-3 * unit).clamp(min=1 / MAX_MAGNITUDE)
        self.resolution = self.resolution.where(spread > 0, 1e-3 * unit).maximum(1e-3 * self.scale)
        lower_edges = self._apply_asinh(values - self.resolution / 2)
        self.missing_threshold = lower_edges.nan_to_num().amin(0) - 0.5
        noise = Noise(np.arange(len(rows), dtype=np.uint64) << 40, rows.device)
        transformed, _ = self._transform_rows(rows.where(~rows.isinf(), math.nan), noise)
        self.std, self.mean = torch.std_mean(transformed.clamp(-10, 10), 0, correction=0)
        self.std.clamp_(min=1e-2)

    def encode(self, samples: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        transformed, log_slopes = self._transform_rows(samples, noise)
        vectors = ((transformed - self.mean) / self.std).where(~samples.isinf(), MAX_Z_SCORE)
        log_slopes = log_slopes - self.std.log()
        return vectors.clamp(-MAX_Z_SCORE, MAX_Z_SCORE).float(), log_slopes.sum(1)

    def decode(self, vectors: Tensor) -> Tensor:
        transformed = vectors.clamp(-MAX_Z_SCORE, MAX_Z_SCORE) * self.std + self.mean
        multiples = (self.scale * transformed.sinh() / self.resolution).round()
        rows = (self.centre + self.resolution * multiples).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        for column, ranks in self._get_column_ranks():
            rank = rows[:, column].round().clamp(0, len(ranks) - 1).long()
            rows[:, column] = ranks.argsort()[rank]
        return rows.where(transformed > self.missing_threshold, math.nan)

    def _get_column_ranks(self) -> list[tuple[int, Tensor]]:
        """Return the index of each categorical column, with its view of `ranks`."""
        views = self.ranks[:-1].split(self.levels.tolist())
        return [(column, ranks) for column, ranks in enumerate(views) if len(ranks)]

    def _rank_categories(self, rows: Tensor) -> Tensor:
        is_category = rows.isfinite() & (self.levels > 0)
        ranks = self.ranks[self.rank_offsets + rows.where(is_category, 0).long()]
        return ranks.double().where(is_category, rows.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE))

    def _apply_asinh(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.scale).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE).asinh()

    def _transform_rows(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return unstandardised coordinates, and the log of each cell's width in them."""
        jitter = noise.draw_uniform(rows.shape[1]).double()
        values = self._apply_asinh(self._rank_categories(rows) + self.resolution * (jitter - 0.5))
        log_slopes = (self.resolution / self.scale).log() - values.cosh().log()
        is_valid = rows.isfinite()
        values = values.where(is_valid, self.missing_threshold - jitter)
        return values, log_slopes.where(is_valid, 0)
