"""The pretrained encoders of formats 1 and 2, which read fewer configuration files."""

__lazy_modules__ = [
    "oddbits.models.pretrained.image_encoder",
    "oddbits.models.pretrained.text_encoder",
]

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from oddbits.models.pretrained import Pretrained
from oddbits.models.pretrained.image_encoder import ImageEncoder, read_normalization
from oddbits.models.pretrained.text_encoder import TextConfig, TextEncoder
from oddbits.nn.hub import FILE_PATTERNS, WeightsReference


@dataclass(eq=False)
class LegacyWeightsReference(WeightsReference, tag="legacy.pretrained.weights-reference"):
    """Its digest does not cover the files that format 3 added."""

    file_patterns: ClassVar = FILE_PATTERNS[: FILE_PATTERNS.index("processor_config.json")]


@dataclass(eq=False)
class LegacyPretrained(Pretrained, tag="legacy.pretrained.model"):
    """Reads only `pooling_mode_cls_token`, `image_mean` and `image_std`."""

    def _load_text_encoder(self, directory: Path) -> TextEncoder:
        uses_cls = TextConfig.from_directory(directory).pooling.get("pooling_mode_cls_token")
        return TextEncoder(directory, TextConfig({"pooling_mode_cls_token": uses_cls}, {}, []))

    def _load_image_encoder(self, directory: Path, side: int) -> ImageEncoder:
        return ImageEncoder(directory, side, read_normalization(directory))
