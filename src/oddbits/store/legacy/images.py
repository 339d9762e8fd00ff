"""The image kind of formats 1 and 2."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.io.images.color import convert_channels, is_grayscale
from oddbits.io.images.decoding import DecodeOptions
from oddbits.kinds.image import Images


@dataclass(eq=False)
class LegacyImages(Images, tag="legacy.images.kind"):
    """Decodes with `DecodeOptions.is_legacy`. If it is grayscale, it scores color by its luma."""

    @property
    def decode_options(self) -> DecodeOptions:
        return replace(super().decode_options, is_legacy=True)

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        should_warn = self.shape[2] == 1
        for chunk in self.decode_chunks(data):
            if should_warn and not is_grayscale(chunk.batch):
                should_warn = False
                warn("This model scores color images in grayscale; fit it again to flag color.")
            batch = convert_channels(chunk.batch, self.shape[2])
            raw_values = np.column_stack([chunk.raw_values, np.zeros(len(batch))])
            yield replace(chunk, batch=batch, raw_values=raw_values)
