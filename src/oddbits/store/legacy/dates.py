"""Date columns of formats 1 and 2."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import DateColumn

_GMT_OFFSET = re.compile(r"(?:GMT|UTC)[+-]\d")


@dataclass(eq=False)
class PosixOffsetDateColumn(DateColumn, tag="legacy.dates.posix_offsets"):
    """Reads `GMT+2` as two hours behind UTC, as these models were fitted."""

    def _parse_timestamps(self, texts: Sequence[str], parser: CellParser) -> tuple[Array, Array]:
        local_times, offsets = super()._parse_timestamps(texts, parser)
        is_inverted = np.array([_GMT_OFFSET.search(text) is not None for text in texts], bool)
        return local_times, np.where(is_inverted, -offsets, offsets)
