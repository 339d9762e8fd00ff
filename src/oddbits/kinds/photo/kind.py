"""The variant of the image kind that keeps large images at a working size."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from oddbits.core.errors import validate_integer
from oddbits.core.finding import Finding
from oddbits.core.kind import AnomalyMap, Chunk, Preview, TrainingSet
from oddbits.core.model import Model
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter, warn
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.images.color import convert_channels
from oddbits.io.images.decoding import DecodeOptions
from oddbits.io.images.lists import ImageList
from oddbits.io.images.opening import ImageMetadata
from oddbits.io.images.sources import open_source
from oddbits.kinds.image.explanations import fit_sharpness_range
from oddbits.kinds.image.grayscale import encode_chroma
from oddbits.kinds.image.kind import Images
from oddbits.kinds.image.training import (
    MAX_SIZE,
    MIN_SIZE,
    estimate_typical_metadata,
    sample_training_images,
    select_shape,
)
from oddbits.kinds.image.value_range import fit_value_range
from oddbits.kinds.photo.base import PatchModel
from oddbits.kinds.photo.explanations import describe_changes, describe_photo
from oddbits.kinds.photo.mask import apply_mask, read_mask
from oddbits.kinds.photo.pretrained import PretrainedPatches
from oddbits.kinds.photo.products import Product, Summary, View, create_view, fit_products
from oddbits.kinds.photo.references import (
    MAX_REFERENCE_COUNT,
    build_crops,
    compute_digest,
)
from oddbits.models.pretrained import Pretrained
from oddbits.numerics.resampling import resize_planes
from oddbits.numerics.threads import map_parallel

THUMBNAIL_SIZE = 64
MIN_PHOTO_SIZE = 128
WORKING_SIDE_RANGE = (640, 1_280)
"""A photo is reduced by `MAX_REDUCTION`, within the areas of squares with these sides."""
MAX_REDUCTION = 4
MAX_WORKING_SIZE = 2_048
MAX_TOTAL_PIXEL_COUNT = 100_000_000
MAX_PHOTO_COUNT = 2_000
CAPTURE_CHECK_STEP = 8
"""A change of lighting or of the camera lasts, so only some photos are checked for a warning."""


@dataclass(eq=False, kw_only=True)
class LargeImages(Images, tag="kind.large-image"):
    """Images at a working size. `shape` is that of the thumbnails, which most models take."""

    model = "patches"
    max_corrupted_count = 16

    working_shape: tuple[int, int]
    """The height and width of its batches."""

    @property
    def decode_options(self) -> DecodeOptions:
        return replace(super().decode_options, shape=self.working_shape)

    def encode_color(self, batch: Batch) -> tuple[Batch, Array]:
        # A checkerboard of single pixels would vanish when a photo is reduced.
        return encode_chroma(batch, max(self.working_shape) // 32 + 1)

    def prepare_batch(self, batch: Batch, model: Model | None = None) -> Batch:
        return create_thumbnails(batch, self.shape)

    def limit_sample_count(self, count: int) -> int:
        return min(count, MAX_TOTAL_PIXEL_COUNT // math.prod(self.working_shape))

    def describe(self) -> dict[str, str]:
        return {"images": f"{super().describe()['images']}; scored in patches"}

    @abstractmethod
    def describe_capture(self, pixels: Array, shape: tuple[int, int]) -> list[Finding]:
        """Name the changes of exposure and framing of a photo whose input has `shape`."""

    def describe_contents(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[list[Finding]]:
        contents = super().describe_contents(chunk, rows, evidence, baseline)
        if "anomaly_map" not in evidence:
            return contents
        maps = self.align_maps(chunk, rows, evidence["anomaly_map"])
        return [
            describe_photo(item, self.describe_capture(item.pixels, item.shape), content)
            for item, (content,) in zip(maps, contents, strict=True)
        ]

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        return [replace(item, is_calibrated=True) for item in super().align_maps(chunk, rows, maps)]


@dataclass(eq=False, kw_only=True)
class Photos(LargeImages, tag="kind.photo"):
    """Photos of one or more products. A patch model takes each as a `View`."""

    variant = "photo"

    products: list[Product]
    mask: Array | None
    """Which pixels are inspected, at the working size."""
    references: list[tuple[str, str, int]]
    """The path, the digest of the encoded pixels and the product of some training files."""

    @classmethod
    def accepts(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> bool:
        if options.mask is not None or any(isinstance(model, PatchModel) for model in models):
            return True
        if all(model.name != Images.model and cls.adapt_model(model) is model for model in models):
            return False
        if options.size:
            return options.size > MAX_SIZE
        with use_reporter(WarningCollector()):  # `fit` gives the same warnings.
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
        mask = None if options.mask is None else read_mask(options.mask, working_shape)
        max_count = min(MAX_TOTAL_PIXEL_COUNT // math.prod(working_shape), MAX_PHOTO_COUNT)
        training_set, ids = sample_training_images(
            source,
            DecodeOptions(working_shape, value_range),
            replace(options, sample=options.sample or max_count),
        )
        batch = training_set.batch if mask is None else apply_mask(training_set.batch, mask)
        shape = select_shape(typical, replace(options, size=None, max_image_size=THUMBNAIL_SIZE))
        products, labels = fit_products(map_parallel(Summary.compute, list(batch)))
        paths = {}
        if isinstance(source, ImageList):
            paths = dict(zip(source.ids, source.images, strict=True))
        references = [
            (str(path.absolute()), compute_digest(batch[row]), label)
            for label in range(len(products))
            for row in _select_evenly(np.flatnonzero(labels == label), MAX_REFERENCE_COUNT)
            if isinstance(path := paths.get(ids[row]), Path)
        ]
        kind = cls(
            (*shape, batch.shape[3]),
            typical,
            fit_sharpness_range(create_thumbnails(batch, shape)),
            value_range,
            working_shape=working_shape,
            products=products,
            mask=mask,
            references=references,
        )
        return kind, replace(training_set, batch=batch)

    def decode_chunks(self, data: Any, segment: Sequence[str] = ()) -> Iterator[Chunk]:
        for chunk in super().decode_chunks(data, segment):
            mask = self.mask
            yield chunk if mask is None else replace(chunk, batch=apply_mask(chunk.batch, mask))

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Warn once about an unusual exposure or framing, since it alone causes no flag."""
        changes: list[Finding] = []
        for chunk in super().read(data, options):
            for row, sample_id in list(enumerate(chunk.ids[chunk.readable]))[::CAPTURE_CHECK_STEP]:
                height, width = chunk.raw_values[row, :2]
                if changes or not (
                    changes := self.describe_capture(chunk.batch[row], (height, width))
                ):
                    continue
                text = " and ".join(change.text for change in changes)
                warn(f"The exposure or framing differs, as in photo {sample_id}: {text}.")
            yield chunk

    def prepare_batch(self, batch: Batch, model: Model | None = None) -> Batch:
        if isinstance(model, PatchModel):
            return np.fromiter(map_parallel(self._create_view, list(batch)), object)
        return super().prepare_batch(batch)

    def prepare_comparison(self, batch: Batch) -> Batch:
        """Standardize each product, whose photos would otherwise all be near duplicates."""
        thumbnails = self.prepare_batch(batch).astype(np.float32)
        if len(self.products) > 1:
            labels = np.array([view.product_index for view in map(self._create_view, batch)])
            for label in np.unique(labels):
                residuals = thumbnails[labels == label] - thumbnails[labels == label].mean(0)
                thumbnails[labels == label] = residuals / (residuals.std() + 1e-3)
        return thumbnails

    def describe(self) -> dict[str, str]:
        lines = super().describe()
        if self.mask is not None:
            lines["mask"] = f"{self.mask.mean():.0%} of each photo is inspected"
        return lines | {"products": "; ".join(product.describe() for product in self.products)}

    def describe_capture(self, pixels: Array, shape: tuple[int, int]) -> list[Finding]:
        return describe_changes(self._create_view(pixels), shape)

    def build_map_preview(self, anomaly_map: AnomalyMap) -> Preview:
        view = self._create_view(anomaly_map.pixels)
        references = self._reference_views.get(view.product_index, [])
        crops = build_crops(view, anomaly_map.values, references)
        return replace(super().build_map_preview(anomaly_map), crops=crops)

    def _create_view(self, pixels: Array) -> View:
        return create_view(self.products, pixels, self.mask)

    @cached_property
    def _reference_views(self) -> dict[int, list[tuple[Path, View]]]:
        """The training files that still exist unchanged, by product."""
        views: dict[int, list[tuple[Path, View]]] = {}
        for name, digest, product_index in self.references:
            if (path := Path(name)).is_file():
                (chunk,) = self.decode_chunks(ImageList.from_entries([path]))
                for pixels in convert_channels(chunk.batch, self.shape[2]):
                    if compute_digest(pixels) == digest:
                        item = path, self._create_view(pixels)
                        views.setdefault(product_index, []).append(item)
        return views


def select_working_shape(typical: ImageMetadata, size: int | None) -> tuple[int, int]:
    """Return the height and width of the batches. `size` is the longer side, if it is given."""
    longer_side, side = max(typical[:2]), math.sqrt(typical.height * typical.width)
    if size:
        scale = validate_integer("the image size", size, MIN_SIZE, MAX_WORKING_SIZE) / longer_side
    else:
        working_side = np.clip(side / MAX_REDUCTION, *WORKING_SIDE_RANGE)
        scale = min(working_side / side, MAX_WORKING_SIZE / longer_side, 1)
    return max(round(typical.height * scale), MIN_SIZE), max(round(typical.width * scale), MIN_SIZE)


def create_thumbnails(batch: Batch, shape: Sequence[int]) -> Batch:
    """Resize a batch to the height and width in `shape`."""
    if batch.shape[1:3] == tuple(shape[:2]):
        return batch
    method = Image.Resampling.BICUBIC
    return np.array(map_parallel(lambda pixels: resize_planes(pixels, shape, method), [*batch]))


def _select_evenly(rows: Array, max_count: int) -> Array:
    return rows[:: math.ceil(len(rows) / max_count)]
