"""Reading of any image input as decoded images, or as chunks of one size."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.space import Array
from oddbits.io.images.arrays import NUMPY_SUFFIXES, ImageArray, is_image_array_file
from oddbits.io.images.color import convert_channels
from oddbits.io.images.decoding import DecodeOptions, decode_image, is_large_image
from oddbits.io.images.lists import ImageList
from oddbits.io.images.opening import ImageInput, ImageMetadata, suppress_pillow_warnings
from oddbits.io.images.values import ImageError
from oddbits.io.sources import resolve_sources
from oddbits.numerics.threads import get_thread_count, map_parallel

LIST_CHUNK_SIZE = 512
MAX_CHUNK_PIXEL_COUNT = 2**23
MAX_THREAD_COUNT = 8
MAX_SERIAL_PIXEL_COUNT = 128**2
"""Pillow releases the GIL only while it decodes, so threads slow smaller images down."""

type ImageSource = ImageList | ImageArray
type DecodeResult = tuple[Array, ImageMetadata] | str
"""The pixels and metadata of an image, or its error message."""


def open_source(data: Any) -> ImageSource:
    """Wrap files, an array, a PIL image or a list of images. A source is kept."""
    if isinstance(data, ImageList | ImageArray):
        return data
    if sources := resolve_sources(data, keep_missing=True):
        first = sources.files[0]
        if not sources.is_collection and (
            first.suffix in NUMPY_SUFFIXES or is_image_array_file(first.path)
        ):
            return ImageArray.from_data(first.path)
        return ImageList.from_sources(sources)
    if isinstance(data, np.ndarray) and data.dtype != object:
        return ImageArray.from_data(data)
    if isinstance(data, Image.Image):
        return ImageList.from_entries([data])
    if isinstance(data, list | tuple | np.ndarray | Iterator):
        return ImageList.from_entries(list(data))
    raise OddbitsError(f"images cannot be read from a {type(data).__name__}")


def iter_images(source: ImageSource) -> Iterator[ImageInput]:
    """Yield each image of `source`, not yet decoded."""
    if isinstance(source, ImageList):
        return iter(source.images)
    return (image for batch in source.read_batches() for image in batch)


def resolve_options(source: ImageSource, options: DecodeOptions) -> DecodeOptions:
    """Add the scales of `source` to `options`. Raise `OddbitsError` if a needed one is unknown."""
    if options.value_range is None or options.value_range.full_scale == 255:
        for summary in source.summaries:
            summary.validate()
    full_scales = {summary.dtype: summary.full_scale for summary in source.summaries}
    return replace(options, full_scales=full_scales)


def decode_images(images: list[ImageInput], options: DecodeOptions) -> list[DecodeResult]:
    """Decode a non-empty list of images, on several threads unless the first is small.

    Large images are decoded on the calling thread, since malloc keeps the memory that a thread
    has freed for that thread.
    """

    def try_decode(image: ImageInput) -> DecodeResult:
        try:
            return decode_image(image, options)
        except ImageError as error:
            return f"unreadable image: {error}"

    def try_decode_unless_large(image: ImageInput) -> DecodeResult | None:
        return None if is_large_image(image, options) else try_decode(image)

    with suppress_pillow_warnings():
        first, others = try_decode(images[0]), images[1:]
        is_small = not isinstance(first, str) and np.prod(first[1][:2]) <= MAX_SERIAL_PIXEL_COUNT
        if is_small or get_thread_count() == 1:
            return [first, *map(try_decode, others)]
        results = map_parallel(try_decode_unless_large, others, MAX_THREAD_COUNT)
        pairs = zip(results, others, strict=True)
        return [first, *(result or try_decode(image) for result, image in pairs)]


def read_chunks(source: ImageSource, options: DecodeOptions) -> Iterator[Chunk]:
    """Decode `source` at `options.shape`, which must be set.

    A chunk's batch has three channels if any of its images is stored in color, and otherwise one.
    Its `raw_values` hold the `ImageMetadata` of each readable image as a row.
    """
    assert options.shape
    shape, options = options.shape, resolve_options(source, options)
    if isinstance(source, ImageList):
        chunk_size = min(LIST_CHUNK_SIZE, MAX_CHUNK_PIXEL_COUNT // (shape[0] * shape[1]))
        for start in range(0, len(source), chunk_size):
            images = source[start : start + chunk_size]
            yield _build_chunk(images.ids, decode_images(images.images, options), shape)
        return
    start = 0
    for batch in source.read_batches():
        ids, start = np.arange(start, start + len(batch)), start + len(batch)
        pixels = None
        if batch.shape[1:] in ((*shape, 1), (*shape, 3)):
            with suppress(ImageError):  # decoding one by one then finds the invalid images
                pixels = options.quantize(batch)
        if pixels is None:
            yield _build_chunk(ids, decode_images(list(batch), options), shape)
        else:
            yield Chunk(ids, pixels, {}, np.tile(ImageMetadata(*shape), (len(ids), 1)))


def _build_chunk(ids: Array, results: list[DecodeResult], shape: tuple[int, int]) -> Chunk:
    errors = {row: result for row, result in enumerate(results) if isinstance(result, str)}
    decoded = [result for result in results if not isinstance(result, str)]
    channel_count = max((pixels.shape[2] for pixels, _ in decoded), default=1)
    batch = np.array([convert_channels(pixels, channel_count) for pixels, _ in decoded], np.uint8)
    metadata = np.reshape([row for _, row in decoded], (-1, len(ImageMetadata._fields)))
    return Chunk(ids, batch.reshape(-1, *shape, channel_count), errors, metadata)
