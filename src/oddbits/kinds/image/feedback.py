"""Feedback on images and photos."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record, select_items
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.images.lists import ImageList
from oddbits.io.images.sources import open_source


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


def _describe_file(path: Path) -> dict[str, str]:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return {"path": str(path.absolute()), "sha256": digest}
