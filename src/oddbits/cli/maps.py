"""The files that `score --maps` writes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from oddbits.core.errors import OddbitsError
from oddbits.numerics.resampling import resize_map
from oddbits.pipeline.stream import ChunkResult
from oddbits.report.gallery import MAP_RANGE, PALETTES

MAX_BITS = 12
"""The end of the colour scale for maps of code lengths."""


def validate_map_directory(directory: Path, data: str) -> None:
    """Raise `OddbitsError` if the maps would be read as images of `data` in the next run."""
    if Path(data).is_dir() and directory.resolve().is_relative_to(Path(data).resolve()):
        raise OddbitsError(f"{directory} would be read as part of {data}; choose another path")


def write_maps(chunks: Iterator[ChunkResult], directory: Path) -> Iterator[ChunkResult]:
    """Write `ID.npy` and `ID.png` for each readable image, and pass the chunks on."""
    palette = PALETTES["image"]
    for chunk in chunks:
        for sample_id, anomaly_map in zip(chunk.result.id, chunk.summary, strict=True):
            if anomaly_map is None:
                continue
            id_path = Path(str(sample_id))
            is_inside = not id_path.anchor and ".." not in id_path.parts
            path = directory / (id_path if is_inside else id_path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            values = resize_map(anomaly_map.values, anomaly_map.shape)
            np.save(f"{path}.npy", values)
            high = MAP_RANGE[1] if anomaly_map.is_calibrated else MAX_BITS
            indices = np.interp(values, (0, high), (0, len(palette) - 1)).round().astype(np.uint8)
            Image.fromarray(palette[indices]).save(f"{path}.png")
        yield chunk
