"""Rows of tables, from files, arrays and data frames."""

from oddbits.kinds.table import score
from oddbits.kinds.table.kind import Table

__all__ = ["Table", "score"]
