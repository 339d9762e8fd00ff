"""Images of any size and mode, decoded and resized in the same way for fitting and scoring."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from oddbits.core.finding import Finding
from oddbits.core.kind import (
    AnomalyMap,
    Chunk,
    Corruption,
    DriftFeature,
    Kind,
    Preview,
    TrainingSet,
)
from oddbits.core.model import Model
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence, compute_bits
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import STORED_TYPES
from oddbits.io.files import spool_pipe
from oddbits.io.images.arrays import is_image_array_file
from oddbits.io.images.color import convert_channels
from oddbits.io.images.decoding import DecodeOptions
from oddbits.io.images.lists import is_image_file
from oddbits.io.images.opening import ImageMetadata
from oddbits.io.images.sources import open_source
from oddbits.io.images.values import ValueRange
from oddbits.io.sources import Source, resolve_location
from oddbits.kinds.image.corruptions import CORRUPTIONS, mutate_pixels
from oddbits.kinds.image.explanations import (
    TYPICAL_QUANTILES,
    UNSEEN_COLOR,
    compute_sharpness,
    describe_content,
    describe_metadata,
    fit_sharpness_range,
)
from oddbits.kinds.image.grayscale import encode_chroma
from oddbits.kinds.image.training import (
    estimate_typical_metadata,
    read_segmented_chunks,
    sample_training_images,
    select_shape,
)
from oddbits.kinds.image.value_range import fit_value_range

PARTITION_SIZE = 4_096
TOKEN_GRID_SIZE = 8
TOKEN_LEVEL_COUNT = 4


@dataclass(eq=False)
class Images(Kind, tag="kind.image"):
    """Images. A row of a chunk's `raw_values` is an `ImageMetadata`, then an unseen-color flag."""

    name = "image"
    form = "image"
    model = "local"
    reference = "adaptive"
    reads_sources = True
    has_anomaly_maps = True
    option_names = ("size", "group", "mask", "segment")

    shape: tuple[int, int, int]
    """The height, width and channel count of an encoded image."""
    typical_metadata: tuple[float, float, float]
    sharpness_range: Array
    value_range: tuple[float, float, float] | None = None
    """The `ValueRange` of training images of more than 8 bits."""

    @classmethod
    def match_input(cls, data: Any) -> int:
        if isinstance(data, np.ndarray) and data.dtype != object:
            return 3 * (data.ndim > 2)
        if isinstance(data, list | tuple | np.ndarray):
            return 3 * any(map(_is_image_entry, data[:20]))
        if sources := resolve_location(data):
            paths = [file.path for file in sources.files if not file.path.name.startswith(".")]
            if not sources.is_collection:
                return 3 * any(is_image_file(path) or is_image_array_file(path) for path in paths)
            image_count = sum(map(is_image_file, paths))
            return 3 if 2 * image_count >= max(len(paths), 1) else int(image_count > 0)
        return 3 * isinstance(data, Image.Image)

    @classmethod
    def select_variant(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> type[Kind]:
        for kind in STORED_TYPES.values():
            if not (issubclass(kind, cls) and kind.name == cls.name and "variant" in vars(kind)):
                continue
            if kind.accepts(data, options, models):
                return kind
        return cls

    @classmethod
    def accepts(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> bool:
        """Return whether a variant should replace `Images` for `data` and the chosen `models`."""
        return False

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        source = open_source(data)
        typical, value_range = estimate_typical_metadata(source), fit_value_range(source)
        shape = select_shape(typical, options)
        training_set, _ = sample_training_images(source, DecodeOptions(shape, value_range), options)
        batch = training_set.batch
        return cls(batch.shape[1:], typical, fit_sharpness_range(batch), value_range), training_set

    @property
    def space(self) -> Space:
        return Space("image", self.shape)

    @property
    def decode_options(self) -> DecodeOptions:
        """The options that decode an image as the training images were decoded."""
        value_range = ValueRange(*self.value_range) if self.value_range else None
        return DecodeOptions(self.shape[:2], value_range)

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        for chunk in self.decode_chunks(data, options.segment):
            if self.shape[2] == 1 and not options.is_general:
                batch, has_unseen_color = self.encode_color(chunk.batch)
            else:
                batch = convert_channels(chunk.batch, self.shape[2])
                has_unseen_color = np.zeros(len(batch), bool)
            raw_values = np.column_stack([chunk.raw_values, has_unseen_color])
            yield replace(chunk, batch=batch, raw_values=raw_values)

    def encode_color(self, batch: Batch) -> tuple[Batch, Array]:
        """Reduce a batch to one channel. Also return the mask of the images that have color."""
        return encode_chroma(batch)

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        return [DriftFeature("brightness"), DriftFeature("contrast")]

    def compute_drift_features(self, batch: Batch) -> Array:
        pixels = batch.reshape(len(batch), math.prod(batch.shape[1:]))
        mean = pixels.mean(1)
        mean_square = np.einsum("ij,ij->i", pixels, pixels, dtype=np.int64) / pixels.shape[1]
        return np.column_stack([mean, np.sqrt(np.abs(mean_square - mean**2))])

    def compute_tokens(self, batch: Batch) -> tuple[Array, Array]:
        """Return the quantized mean of each channel in each cell of a coarse grid."""
        means = self.prepare_batch(batch)
        for axis in (1, 2):
            length = means.shape[axis]
            starts = np.unique(np.arange(TOKEN_GRID_SIZE) * length // TOKEN_GRID_SIZE)
            lengths = np.diff(starts, append=length).reshape(-1, *[1] * (3 - axis))
            means = np.add.reduceat(means, starts, axis, np.float32) / lengths
        levels = (means.reshape(len(batch), -1) * TOKEN_LEVEL_COUNT / 256).astype(np.int64)
        tokens = levels + TOKEN_LEVEL_COUNT * np.arange(levels.shape[1])
        return np.arange(len(batch)).repeat(levels.shape[1]), tokens.ravel()

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        if not (sources := resolve_location(data)):
            return [data]
        source = open_source(sources)
        starts = range(0, len(source), PARTITION_SIZE)
        return [source[start : start + PARTITION_SIZE] for start in starts]

    def decode_chunks(self, data: Any, segment: Sequence[str] = ()) -> Iterator[Chunk]:
        """Decode `data`, with three channels in a chunk that has a color image."""
        with spool_pipe(data) as path:  # Image formats are not read sequentially.
            named = data if path is data else Source(path, path.name, path.parent)
            yield from read_segmented_chunks(open_source(named), self.decode_options, segment)

    def describe(self) -> dict[str, str]:
        (height, width), channel_count = self.decode_options.shape or self.shape[:2], self.shape[2]
        typical = ImageMetadata(*self.typical_metadata)
        description = f"{width}×{height} {'gray' if channel_count == 1 else 'color'}"
        if (typical.height, typical.width) != (height, width):
            description += f", resized from about {typical.width:.0f}×{typical.height:.0f}"
        if self.value_range:
            description += f", values from {self.value_range[0]:g} to {self.value_range[1]:g}"
        return {"images": description}

    def get_corruptions(self) -> Sequence[Corruption]:
        return CORRUPTIONS

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return mutate_pixels(batch, rng, rate)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[list[Finding]]:
        typical = ImageMetadata(*self.typical_metadata)
        contents = self.describe_contents(chunk, rows, evidence, baseline)
        return [
            [
                *([UNSEEN_COLOR] if has_unseen_color else findings),
                *describe_metadata(ImageMetadata(*metadata), typical),
            ]
            for findings, (*metadata, has_unseen_color) in zip(
                contents, chunk.raw_values[rows].tolist(), strict=True
            )
        ]

    def describe_contents(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[list[Finding]]:
        """Return the part of each reason that concerns the pixels. See `explain`."""
        bits_range = np.quantile(compute_bits(baseline, self.reference), TYPICAL_QUANTILES).tolist()
        return [
            [describe_content(bits, bits_range, sharpness, self.sharpness_range.tolist())]
            for bits, sharpness in zip(
                compute_bits(evidence, self.reference).tolist(),
                compute_sharpness(self.prepare_batch(chunk.batch[rows])).tolist(),
                strict=True,
            )
        ]

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        shapes = chunk.raw_values[rows, :2].astype(int).tolist()
        return [
            AnomalyMap(values, tuple(shape), pixels)
            for values, shape, pixels in zip(maps, shapes, chunk.batch[rows], strict=True)
        ]

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        bits = [None] * len(rows) if terms is None else -terms.mean(-1) / np.log(2)
        return [Preview(*pair) for pair in zip(chunk.batch[rows], bits, strict=True)]


def _is_image_entry(entry: Any) -> bool:
    if isinstance(entry, str | os.PathLike):
        return is_image_file(Path(entry)) and Path(entry).is_file()
    return isinstance(entry, Image.Image) or (isinstance(entry, np.ndarray) and entry.ndim > 1)
