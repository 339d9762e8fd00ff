"""Column types: the encoding of cells as features, and the formatting of features as text."""

from oddbits.kinds.table.columns.base import Column
from oddbits.kinds.table.columns.categorical import CategoricalColumn
from oddbits.kinds.table.columns.date import DateColumn
from oddbits.kinds.table.columns.interval import Interval
from oddbits.kinds.table.columns.numeric import NumericColumn

__all__ = ["CategoricalColumn", "Column", "DateColumn", "Interval", "NumericColumn"]
