"""Separate images of any size: the files of a directory, or the entries of a list."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.images.arrays import to_channels_last
from oddbits.io.images.opening import ImageInput, open_image
from oddbits.io.images.values import ImageError, ValueSummary
from oddbits.io.sources import Source, Sources

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2"),
    # Pillow cannot decode these. They are listed so that each gets an error row and is not skipped.
    *(".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".dcm"),
}


@dataclass(frozen=True)
class ImageList:
    """Images with their ids, which are file names or positions."""

    images: list[ImageInput]
    ids: Array
    summaries: tuple[ValueSummary, ...] = ()
    """A summary for each type of the in-memory images, so that all have the same scale."""

    @classmethod
    def from_sources(cls, sources: Sources) -> Self:
        """Keep the named files and the listed image files, and warn about the other files."""
        files: list[Source] = []
        skipped: list[Source] = []
        for file in sources.files:
            (files if file.origin == "file" or is_image_file(file.path) else skipped).append(file)
        if not files:
            raise OddbitsError(f"there are no images in {sources}")
        if count := len(skipped):
            noun = "file that is not an image" if count == 1 else "files that are not images, first"
            warn(f"Skipped {count:,} {noun}: {_format_id(skipped[0].name)}")
        ids = [_format_id(file.name) for file in files]
        return cls([file.path for file in files], np.array(ids, object))

    @classmethod
    def from_entries(cls, entries: list[Any]) -> Self:
        """Wrap paths, PIL images and H×W, H×W×C or C×H×W arrays."""
        if all(isinstance(entry, str | os.PathLike) for entry in entries):
            paths = [Path(entry) for entry in entries]
            return cls([*paths], np.array([_format_id(path.as_posix()) for path in paths], object))
        images = [_validate_entry(entry) for entry in entries]
        summaries = tuple(
            ValueSummary.from_arrays(dtype, (a for a in _iter_arrays(images) if a.dtype == dtype))
            for dtype in {array.dtype for array in _iter_arrays(images)}
        )
        return cls(images, np.arange(len(images)), summaries)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Array) -> Self:
        images = self.images[rows] if isinstance(rows, slice) else [self.images[i] for i in rows]
        return replace(self, images=images, ids=self.ids[rows])


def is_image_file(path: Path) -> bool:
    """Return whether `path` has the name of a visible image file."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def _validate_entry(entry: Any) -> ImageInput:
    if isinstance(entry, Image.Image):
        return entry
    if isinstance(entry, str | os.PathLike):
        return Path(entry)
    if not isinstance(entry, np.ndarray) or entry.ndim not in (2, 3):
        raise OddbitsError("each image in a list must be a path, a PIL image or an H×W(×C) array")
    return to_channels_last(entry[None])[0]


def _iter_arrays(images: list[ImageInput]) -> Iterator[Array]:
    """Yield the arrays, and the values of the readable floating-point PIL images."""
    for image in images:
        if isinstance(image, np.ndarray):
            yield image
        elif isinstance(image, Image.Image) and image.mode == "F":
            with suppress(ImageError), open_image(image):
                yield np.asarray(image)


def _format_id(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
