"""The block of rows with consistent cell types, from which the layout of a file follows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from oddbits.io.tables.parsing import CellType, classify_cell

type Row = Sequence[str]

MAX_TYPED_COLUMN_COUNT = 100
MAX_VOTING_ROW_COUNT = 100
MIN_RUN_LENGTH = 3
"""Fewer typed rows above a header are metadata."""


@dataclass(frozen=True)
class Block:
    """The shape of the data among the first non-blank rows of a file."""

    rows: Sequence[Row]
    width: int
    """The typical number of cells."""
    column_types: dict[int, CellType]
    """The columns of numbers or dates, by index."""
    filled_count: int
    """The typical number of cells that are not empty."""

    @classmethod
    def find(cls, rows: Sequence[Row]) -> Block:
        """Take the width and types that most values agree with, since titles have few values."""
        sample = rows[:: len(rows) // MAX_VOTING_ROW_COUNT + 1 | 1]  # Rows may alternate.
        types = [tuple(map(classify_cell, row[:MAX_TYPED_COLUMN_COUNT])) for row in sample]
        patterns = Counter(zip(map(len, sample), types, strict=True))
        weights = {key: n * sum(map(CellType.is_value, key[1])) for key, n in patterns.items()}
        widths: Counter[int] = Counter()
        for key, count in patterns.items():
            widths[key[0]] += (count + weights[key]) * (1 + (key[0] > 1))
        width = max(widths, key=lambda width: (widths[width], width))
        column_types = {}
        keys = [key for key in patterns if key[0] == width]
        for index in range(min(width, MAX_TYPED_COLUMN_COUNT)):
            votes: Counter[CellType] = Counter()
            for key in keys:
                votes[key[1][index]] += 2 * weights[key] + patterns[key]
            votes[CellType.MISSING] = 0
            if (cell_type := max(votes, key=votes.__getitem__)).is_value():
                column_types[index] = cell_type
        filled_counts = sorted(count_filled(row) for row in sample if len(row) == width)
        return cls(rows, width, column_types, filled_counts[3 * len(filled_counts) // 4])

    def compare_types(self, row: Row) -> tuple[int, int]:
        """Return how many cells of `row` have their column's type, and how many have another."""
        match_count = mismatch_count = 0
        for index, expected in self.column_types.items():
            if index < len(row) and (actual := classify_cell(row[index])) != CellType.MISSING:
                match_count += actual == expected
                mismatch_count += actual != expected
        return match_count, mismatch_count

    def is_full(self, row: Row) -> bool:
        """Return whether `row` is as wide as the data, and is no title that separators pad."""
        is_padded = count_filled(row) <= min(2, self.filled_count / 2)
        is_text = classify_cell(row[0]) == CellType.WORD
        return len(row) >= self.width and not (is_padded and is_text)

    def find_recurrences(self, index: int) -> list[int]:
        """Return the columns in which the word of row `index` recurs in the data below it.

        A rare repeat of the whole row, as in concatenated files, does not count.
        """
        row, body = self.rows[index], self.rows[max(index + 1, self.start) :]
        if body.count(row) <= max(len(body) / 10, bool(self.column_types)):
            body = [other for other in body if other != row]
        return [
            column
            for column, cell in enumerate(row[:MAX_TYPED_COLUMN_COUNT])
            if classify_cell(cell) == CellType.WORD
            and cell.strip().lower()
            in {other[column].strip().lower() for other in body if len(other) > column}
        ]

    @cached_property
    def start(self) -> int:
        """The index of the first row that is certainly data, or else of the first full row."""
        run_length = MIN_RUN_LENGTH if len(self.column_types) > 1 else 1
        run: list[int] = []
        longest_run = run
        for index, row in enumerate(self.rows if self.column_types else ()):
            match_count, mismatch_count = self.compare_types(row)
            if match_count > 3 * mismatch_count and self.is_full(row):
                run.append(index)
                longest_run = max(longest_run, run, key=len)
                if len(run) == run_length:
                    break
            elif mismatch_count > match_count and len(set(row)) > self.width / 2:
                run = []
        full_indices = (index for index, row in enumerate(self.rows) if self.is_full(row))
        return longest_run[0] if longest_run else next(full_indices, 0)


def count_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))
