"""Categorical columns of formats 1 to 3."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddbits.core.space import Array
from oddbits.kinds.table.cell_parser import CellParser
from oddbits.kinds.table.columns import CategoricalColumn

LEVEL_COUNT = 250


@dataclass(eq=False)
class SharedLevelColumn(CategoricalColumn, tag="legacy.tables.shared_level"):
    """The categories from the last of `LEVEL_COUNT` levels onward share that level."""

    @property
    def levels(self) -> list[int]:
        return [LEVEL_COUNT]

    def parse_cell(self, cell: Any, parser: CellParser) -> float:
        return float(_merge_levels(np.array(super().parse_cell(cell, parser))))

    def parse_cells(self, cells: pl.Series, parser: CellParser) -> Array:
        return _merge_levels(super().parse_cells(cells, parser))

    def is_hashed(self, codes: Array, feature: int) -> Array | bool:
        return super().is_hashed(codes, feature) | (codes == LEVEL_COUNT - 1)


def _merge_levels(codes: Array) -> Array:
    return np.where(codes < np.inf, np.minimum(codes, LEVEL_COUNT - 1), codes)
