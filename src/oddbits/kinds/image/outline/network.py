"""Oriented gradients and mean colours on a coarse grid, and a classifier of its rotations."""

from collections.abc import Collection
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from oddbits.core.space import Array, Batch
from oddbits.kinds.image.outline.layout import (
    CELL_COUNT,
    COMPONENT_COUNT,
    DIRECTION_COUNT,
    DIRECTION_FILTERS,
    HIDDEN_WIDTH,
    MIN_SQUARED_NORM,
    ROTATION_CHROMA_GAIN,
    ROTATION_COUNT,
    STRENGTH_FLOOR,
    compute_pooling_weights,
    compute_rotation_indices,
    count_features,
    count_groups,
    scale_chroma,
)
from oddbits.nn.network import Network

CHROMA_GAIN = 2
DROPOUT_RATE = 0.2


class OutlineNetwork(Network):
    """Is trained on the N×F features of the grids, which are computed once. It evaluates images."""

    is_single_threaded = True
    steps = 600
    learning_rate = 5e-3
    batch_size = 64
    epochs = 12

    def __init__(self, shape: tuple[int, ...], point_count: int) -> None:
        super().__init__()
        height, width, channel_count = shape
        self.block_size = max(1, 2**17 // (height * width))
        feature_count = count_features(channel_count)
        self.rotation_classifier = nn.Sequential(
            nn.Linear(feature_count, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, ROTATION_COUNT),
        )
        self.channel_mean = nn.Buffer(torch.zeros(DIRECTION_COUNT + channel_count, 1, 1))
        self.channel_std = nn.Buffer(torch.ones(DIRECTION_COUNT + channel_count, 1, 1))
        self.projection = nn.Buffer(torch.zeros(feature_count, COMPONENT_COUNT))
        self.mean_grid = nn.Buffer(torch.zeros(feature_count))
        self.training_points = nn.Buffer(torch.zeros(COMPONENT_COUNT, point_count))
        self.row_weights = _create_constant(compute_pooling_weights(height))
        self.column_weights = _create_constant(compute_pooling_weights(width).T)
        self.direction_filters = _create_constant(DIRECTION_FILTERS)
        self.rotation_indices = _create_constant(compute_rotation_indices(channel_count).ravel())

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        indices = torch.randperm(len(batch), generator=generator)[: self.training_points.shape[1]]
        grids = self.to_tensor(batch[indices.numpy()])
        planes = grids.unflatten(1, (-1, CELL_COUNT))
        self.channel_mean.copy_(planes.mean((0, 2))[:, None, None])
        self.channel_std.copy_(planes.std((0, 2))[:, None, None] + 1e-2)
        self.mean_grid.copy_(grids.mean(0))
        features = scale_chroma(grids - self.mean_grid, CHROMA_GAIN).double()
        variances, projection = torch.linalg.eigh(features.T @ features / len(features))
        # Whitening gives low-variance components the same weight as the others.
        projection = projection[:, -COMPONENT_COUNT:] / (variances[-COMPONENT_COUNT:] + 1e-3).sqrt()
        self.training_points.copy_((features @ projection).T)
        self.projection.copy_(scale_chroma(projection.T.contiguous(), CHROMA_GAIN).T)

    def compute_loss(self, grids: Tensor, generator: torch.Generator) -> Tensor:
        rotations = self._rotate_grids(grids)
        if self.training:
            keep_mask = torch.rand(rotations.shape, generator=generator) > DROPOUT_RATE
            rotations = rotations * keep_mask.to(self.device) / (1 - DROPOUT_RATE)
        return self._compute_rotation_loss(rotations).mean()

    def statistics(self, images: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        grids = self._compute_grids(images).flatten(1)
        statistics = self._compute_neighbor_statistics((grids - self.mean_grid) @ self.projection)
        statistics["turned"] = self._compute_rotation_loss(self._rotate_grids(grids))
        statistics["edges"] = grids[:, : DIRECTION_COUNT * CELL_COUNT].square().mean(1)
        return {name: values.double() for name, values in statistics.items()}

    def _compute_neighbor_statistics(self, points: Tensor) -> dict[str, Tensor]:
        """Return the log distance to the nearest point, and 1 − the groups' mean top cosine."""
        products, squared_norms = points @ self.training_points, points.square().sum(1)
        nearest = self._training_squared_norms.add(products, alpha=-2).amin(1) + squared_norms
        products *= self._training_squared_norms.clamp(min=MIN_SQUARED_NORM).rsqrt()
        group_count = count_groups(len(self._training_squared_norms))
        max_projections = products.unfold(1, group_count, group_count).amax(1).mean(1)
        angle = 1 - max_projections * squared_norms.clamp(min=MIN_SQUARED_NORM).rsqrt()
        return {"distance": nearest.clamp(min=MIN_SQUARED_NORM).log() / 2, "angle": angle}

    @cached_property
    def _training_squared_norms(self) -> Tensor:
        return self.training_points.square().sum(0)

    def _compute_grids(self, images: Tensor) -> Tensor:
        """Return an N × (DIRECTION_COUNT + C) × GRID_SIZE × GRID_SIZE tensor."""
        planes = images.permute(0, 3, 1, 2).contiguous() / 255
        grey = pad(planes.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
        x_gradient = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]
        y_gradient = grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
        gradients = torch.stack(
            [x_gradient, y_gradient, torch.hypot(x_gradient, y_gradient)]
        ).flatten(1)
        edges = (
            (self.direction_filters @ gradients).relu_().view(DIRECTION_COUNT, *x_gradient.shape)
        )
        edges = self._pool_cells(edges).transpose(0, 1)
        local_strength = avg_pool2d(edges.sum(1, keepdim=True), 3, 1, 1, count_include_pad=False)
        return torch.cat(
            [(edges / (local_strength + STRENGTH_FLOOR)).sqrt(), self._pool_cells(planes)], 1
        )

    def _pool_cells(self, planes: Tensor) -> Tensor:
        return self.row_weights @ planes @ self.column_weights

    def _rotate_grids(self, grids: Tensor) -> Tensor:
        """Return the N × ROTATION_COUNT × F standardised grids of the rotated images."""
        planes = grids.view(len(grids), -1, 1, CELL_COUNT)
        features = ((planes - self.channel_mean) / self.channel_std).flatten(1)
        features = scale_chroma(features, ROTATION_CHROMA_GAIN)
        indices = self.rotation_indices.expand(len(grids), -1)
        return features.gather(1, indices).view(len(grids), ROTATION_COUNT, -1)

    def _compute_rotation_loss(self, rotations: Tensor) -> Tensor:
        """Return each image's mean cross-entropy of the rotation classifier, in nats."""
        return -self.rotation_classifier(rotations).log_softmax(2).diagonal(dim1=1, dim2=2).mean(1)


def _create_constant(values: Array) -> nn.Buffer:
    return nn.Buffer(torch.from_numpy(values.copy()), persistent=False)
