"""The form that the `pretrained` model takes for photos."""

__lazy_modules__ = ["oddbits.kinds.photo.pretrained.network"]

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Training, cache_per_device
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.core.stored import learned
from oddbits.kinds.photo.base import PatchModel, as_views
from oddbits.kinds.photo.inspector import Layer, Splits
from oddbits.kinds.photo.pretrained.inspector import TokenInspector
from oddbits.kinds.photo.pretrained.network import PatchEncoder
from oddbits.kinds.photo.products import View
from oddbits.kinds.photo.registration import align_plane
from oddbits.nn.hub import WeightsReference

DEFAULT_ENCODER = "facebook/dinov2-small"
SIDE_RANGE = (280, 560)
"""Photos are resized to the area of a square with a side in this range."""
SIDE_FRACTION = 7 / 8
DEPTH_FRACTION = 1 / 2
"""Later layers describe the object's class rather than its surface."""


@dataclass(eq=False)
class PretrainedPatches(PatchModel, tag="model.pretrained-patches", register=False):
    """A memory of a pretrained encoder's patch tokens. Their mean embeds the whole photo."""

    name = "pretrained"
    inspector_type = TokenInspector
    is_slow = True

    encoder: str = "auto"
    """A directory, or a Hugging Face name with an optional `@revision`."""
    weights_reference: WeightsReference = learned()
    shape: tuple[int, ...] = learned()

    def cross_fit(
        self, batch: Batch, groups: Array, splits: Splits, training: Training
    ) -> tuple[Self, list[Evidence]]:
        name = DEFAULT_ENCODER if self.encoder == "auto" else self.encoder
        model = replace(
            self,
            encoder=str(self.encoder),
            weights_reference=WeightsReference.from_name(name),
            shape=as_views(batch[:1])[0].pixels.shape,
        )
        return PatchModel.cross_fit(model, batch, groups, splits, training)

    def compute_layers(self, view: View) -> list[Layer]:
        """An encoder tolerates the usual changes of exposure and position, but no rotation."""
        pixels = view.correct_exposure() if view.unusual_changes[0] else view.pixels
        if view.has_free_angle:
            planes = np.moveaxis(pixels, 2, 0)
            pixels = np.dstack([align_plane(plane, view.pose, "nearest") for plane in planes])
        tokens = self._encoder(pixels).astype(np.float16)
        return [Layer(tokens, len(pixels) / len(tokens))]

    def compute_embedding(self, view: View, layers: list[Layer]) -> Array:
        return layers[0].descriptors.mean((0, 1), np.float32)

    @property
    @cache_per_device
    def _encoder(self) -> Callable[[Array], Array]:
        side = np.clip(SIDE_FRACTION * math.sqrt(self.shape[0] * self.shape[1]), *SIDE_RANGE)
        return load_patch_encoder(self.weights_reference, self.shape, side, DEPTH_FRACTION)


def load_patch_encoder(
    reference: WeightsReference, shape: tuple[int, ...], side: float, depth_fraction: float
) -> Callable[[Array], Array]:
    """Return the `PatchEncoder` of the referenced weights."""
    with reference.open_directory() as directory:
        return PatchEncoder(directory, shape, side, depth_fraction)
