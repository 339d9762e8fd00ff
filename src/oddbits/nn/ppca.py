"""Probabilistic principal component analysis."""

import math

import torch
from torch import Tensor, nn

ITERATION_COUNT = 4
OVERSAMPLING = 10
MIN_VARIANCE = 1e-4


class PPCA(nn.Module):
    """A Gaussian with one variance on each of K principal axes, and one shared by the rest."""

    mean: Tensor
    axes: Tensor
    axis_stds: Tensor
    residual_std: Tensor

    def __init__(self, dimension: int, axis_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.ones(dimension))
        self.axes = nn.Buffer(torch.ones(dimension, axis_count))
        self.axis_stds = nn.Buffer(torch.ones(axis_count))
        self.residual_std = nn.Buffer(torch.ones(1))
        self.residual_dimension = dimension - axis_count

    def fit(self, vectors: Tensor, generator: torch.Generator) -> None:
        """Fit to N×D `vectors` by randomised subspace iteration. N may be less than K."""
        dimension, axis_count = self.axes.shape
        self.mean = vectors.mean(0)
        centred = (vectors - self.mean) / math.sqrt(len(vectors))
        basis_size = min(dimension, axis_count + OVERSAMPLING)
        basis = torch.randn(dimension, basis_size, generator=generator).to(vectors.device)
        for _ in range(ITERATION_COUNT):
            basis = torch.linalg.qr(centred.T @ (centred @ basis) + 1e-6 * basis).Q
        variances, rotation = torch.linalg.eigh((centred @ basis).T @ (centred @ basis))
        self.axes = basis @ rotation.flip(1)[:, :axis_count]
        variances = variances.flip(0)[:axis_count]
        residual = (centred.square().sum() - variances.sum()) / max(1, self.residual_dimension)
        self.axis_stds = variances.clamp(min=MIN_VARIANCE).sqrt()
        self.residual_std = residual[None].clamp(min=MIN_VARIANCE).sqrt()

    def whiten(self, vectors: Tensor) -> Tensor:
        """Map N×D `vectors` to coordinates in which the Gaussian is standard normal."""
        return self._scale_axes(vectors - self.mean, 1 / self.axis_stds, 1 / self.residual_std)

    def unwhiten(self, points: Tensor) -> Tensor:
        """Invert `whiten`."""
        return self.mean + self._scale_axes(points, self.axis_stds, self.residual_std)

    def compute_log_det(self) -> Tensor:
        """Return log |det| of `unwhiten`."""
        return self.axis_stds.log().sum() + self.residual_dimension * self.residual_std.log()[0]

    def compute_rms_std(self) -> Tensor:
        """Return the root mean square of the coordinates' standard deviations."""
        trace = self.axis_stds.square().sum() + self.residual_dimension * self.residual_std.square()
        return (trace / len(self.axes)).sqrt()

    def _scale_axes(self, vectors: Tensor, axis_scales: Tensor, residual_scale: Tensor) -> Tensor:
        axes = self.axes.to(vectors.dtype)
        return residual_scale * vectors + (vectors @ axes * (axis_scales - residual_scale)) @ axes.T
