"""The files that `score --maps` writes."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import AnomalyMap
from oddbits.io.files import write_atomically
from oddbits.io.images.color import to_pil_image
from oddbits.io.urls import reject_url
from oddbits.numerics.resampling import resize_map
from oddbits.pipeline.stream import ChunkResult
from oddbits.report.gallery import PALETTES, draw_overlay

MAX_MAP_SIZE = 1_024
BITS_OPACITY = 0.6
MAX_BITS = 12
"""The end of the color scale for maps of code lengths."""


def validate_map_directory(directory: Path, data: str) -> None:
    """Raise `OddbitsError` if the maps would be read as images of `data` in the next run."""
    reject_url(directory, "the directory of the maps")
    if Path(data).is_dir() and directory.resolve().is_relative_to(Path(data).resolve()):
        raise OddbitsError(f"{directory} would be read as part of {data}; choose another path")


def write_maps(chunks: Iterator[ChunkResult], directory: Path) -> Iterator[ChunkResult]:
    """Write `NAME.map.npy` and `NAME.overlay.jpg` for each readable image, and pass the chunks on.

    `NAME` is the id without its extension, unless an earlier image has that name.
    """
    used_names: set[str] = set()
    for chunk in chunks:
        for sample_id, anomaly_map in zip(chunk.result.id, chunk.summary, strict=True):
            if anomaly_map is None:
                continue
            path = Path(str(sample_id))
            path = Path(path.name) if path.anchor or ".." in path.parts else path
            names = chain([str(path.with_suffix("")), str(path)], (f"{path}.{n}" for n in count(2)))
            name = next(name for name in names if name.casefold() not in used_names)
            used_names.add(name.casefold())
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            _write_map(anomaly_map, directory / name)
        yield chunk


def _write_map(anomaly_map: AnomalyMap, prefix: Path) -> None:
    scale = min(MAX_MAP_SIZE / max(anomaly_map.shape), 1)
    shape = [max(round(scale * length), 1) for length in anomaly_map.shape]
    values = resize_map(anomaly_map.values, shape)
    with write_atomically(f"{prefix}.map.npy") as stream:
        np.save(stream, values)
    image = to_pil_image(anomaly_map.pixels).convert("RGB").resize(values.shape[::-1])
    if anomaly_map.is_calibrated:
        image = draw_overlay(image, values)
    else:
        palette = PALETTES["image"]
        indices = np.interp(values, (0, MAX_BITS), (0, len(palette) - 1)).round().astype(int)
        image = Image.blend(image, Image.fromarray(palette[indices]), BITS_OPACITY)
    with write_atomically(f"{prefix}.overlay.jpg") as stream:
        image.save(stream, "jpeg", quality=90, subsampling=0)
