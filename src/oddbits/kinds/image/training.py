"""Selection of the model's image size, and loading of the training images at that size."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from oddbits.core.counting import track_training_chunks
from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.kind import Chunk, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.images.color import convert_channels, is_grayscale
from oddbits.io.images.decoding import DecodeOptions
from oddbits.io.images.lists import ImageList
from oddbits.io.images.opening import (
    ImageMetadata,
    get_metadata,
    open_image,
    suppress_pillow_warnings,
)
from oddbits.io.images.sources import (
    ImageSource,
    iter_images,
    read_chunks,
)
from oddbits.io.images.values import ImageError
from oddbits.io.tables.parsing import format_cell
from oddbits.numerics.ragged import to_object_array
from oddbits.numerics.sampling import find_first_indices

MIN_SIZE = 4
MAX_SIZE = 256
MAX_HEADER_COUNT = 500
MAX_IMAGE_COUNT = 60_000
MAX_TOTAL_PIXEL_COUNT = 2**26


def estimate_typical_metadata(source: ImageSource) -> ImageMetadata:
    """Return the median size and the 95th percentile of JPEG quantization of a subsample."""
    step = len(source) // MAX_HEADER_COUNT + 1
    rows = []
    with suppress_pillow_warnings():
        for entry in iter_images(source[::step] if isinstance(source, ImageList) else source[:1]):
            if isinstance(entry, np.ndarray):
                rows.append(ImageMetadata(*entry.shape[:2]))
            else:
                with suppress(ImageError), open_image(entry) as image:
                    rows.append(get_metadata(image))
    if not (rows := [row for row in rows if row.height and row.width]):
        raise OddbitsError("none of the training images can be read")
    heights, widths, quantizations = np.array(rows).T
    return ImageMetadata(np.median(heights), np.median(widths), np.quantile(quantizations, 0.95))


def select_shape(typical: ImageMetadata, options: ReadOptions) -> tuple[int, int]:
    """Return the model's height and width, which keep the typical aspect ratio."""
    if options.size:
        validate_integer("the image size", options.size, MIN_SIZE, MAX_SIZE)
    longer_side = max(typical.height, typical.width)
    scale = (options.size or min(longer_side, options.max_image_size)) / longer_side
    return max(round(typical.height * scale), MIN_SIZE), max(round(typical.width * scale), MIN_SIZE)


def sample_training_images(
    source: ImageSource, decode_options: DecodeOptions, options: ReadOptions
) -> tuple[TrainingSet, Array]:
    """Decode a uniform subsample, with one channel if no image has color. Also return its ids."""
    _validate_grouping(source, options)
    assert decode_options.shape
    total_count, (height, width) = len(source), decode_options.shape
    max_count = options.sample or min(MAX_IMAGE_COUNT, MAX_TOTAL_PIXEL_COUNT // (height * width))
    is_selected = np.random.default_rng(options.seed).permutation(total_count) < max_count
    if isinstance(source, ImageList):
        source, is_selected = source[np.flatnonzero(is_selected)], is_selected[is_selected]
    batches, ids, segments, read_count = [], [], [], 0
    chunks = read_segmented_chunks(source, decode_options, options.segment)
    for chunk in track_training_chunks(chunks, len(source)):
        keep = is_selected[read_count : read_count + len(chunk.ids)][chunk.readable]
        batches.append(chunk.batch[keep])
        ids.append(chunk.ids[chunk.readable][keep])
        if chunk.segments is not None:
            segments.append(chunk.segments[chunk.readable][keep])
        read_count += len(chunk.ids)
    channel_count = 1 if all(map(is_grayscale, batches)) else 3
    batch = np.concatenate([convert_channels(batch, channel_count) for batch in batches])
    groups = _group_duplicates(batch)
    if options.group:
        directories = [str(PurePosixPath(name).parent) for name in np.concatenate(ids)]
        groups = np.unique(directories, return_inverse=True)[1][groups]
    names = np.concatenate(segments) if segments else None
    return TrainingSet(batch, groups, total_count, segments=names), np.concatenate(ids)


def read_segmented_chunks(
    source: ImageSource, decode_options: DecodeOptions, segment: Sequence[str]
) -> Iterator[Chunk]:
    """Decode `source`. With `segment`, an image's segment is the name of its directory."""
    chunks = read_chunks(source, decode_options)
    if not segment:
        return chunks
    if list(segment) != ["directory"]:
        raise OddbitsError("images have no columns; --segment directory segments them by directory")
    if not (isinstance(source, ImageList) and source.ids.dtype == object):
        raise OddbitsError("--segment directory needs image files")
    names = (format_cell(Path(str(path)).parent.resolve().name) for path in source.images)
    return (
        replace(chunk, segments=to_object_array(islice(names, len(chunk.ids)))) for chunk in chunks
    )


def _validate_grouping(source: ImageSource, options: ReadOptions) -> None:
    if options.group not in (None, "folder"):
        raise OddbitsError("images have no columns; --group folder groups them by directory")
    if options.group and not (isinstance(source, ImageList) and source.ids.dtype == object):
        raise OddbitsError("--group folder needs image files")


def _group_duplicates(batch: Batch) -> Array:
    """Return the index of each image's first duplicate.

    A frequent image, such as a blank frame, is part of the distribution and is not grouped.
    """
    first_indices = find_first_indices(image.tobytes() for image in batch)
    is_frequent = np.bincount(first_indices)[first_indices] > max(20, len(batch) // 100)
    return np.where(is_frequent, np.arange(len(batch)), first_indices)
