"""Images of any size and mode, decoded and resized in the same way for fitting and scoring."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from oddbits.core.kind import (
    AnomalyMap,
    Chunk,
    Corruption,
    DriftFeature,
    Kind,
    Preview,
    TrainingSet,
)
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.score import Evidence, compute_bits
from oddbits.core.space import Array, Batch, Space
from oddbits.io.files import list_files
from oddbits.io.images.arrays import is_image_array_file
from oddbits.io.images.colour import convert_channels, is_greyscale
from oddbits.io.images.decoding import DecodeOptions
from oddbits.io.images.lists import is_image_file
from oddbits.io.images.opening import ImageMetadata
from oddbits.io.images.sources import open_source, read_chunks
from oddbits.io.images.values import ValueRange
from oddbits.kinds.image.corruptions import CORRUPTIONS, mutate_pixels
from oddbits.kinds.image.explanations import (
    TYPICAL_QUANTILES,
    compute_sharpness,
    describe_content,
    describe_metadata,
    describe_photo,
)
from oddbits.kinds.image.greyscale import encode_chroma
from oddbits.kinds.image.normalization import PHOTO_BLOCK_SIZE, Normalizer
from oddbits.kinds.image.training import (
    MAX_TOTAL_PIXEL_COUNT,
    estimate_typical_metadata,
    sample_training_images,
    select_detail_shape,
    select_shape,
)
from oddbits.kinds.image.value_range import fit_value_range
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.resampling import resize_map, resize_planes

THUMBNAIL_SIZE = 64
PARTITION_SIZE = 4_096
COLOUR_REASON = "it has colour, where training images are greyscale"


@dataclass(eq=False)
class Images(Kind, tag="kind.image"):
    """Images. A row of a chunk's `raw_values` is an `ImageMetadata`, then an unseen-colour flag."""

    name = "image"
    form = "image"
    model = "local"
    reference = "adaptive"

    shape: tuple[int, int, int]
    """The height, width and channel count of an encoded image."""
    typical_metadata: tuple[float, float, float]
    sharpness_range: Array
    value_range: tuple[float, float, float] | None = None
    """The `ValueRange` of training images of more than 8 bits."""
    has_legacy_decoding: bool = False
    """Whether it comes from format 1 or 2: see `DecodeOptions.is_legacy`. If it is greyscale, it
    also scores colour images by their luma."""
    detail_shape: tuple[int, int] | None = None
    """For photos of one subject: the height and width of its batches. `shape` is then that of the
    thumbnails, which are the input of the models of whole images."""
    normalizer: Normalizer | None = None

    @classmethod
    def match_input(cls, data: Any) -> int:
        if isinstance(data, np.ndarray) and data.dtype != object:
            return 3 * (data.ndim > 2)
        if isinstance(data, list | tuple | np.ndarray):
            return 3 * any(map(_is_image_entry, data[:20]))
        if isinstance(data, str | os.PathLike) and (path := Path(data)).exists():
            if not path.is_dir():
                return 3 * (is_image_file(path) or is_image_array_file(path))
            is_image = [is_image_file(file) for file in list_files(path)]
            return 3 if 2 * sum(is_image) >= max(len(is_image), 1) else int(any(is_image))
        return 3 * isinstance(data, Image.Image)

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        source = open_source(data)
        typical = estimate_typical_metadata(source)
        value_range = fit_value_range(source)
        if detail_shape := select_detail_shape(source, typical, value_range, options):
            options = replace(options, size=None, max_image_size=THUMBNAIL_SIZE)
        shape = select_shape(typical, options)
        decode_options = DecodeOptions(detail_shape or shape, value_range)
        training_set = sample_training_images(source, decode_options, options)
        batch = training_set.batch
        kind = cls((*shape, batch.shape[3]), typical, np.zeros(2), value_range)
        if detail_shape:
            kind = replace(kind, detail_shape=detail_shape, normalizer=Normalizer.fit(batch))
        sharpness = compute_sharpness(kind.prepare_batch(batch[:: len(batch) // 1_000 + 1]))
        return replace(
            kind, sharpness_range=np.quantile(sharpness, TYPICAL_QUANTILES)
        ), training_set

    @property
    def space(self) -> Space:
        return Space("image", self.shape)

    @property
    def has_detail(self) -> bool:
        return self.detail_shape is not None

    def prepare_batch(self, batch: Batch, keep_detail: bool = False) -> Batch:
        if self.normalizer is None or (batch.shape[1:] == tuple(self.shape) and not keep_detail):
            return batch
        batch = self.normalizer.apply(batch)
        if keep_detail:
            return batch

        def resize_images(images: Batch) -> Batch:
            method = Image.Resampling.BICUBIC
            return np.array([resize_planes(image, self.shape, method) for image in images])

        return map_blocks(resize_images, batch, PHOTO_BLOCK_SIZE)

    def limit_sample_count(self, count: int) -> int:
        if self.detail_shape is None:
            return count
        return min(count, MAX_TOTAL_PIXEL_COUNT // math.prod(self.detail_shape))

    @property
    def decode_options(self) -> DecodeOptions:
        """The options that decode an image as the training images were decoded."""
        value_range = ValueRange(*self.value_range) if self.value_range else None
        shape = self.detail_shape or self.shape[:2]
        return DecodeOptions(shape, value_range, is_legacy=self.has_legacy_decoding)

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        channel_count = self.shape[2]
        # A checkerboard of single pixels would vanish when a photo is reduced.
        cell_side = max(self.detail_shape) // 32 + 1 if self.detail_shape else 1
        should_warn = channel_count == 1 and self.has_legacy_decoding
        for chunk in read_chunks(open_source(data), self.decode_options):
            if should_warn and not is_greyscale(chunk.batch):
                should_warn = False
                warn("This model scores colour images in greyscale; fit it again to flag colour.")
            if channel_count == 1 and not (self.has_legacy_decoding or options.is_general):
                batch, has_unseen_colour = encode_chroma(chunk.batch, cell_side)
            else:
                batch = convert_channels(chunk.batch, channel_count)
                has_unseen_colour = np.zeros(len(batch), bool)
            raw_values = np.column_stack([chunk.raw_values, has_unseen_colour])
            yield replace(chunk, batch=batch, raw_values=raw_values)

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        return [DriftFeature("brightness"), DriftFeature("contrast")]

    def compute_drift_features(self, batch: Batch) -> Array:
        pixels = batch.reshape(len(batch), math.prod(batch.shape[1:]))
        mean = pixels.mean(1)
        mean_square = np.einsum("ij,ij->i", pixels, pixels, dtype=np.int64) / pixels.shape[1]
        return np.column_stack([mean, np.sqrt(np.abs(mean_square - mean**2))])

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        source = open_source(data)
        if not isinstance(data, str | os.PathLike):
            return [data]
        starts = range(0, len(source), PARTITION_SIZE)
        return [source[start : start + PARTITION_SIZE] for start in starts]

    def describe(self) -> dict[str, str]:
        (height, width), channel_count = self.detail_shape or self.shape[:2], self.shape[2]
        typical = ImageMetadata(*self.typical_metadata)
        description = f"{width}×{height} {'grey' if channel_count == 1 else 'colour'}"
        if (typical.height, typical.width) != (height, width):
            description += f", resized from about {typical.width:.0f}×{typical.height:.0f}"
        if self.value_range:
            description += f", values from {self.value_range[0]:g} to {self.value_range[1]:g}"
        if self.normalizer:
            alignment = "" if self.normalizer.template is None else " and position"
            description += f"; scored in patches, with exposure{alignment} corrected"
        return {"images": description}

    def get_corruptions(self) -> Sequence[Corruption]:
        return CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return mutate_pixels(batch, rng, rate)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[str]:
        typical = ImageMetadata(*self.typical_metadata)
        bits_range = np.quantile(compute_bits(baseline, self.reference), TYPICAL_QUANTILES).tolist()
        sharpness_range = self.sharpness_range.tolist()
        maps: Sequence[AnomalyMap | None] = [None] * len(rows)
        if "anomaly_map" in evidence:
            maps = self.align_maps(chunk, rows, evidence["anomaly_map"])
        reasons = []
        for row, bits, sharpness, (*metadata, has_unseen_colour), anomaly_map in zip(
            rows,
            compute_bits(evidence, self.reference).tolist(),
            compute_sharpness(self.prepare_batch(chunk.batch[rows])).tolist(),
            chunk.raw_values[rows].tolist(),
            maps,
            strict=True,
        ):
            content = describe_content(bits, bits_range, sharpness, sharpness_range)
            if anomaly_map and self.normalizer:
                content = describe_photo(chunk.batch[row], anomaly_map, self.normalizer, content)
            differences = describe_metadata(ImageMetadata(*metadata), typical)
            reasons.append(
                "; ".join([COLOUR_REASON if has_unseen_colour else content, *differences])
            )
        return reasons

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        aligned = []
        for row, values in zip(rows, maps, strict=True):
            if self.normalizer:
                image = chunk.batch[row]
                shift = self.normalizer.estimate_correctable_shift(image) / image.shape[:2]
                values = resize_map(values, values.shape, offsets=shift)
            height, width = chunk.raw_values[row, :2]
            aligned.append(AnomalyMap(values, (int(height), int(width))))
        return aligned

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        bits = [None] * len(rows) if terms is None else -terms.mean(-1) / np.log(2)
        return [Preview(*pair) for pair in zip(chunk.batch[rows], bits, strict=True)]


def _is_image_entry(entry: Any) -> bool:
    if isinstance(entry, str | os.PathLike):
        return is_image_file(Path(entry)) and Path(entry).is_file()
    return isinstance(entry, Image.Image) or (isinstance(entry, np.ndarray) and entry.ndim > 1)
