"""Training of the outline model: a projection of the grids, and a classifier of their rotations."""

import torch
from torch import Tensor, nn

from oddbits.core.space import Batch
from oddbits.kinds.image.outline.layout import (
    CELL_COUNT,
    COMPONENT_COUNT,
    DIRECTION_COUNT,
    HIDDEN_WIDTH,
    ROTATION_CHROMA_GAIN,
    ROTATION_COUNT,
    compute_rotation_indices,
    count_features,
    scale_chroma,
)
from oddbits.nn.network import Network

CHROMA_GAIN = 2
DROPOUT_RATE = 0.2


class OutlineNetwork(Network):
    """Is trained on the N×F features of the grids, which the kernel computes once."""

    is_single_threaded = True
    steps = 600
    learning_rate = 5e-3
    batch_size = 64
    epochs = 12

    def __init__(self, channel_count: int, point_count: int) -> None:
        super().__init__()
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
        self.rotation_indices = nn.Buffer(
            torch.tensor(compute_rotation_indices(channel_count).ravel()), persistent=False
        )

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
