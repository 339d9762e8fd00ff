"""The segment names of a table's rows."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from oddbits.core.segments import join_segment_names
from oddbits.core.space import Array
from oddbits.io.tables.parsing import format_cell

INTEGRAL_PATTERN = re.compile(r"^(-?\d+)\.0$")


def format_segment_names(columns: Iterable[Sequence[Any]]) -> Array:
    """Return each row's segment name, given its cell in each of the `segment` columns.

    >>> format_segment_names([[3, 3.0, "3.0", " eu ", None]]).tolist()
    ['3', '3', '3', 'eu', '']
    """
    return join_segment_names(list(map(_format_column, columns)))


def _format_column(cells: Sequence[Any]) -> Iterable[str]:
    try:
        distinct = set(cells)
    except TypeError:  # A cell holds a list.
        distinct = set(cells := list(map(format_cell, cells)))
    texts = {cell: INTEGRAL_PATTERN.sub(r"\1", format_cell(cell)) for cell in distinct}
    return map(texts.__getitem__, cells)
