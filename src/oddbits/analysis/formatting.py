"""Formatting of the values in text and JSON summaries."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddbits.core.result import Result
from oddbits.core.segments import format_segment

LISTED_SAMPLE_COUNT = 10


class Summary(ABC):
    """The result of an analysis. It prints as text, also at an interactive prompt."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the values that the command prints with `--json`."""

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return str(self)


def to_json_float(value: Any) -> float | None:
    """Return `value` as a float, or None if it is not finite, since JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def to_json_rows(ranking: Result) -> list[dict[str, Any]]:
    """Return the first `LISTED_SAMPLE_COUNT` samples as dictionaries of plain values."""
    names = "id", "score", "p_value", "flagged", "reason"
    return ranking[:LISTED_SAMPLE_COUNT].to_records(names)


def format_percent(fraction: float | None) -> str:
    """Format a fraction so that only 0 and 1 appear as 0% and 100%.

    >>> [format_percent(fraction) for fraction in (0.5, 0.012, 0.99999, 1, None)]
    ['50%', '1.2%', '99.9%', '100%', '-']
    """
    if fraction is None:
        return "-"
    if 0 < fraction < 0.05 or 0.99 < fraction < 1:
        return f"{min(max(fraction, 0.001), 0.999):.1%}"
    return f"{fraction:.0%}"


def format_table(*rows: Sequence[str]) -> str:
    """Format rows as indented, left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"  {'  '.join(map(str.ljust, row, widths, strict=False))}".rstrip() for row in rows
    )


def format_top_samples(ranking: Result) -> str:
    """Format the first `LISTED_SAMPLE_COUNT` samples as a table."""
    names = [] if ranking.segment is None else ["segment"]
    rows = (
        [
            str(row["id"]),
            *(format_segment(row[name]) for name in names),
            *(f"{row['score']:.4g}", f"{row['p_value']:.3g}", row["reason"]),
        ]
        for row in to_json_rows(ranking)
    )
    return "Highest scores:\n" + format_table(["id", *names, "score", "p", "reason"], *rows)


def describe_errors(error_count: int, unreadable: Result) -> str:
    """State the number of unreadable samples, and the id and error of the first."""
    return f"Could not read {error_count:,}, first {unreadable.id[0]}: {unreadable.reason[0]}"


def describe_subsample(count: int, total_count: int, error_count: int) -> str:
    """State that `count` of the `total_count` readable samples were evaluated."""
    subset = f"a random {count:,} of" if count < total_count else "all"
    errors = f"; {error_count:,} more could not be read" if error_count else ""
    return f"Evaluated on {subset} {total_count:,} samples{errors}."
