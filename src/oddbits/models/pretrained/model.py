"""A density of a pretrained encoder's embeddings of images or lines."""

__lazy_modules__ = [
    "oddbits.models.pretrained.image_encoder",
    "oddbits.models.pretrained.text_encoder",
]

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.model import Likelihood, Model, Training, cache_per_device
from oddbits.core.progress import report_progress
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import learned
from oddbits.models.pretrained.density import EmbeddingDensity, VonMisesFisherMixture
from oddbits.models.pretrained.image_encoder import ImageEncoder
from oddbits.models.pretrained.text_encoder import TextConfig, TextEncoder
from oddbits.nn.hub import WeightsReference

DEFAULT_ENCODERS = {
    "image": "google/vit-base-patch32-224-in21k",
    "sequence": "sentence-transformers/all-MiniLM-L6-v2",
}
MAX_TRAINING_COUNTS = {"image": 1_500, "sequence": 12_000}
MAX_HOLDOUT_COUNTS = {"image": 1_000, "sequence": 3_000}
DEFAULT_ENCODER_SIDE = 160
"""The default image encoder keeps its accuracy at this size, with half the work of its own."""


@dataclass(eq=False)
class Pretrained(Model, tag="model.pretrained"):
    """A density of a pretrained encoder's embeddings, which capture meaning. It downloads weights.

    Likelihoods of pixels mostly measure smoothness, and those of embeddings do not (Kirichenko,
    Izmailov and Wilson, 2020). The density is an `EmbeddingDensity`. It gives no code length
    for the sample, and cannot detect what the encoder is invariant to, such as grain or spelling.

    Every score divides `log_prob` by the sample's D dimensions, so it is given as D/F times the log
    density of the F features. The score is then per feature, whatever the sample's length.
    """

    name = "pretrained"
    forms = ("image", "sequence")
    supported_kinds = ("image", "text", "log")
    max_image_size = 128
    statistic_names = ("log_prob", "embedding")
    incomparable_density = "a density of embeddings"
    likelihood_type = Likelihood.UNNORMALISED

    encoder: str = "auto"
    """A directory, or a Hugging Face name with an optional `@revision`."""
    side: int = 0
    """The side of the square that images are resized to, in pixels. 0 uses the encoder's own."""
    space: Space = learned()
    weights_reference: WeightsReference = learned()
    density: EmbeddingDensity | VonMisesFisherMixture = learned()
    """A file of format 1 or 2 has a single mixture."""

    def __post_init__(self) -> None:
        if self.side != 0:
            self.side = validate_integer("side", self.side, 32, 1024)

    def get_max_holdout_count(self, form: Form) -> int:
        return MAX_HOLDOUT_COUNTS[form]

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        name = DEFAULT_ENCODERS[space.form] if self.encoder == "auto" else self.encoder
        reference = WeightsReference.from_name(name)
        fitted = replace(self, encoder=str(self.encoder), space=space, weights_reference=reference)
        rng = np.random.default_rng(training.seed)
        batch = _sample_distinct(batch, MAX_TRAINING_COUNTS[space.form])
        batch = training.perturb(batch, rng) if training.perturb else batch
        embeddings: list[Array] = []
        for chunk in np.array_split(batch, min(len(batch), 10)):
            embeddings.append(fitted.embed(chunk))
            report_progress(training.task, sum(map(len, embeddings)), len(batch))
        fitted.density = EmbeddingDensity.fit(np.concatenate(embeddings), rng)
        return fitted

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        embedding = self.embed(batch)
        per_feature = self.density.log_density(embedding) / embedding.shape[1]
        return {"log_prob": per_feature * self.space.dimensions(batch), "embedding": embedding}

    def embed(self, batch: Batch) -> Array:
        """Return the N×F embeddings of a batch."""
        return self._encoder(batch)

    @property
    @cache_per_device
    def _encoder(self) -> Callable[[Batch], Array]:
        with self.weights_reference.open_directory() as directory:
            if self.space.form != "image":
                return self._load_text_encoder(directory)
            is_default = self.weights_reference.name == DEFAULT_ENCODERS["image"]
            return self._load_image_encoder(
                directory, self.side or DEFAULT_ENCODER_SIDE * is_default
            )

    def _load_text_encoder(self, directory: Path) -> TextEncoder:
        return TextEncoder(directory, TextConfig.from_directory(directory))

    def _load_image_encoder(self, directory: Path, side: int) -> ImageEncoder:
        return ImageEncoder(directory, side)


def _sample_distinct(batch: Batch, max_count: int) -> Batch:
    """Return the distinct samples with the smallest hashes, which are a uniform subsample."""
    rows = {sha256(bytes(sample)).digest(): row for row, sample in enumerate(batch)}
    return batch[[rows[digest] for digest in sorted(rows)[:max_count]]]
