"""Selection of the model's image size, and loading of the training images at that size."""

import math
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

import numpy as np

from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.kind import TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.progress import report_progress, warn
from oddbits.core.space import Array, Batch
from oddbits.io.images.colour import convert_channels, is_greyscale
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
    decode_images,
    iter_images,
    read_chunks,
    resolve_options,
)
from oddbits.io.images.values import ImageError, ValueRange
from oddbits.numerics.sampling import find_first_indices

MIN_SIZE = 4
MAX_SIZE = 256
MIN_PHOTO_SIZE = 128
DETAIL_SIDE = 640
"""By default, a photo is reduced to at most the area of a square with this side."""
MAX_DETAIL_SIZE = 2_048
MAX_VARIATION = 0.06
"""Photos of one product measure up to 0.03, and collections of scenes 0.08 or more."""
MAX_PROBE_COUNT = 32
MAX_HEADER_COUNT = 500
MAX_IMAGE_COUNT = 60_000
MAX_TOTAL_PIXEL_COUNT = 2**26


def estimate_typical_metadata(source: ImageSource) -> ImageMetadata:
    """Return the median size and the 95th percentile of JPEG quantisation of a subsample."""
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


def select_detail_shape(
    source: ImageSource,
    typical: ImageMetadata,
    value_range: ValueRange | None,
    options: ReadOptions,
) -> tuple[int, int] | None:
    """Return the working height and width of photos of one subject, or None for other images."""
    longer_side = max(typical.height, typical.width)
    if options.detail == "never":
        return None
    if options.size:
        if options.detail == "auto" and options.size <= MAX_SIZE:
            return None
        scale = (
            validate_integer("the image size", options.size, MIN_SIZE, MAX_DETAIL_SIZE)
            / longer_side
        )
    elif options.detail == "always" or (
        longer_side >= MIN_PHOTO_SIZE and _measure_variation(source, value_range) <= MAX_VARIATION
    ):
        area_scale = DETAIL_SIDE / math.sqrt(typical.height * typical.width)
        scale = min(area_scale, MAX_DETAIL_SIZE / longer_side, 1)
    else:
        return None
    return max(round(typical.height * scale), MIN_SIZE), max(round(typical.width * scale), MIN_SIZE)


def sample_training_images(
    source: ImageSource, decode_options: DecodeOptions, options: ReadOptions
) -> TrainingSet:
    """Decode the readable images of a uniform subsample, with one channel if none has colour."""
    _validate_grouping(source, options)
    assert decode_options.shape
    total_count, (height, width) = len(source), decode_options.shape
    max_count = options.sample or min(MAX_IMAGE_COUNT, MAX_TOTAL_PIXEL_COUNT // (height * width))
    is_selected = np.random.default_rng(options.seed).permutation(total_count) < max_count
    if isinstance(source, ImageList):
        source, is_selected = source[np.flatnonzero(is_selected)], is_selected[is_selected]
    batches, ids, errors, read_count = [], [], [], 0
    for chunk in read_chunks(source, decode_options):
        keep = is_selected[read_count : read_count + len(chunk.ids)][chunk.readable]
        batches.append(chunk.batch[keep])
        ids.append(chunk.ids[chunk.readable][keep])
        errors += [f"{chunk.ids[row]}: {error}" for row, error in chunk.errors.items()]
        read_count += len(chunk.ids)
        report_progress("reading images", read_count, len(source))
    if len(errors) == read_count:
        raise OddbitsError(f"none of the training images can be read; {errors[0]}")
    if errors:
        warn(f"Left out {len(errors):,} of the training images, first {errors[0]}")
    channel_count = 1 if all(map(is_greyscale, batches)) else 3
    batch = np.concatenate([convert_channels(batch, channel_count) for batch in batches])
    groups = _group_duplicates(batch)
    if options.group:
        directories = [str(PurePosixPath(name).parent) for name in np.concatenate(ids)]
        groups = np.unique(directories, return_inverse=True)[1][groups]
    return TrainingSet(batch, groups, total_count)


def _measure_variation(source: ImageSource, value_range: ValueRange | None) -> float:
    """Return how much the colour histograms differ between images, regardless of exposure.

    It is the median Wasserstein distance from the median histogram, relative to the brightness.
    """
    images = islice(iter_images(source), 0, None, len(source) // MAX_PROBE_COUNT + 1)
    options = resolve_options(source, DecodeOptions((32, 32), value_range))
    results = (decode_images([image], options)[0] for image in images)
    pixels = [convert_channels(result[0], 3) for result in results if not isinstance(result, str)]
    if not pixels:
        return math.inf
    quantiles = np.array([np.sort(item.reshape(-1, 3), 0) / (item.mean() + 1) for item in pixels])
    return float(np.median(np.abs(quantiles - np.median(quantiles, 0)).mean((1, 2))))


def _validate_grouping(source: ImageSource, options: ReadOptions) -> None:
    if options.time not in (None, "order"):
        raise OddbitsError("images have no columns; --time order takes them in order of name")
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
