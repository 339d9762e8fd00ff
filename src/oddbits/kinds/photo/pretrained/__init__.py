"""The form that the `pretrained` model takes for photos."""

__lazy_modules__ = ["oddbits.kinds.photo.pretrained.network"]

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from oddbits.core.model import Training, cache_per_device
from oddbits.core.space import Array, Batch
from oddbits.core.stored import learned
from oddbits.kinds.photo.base import PatchModel
from oddbits.kinds.photo.memory import MemoryConfig
from oddbits.kinds.photo.pretrained.network import PatchEncoder
from oddbits.nn.hub import WeightsReference, wrap_load_errors

DEFAULT_ENCODER = "facebook/dinov2-small"


@dataclass(eq=False)
class PretrainedPatches(PatchModel, tag="model.pretrained-patches", register=False):
    """A memory of a pretrained encoder's patch tokens. Their mean embeds the whole image."""

    name = "pretrained"
    memory_config = MemoryConfig(
        bank_size=8_192, axis_count=384, shrinkage=0.01, neighbour_count=8, corrects_entropy=False
    )
    caches_descriptors = True

    encoder: str = "auto"
    """A directory, or a Hugging Face name with an optional `@revision`."""
    weights_reference: WeightsReference = learned()

    def cross_fit(
        self, batch: Batch, groups: Array, splits: Sequence[tuple[Array, Array]], training: Training
    ) -> tuple[Self, list[dict[str, Array]]]:
        name = DEFAULT_ENCODER if self.encoder == "auto" else self.encoder
        reference = WeightsReference.from_name(name)
        model = replace(self, encoder=str(self.encoder), weights_reference=reference)
        return PatchModel.cross_fit(model, batch, groups, splits, training)

    def compute_descriptors(self, image: Array, scale: int) -> Array:
        return self._encoder(image)

    def compute_embedding(self, image: Array, descriptors: Array) -> Array:
        return descriptors.mean((0, 1))

    @property
    @cache_per_device
    def _encoder(self) -> Callable[[Array], Array]:
        directory = self.weights_reference.find_directory()
        with wrap_load_errors(directory):
            return PatchEncoder(directory, self.shape)
