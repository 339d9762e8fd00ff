"""Feedback on images and photos."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.feedback import FeedbackAdapter, Record, select_items
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.images.lists import ImageList
from oddbits.io.images.sources import open_source

GRID_SIZE = 10


class ImageAdapter(FeedbackAdapter):
    """A record is a file's path and digest, or else the pixels of an image that has no file."""

    kind_name = "image"

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        source = open_source(data)
        images: list[Any] = select_items(
            [source.images] if isinstance(source, ImageList) else source.read_batches(), indices
        )
        return [
            [_describe_file(image) if isinstance(image, Path) else np.asarray(image).tolist()]
            for image in images
        ]

    def convert_records(self, records: Sequence[Record]) -> Any:
        return [_locate_file(x) if isinstance(x, dict) else _to_pixels(x) for x in records]

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        """Return the sums of the pixels and of the gradients in each cell of a grid."""
        pixels = self.kind.prepare_batch(batch).astype(np.float32)
        gray = pixels.mean(3, keepdims=True)
        gradients = sum(np.abs(np.diff(gray, axis=i, prepend=gray.take([0], i))) for i in (1, 2))
        return pool_cells(np.concatenate([pixels, gradients], 3), GRID_SIZE, np.add).reshape(
            len(batch), -1
        )


def pool_cells(planes: Array, grid_size: int, reduction: np.ufunc) -> Array:
    """Reduce the axes H and W of N×H×W×… values to at most `grid_size` cells each."""
    for axis in (1, 2):
        starts = np.unique(np.arange(grid_size) * planes.shape[axis] // grid_size)
        planes = reduction.reduceat(planes, starts, axis, np.float64)
    return planes


def _to_pixels(values: list[Any]) -> Array:
    pixels = np.array(values)
    if pixels.dtype.kind != "i":
        return pixels
    return pixels.astype(np.uint8 if pixels.max() < 256 else np.uint16)


def _locate_file(record: dict[str, str]) -> Path:
    if not (path := Path(record.get("path", ""))).is_file():
        raise OddbitsError(f"the marked image {path} does not exist")
    if record.get("sha256") not in (None, _describe_file(path)["sha256"]):
        raise OddbitsError(f"the image {path} has changed since it was marked")
    return path


def _describe_file(path: Path) -> dict[str, str]:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return {"path": str(path.absolute()), "sha256": digest}
