"""The variant of the image kind that keeps large images at a working size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from oddbits.core.errors import validate_integer
from oddbits.core.kind import AnomalyMap, Chunk, TrainingSet
from oddbits.core.model import Model
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.images.decoding import DecodeOptions
from oddbits.io.images.opening import ImageMetadata
from oddbits.io.images.sources import open_source
from oddbits.kinds.image.explanations import fit_sharpness_range
from oddbits.kinds.image.greyscale import encode_chroma
from oddbits.kinds.image.kind import Images
from oddbits.kinds.image.training import (
    MAX_SIZE,
    MAX_TOTAL_PIXEL_COUNT,
    MIN_SIZE,
    estimate_typical_metadata,
    sample_training_images,
    select_shape,
)
from oddbits.kinds.image.value_range import fit_value_range
from oddbits.kinds.photo.base import PatchModel
from oddbits.kinds.photo.explanations import describe_photo
from oddbits.kinds.photo.normalization import PHOTO_BLOCK_SIZE, Normalizer
from oddbits.kinds.photo.pretrained import PretrainedPatches
from oddbits.models.pretrained import Pretrained
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.resampling import resize_map, resize_planes

THUMBNAIL_SIZE = 64
MIN_PHOTO_SIZE = 128
WORKING_SIDE = 640
"""By default, a photo is reduced to at most the area of a square with this side."""
MAX_WORKING_SIZE = 2_048


@dataclass(eq=False, kw_only=True)
class Photos(Images, tag="kind.photo"):
    """Photos. `shape` is that of their thumbnails, which the models of whole images take."""

    variant = "photo"
    model = "patches"
    max_corrupted_count = 16

    working_shape: tuple[int, int]
    """The height and width of its batches."""
    normalizer: Normalizer

    @classmethod
    def accepts(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> bool:
        if any(isinstance(model, PatchModel) for model in models):
            return True
        if all(model.name != Images.model and cls.adapt_model(model) is model for model in models):
            return False
        if options.size:
            return options.size > MAX_SIZE
        return max(estimate_typical_metadata(open_source(data))[:2]) >= MIN_PHOTO_SIZE

    @classmethod
    def adapt_model(cls, model: Model) -> Model:
        if isinstance(model, Pretrained) and not model.side:
            return PretrainedPatches(encoder=model.encoder)
        return model

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        source = open_source(data)
        typical, value_range = estimate_typical_metadata(source), fit_value_range(source)
        working_shape = select_working_shape(typical, options.size)
        decode_options = DecodeOptions(working_shape, value_range)
        training_set = sample_training_images(source, decode_options, options)
        batch = training_set.batch
        shape = select_shape(typical, replace(options, size=None, max_image_size=THUMBNAIL_SIZE))
        kind = cls(
            (*shape, batch.shape[3]),
            typical,
            np.zeros(2),
            value_range,
            working_shape=working_shape,
            normalizer=Normalizer.fit(batch),
        )
        sharpness_range = fit_sharpness_range(kind.prepare_batch(batch))
        return replace(kind, sharpness_range=sharpness_range), training_set

    @property
    def decode_options(self) -> DecodeOptions:
        return replace(super().decode_options, shape=self.working_shape)

    def encode_color(self, batch: Batch) -> tuple[Batch, Array]:
        # A checkerboard of single pixels would vanish when a photo is reduced.
        return encode_chroma(batch, max(self.working_shape) // 32 + 1)

    def prepare_batch(self, batch: Batch, model: Model | None = None) -> Batch:
        if isinstance(model, PatchModel):
            return self.normalizer.apply(batch)
        if batch.shape[1:] == tuple(self.shape):
            return batch

        def resize_images(images: Batch) -> Batch:
            method = Image.Resampling.BICUBIC
            return np.array([resize_planes(image, self.shape, method) for image in images])

        return map_blocks(resize_images, self.normalizer.apply(batch), PHOTO_BLOCK_SIZE)

    def limit_sample_count(self, count: int) -> int:
        return min(count, MAX_TOTAL_PIXEL_COUNT // math.prod(self.working_shape))

    def describe(self) -> dict[str, str]:
        alignment = "" if self.normalizer.template is None else " and position"
        description = super().describe()["images"]
        return {"images": f"{description}; scored in patches, with exposure{alignment} corrected"}

    def describe_contents(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[str]:
        contents = super().describe_contents(chunk, rows, evidence, baseline)
        if "anomaly_map" not in evidence:
            return contents
        maps = self.align_maps(chunk, rows, evidence["anomaly_map"])
        return [
            describe_photo(chunk.batch[row], anomaly_map, self.normalizer, content)
            for row, anomaly_map, content in zip(rows, maps, contents, strict=True)
        ]

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        aligned = []
        for row, anomaly_map in zip(rows, super().align_maps(chunk, rows, maps), strict=True):
            image, values = chunk.batch[row], anomaly_map.values
            shift = self.normalizer.estimate_correctable_shift(image) / image.shape[:2]
            values = resize_map(values, values.shape, offsets=shift)
            aligned.append(AnomalyMap(values, anomaly_map.shape, is_calibrated=True))
        return aligned


def select_working_shape(typical: ImageMetadata, size: int | None) -> tuple[int, int]:
    """Return the height and width of the batches. `size` is the longer side, if it is given."""
    longer_side = max(typical.height, typical.width)
    if size:
        scale = validate_integer("the image size", size, MIN_SIZE, MAX_WORKING_SIZE) / longer_side
    else:
        area_scale = WORKING_SIDE / math.sqrt(typical.height * typical.width)
        scale = min(area_scale, MAX_WORKING_SIZE / longer_side, 1)
    return max(round(typical.height * scale), MIN_SIZE), max(round(typical.width * scale), MIN_SIZE)
