"""The log encodings of formats 1 to 3."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import TextChunk
from oddbits.kinds.log.kind import Log
from oddbits.kinds.log.masking import MaskRules
from oddbits.kinds.sequence.lines import LineKind


@dataclass(eq=False)
class Format2Log(Log, tag="legacy.logs.format-2"):
    """Each line is a sample, and structured records are plain text."""

    mask_version: int = 2
    """With 1, host names and HTTP statuses are part of the template."""

    @property
    def _mask_rules(self) -> MaskRules:
        return MaskRules(masks_hosts=self.mask_version > 1, masks_statuses=self.mask_version > 1)

    def read_texts(self, data: Any, options: ReadOptions, is_training: bool) -> Iterator[TextChunk]:
        return LineKind.read_texts(self, data, options, is_training)

    def encode_texts(self, chunk: TextChunk) -> tuple[Batch, Array]:
        return LineKind.encode_texts(self, chunk)

    def _split_records(self, lines: Iterator[str]) -> Iterator[Iterable[str]]:
        return LineKind._split_records(self, lines)

    def _partition_file(self, path: Path) -> Sequence[Any]:
        return LineKind._partition_file(self, path)
