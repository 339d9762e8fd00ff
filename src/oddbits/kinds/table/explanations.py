"""The reason for a flagged row."""

import math
from collections.abc import Callable, Sequence
from itertools import starmap

import numpy as np

from oddbits.core.space import Array
from oddbits.io.tables.names import format_list
from oddbits.kinds.table.columns import CategoricalColumn, Column
from oddbits.numerics.histograms import MIN_COUNT

MIN_SURPRISAL = math.log(100)
"""The surprisal, in nats, of a cell with a conditional tail probability of 1%."""
MIN_INVALID_SURPRISAL = math.log(20)
"""Above this, an invalid cell is listed first. Below it, invalid cells are usual in its column."""
UNSEEN_SURPRISAL = -math.log(MIN_COUNT)
"""Above this, no training cell of the column was encoded as invalid."""
MAX_CELL_COUNT = 3

type Feature = tuple[Column, int]


def explain_rows(
    features: Sequence[Feature],
    rows: Array,
    surprisals: Array,
    typical: Array,
    get_text: Callable[[int, Column], str],
) -> list[str]:
    """Describe the most surprising cells of each of N×D `rows`.

    `get_text` returns the original text of a cell, given its row index and its column.
    """
    weights = np.where(np.isinf(rows) & (surprisals > MIN_INVALID_SURPRISAL), np.inf, surprisals)
    rankings = np.argsort(-weights, kind="stable")[:, : 3 * MAX_CELL_COUNT]
    outlying_counts = (weights >= MIN_SURPRISAL).sum(1).tolist()

    def explain_cell(row: int, index: int) -> str:
        (column, feature), code = features[index], rows.item(row, index)
        if math.isinf(code):
            reason = column.explain_invalid(get_text(row, column))
            # Rare training categories are encoded as invalid too, which then has a probability.
            if isinstance(column, CategoricalColumn) and surprisals[row, index] < UNSEEN_SURPRISAL:
                return f"{reason}, or too rarely to be stored"
            return reason
        return column.explain_unusual(
            get_text(row, column), code, typical[row, index].tolist(), feature
        )

    def explain_row(row: int, ranking: list[int]) -> str:
        ranks: dict[str, int] = {}
        for rank, index in enumerate(ranking):
            ranks.setdefault(features[index][0].name, rank)
            if len(ranks) == MAX_CELL_COUNT:
                break
        if outlying_counts[row] or len(ranks) == 1:
            count = max(outlying_counts[row], 1)
            return ". ".join(
                [explain_cell(row, ranking[rank]) for rank in ranks.values() if rank < count]
            )
        names = format_list(list(ranks))
        return f"no single cell stands out, but the combination is unusual, mainly of {names}"

    return list(starmap(explain_row, enumerate(rankings.tolist())))
