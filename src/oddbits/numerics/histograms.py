"""A normalized discrete distribution for each column of a table."""

__lazy_modules__ = ["oddbits.numerics.table_kernels"]

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.numerics.table_kernels import round_cells, search_columns

MAX_MAGNITUDE = 1e60
"""Steps are clipped to this magnitude, so that no cell probability underflows."""
MIN_COUNT = 1e-6
"""The pseudo-count of an event that did not occur in the training rows."""
MAX_BIN_COUNT = 40
TYPICAL_QUANTILES = np.array([0.05, 0.5, 0.95])


@dataclass(eq=False)
class Histograms(Stored, tag="histograms"):
    """Counts cells in integer steps of their column's resolution.

    The slots of all columns are concatenated. Each column has these slots: below its range, the
    bins, above its range, missing, and invalid. A bin is uniform over its steps; a category or a
    frequent value has its own bin. The fraction of a tail's mass more than d steps outside the
    range is (tail_scale / (tail_scale + d))².
    """

    origin: Array
    """The median of each column, which is step 0."""
    resolution: Array
    constant: Array
    tail_scale: Array
    column_offsets: Array
    """The index of the first slot of each column, followed by the slot count."""
    starts: Array
    """The first step of each slot."""
    mass: Array
    surprisal: Array
    """−log of the total mass of the slots that are at most as probable as each slot."""

    @classmethod
    def fit(cls, rows: Array, levels: Array, resolution: Array) -> Self:
        resolution = np.where(levels > 0, 1.0, resolution)
        columns = np.sort(np.where(np.isinf(rows), np.inf, rows).T.copy())
        finite_counts, column_indices = np.isfinite(columns).sum(1), np.arange(len(levels))
        origin = np.where(
            (levels == 0) & (finite_counts > 0), columns[column_indices, finite_counts // 2], 0
        )
        constant = (levels == 0) & (columns[:, 0] == columns[column_indices, finite_counts - 1])
        cells = np.ascontiguousarray(columns.T, np.float64)
        steps = round_cells(cells, origin, resolution, np.zeros_like(constant), MAX_MAGNITUDE).T
        tail_scale, *slots = zip(*map(_fit_slots, steps, levels, strict=False), strict=True)
        column_offsets = np.cumsum([0, *map(len, slots[0])])
        starts, mass, surprisal = map(np.concatenate, slots)
        return cls(
            origin,
            resolution,
            constant,
            np.array(tail_scale),
            column_offsets,
            starts,
            mass,
            surprisal,
        )

    def to_steps(self, rows: Array) -> Array:
        """Convert N×D cells to integer steps. Any change in a constant column is at least 1."""
        cells = np.ascontiguousarray(rows, np.float64)
        return round_cells(cells, self.origin, self.resolution, self.constant, MAX_MAGNITUDE)

    def from_steps(self, steps: Array) -> Array:
        """Invert `to_steps`."""
        return self.origin + steps * self.resolution

    def evaluate(self, steps: Array) -> tuple[Array, Array]:
        """Return N×D probabilities, and N×D surprisals −log Pr(an equally improbable cell)."""
        slots = self._find_slots(steps)
        probability, surprisal = self._probability.take(slots), self.surprisal.take(slots)
        if len(outside := np.flatnonzero(self._outside.take(slots))):
            columns, values = outside % steps.shape[1], steps.flat[outside]
            excess = np.maximum(self.lowest[columns] - values, values - self.highest[columns])
            decay = 1 / (1 + (excess.clip(min=1) - 1) / self.tail_scale[columns])
            drop = decay / (self.tail_scale[columns] + decay)
            probability.flat[outside] *= decay**2 * drop * (2 - drop)
            # Surprisal grows faster than the code length, so a distant cell outranks all others.
            surprisal.flat[outside] += 6 * np.log1p((1 / decay - 1) / 3)
        return probability, surprisal

    def compute_quantiles(self, column: int, fractions: Array) -> Array:
        """Return the steps at these cumulative fractions, with missing and invalid last."""
        start, end = self.column_offsets[column : column + 2]
        total = self.mass[start:end].cumsum()
        index = np.searchsorted(total[:-1], fractions, side="right")
        slots = start + index
        remainder = ((total[index] - fractions) / self.mass[slots]).clip(1e-12, 1)
        excess = 1 + np.floor(self.tail_scale[column] * (remainder**-0.5 - 1))
        return np.select(
            [slots == start, slots == end - 3, slots == end - 2, slots == end - 1],
            [self.lowest[column] - excess, self.highest[column] + excess, np.nan, np.inf],
            self.starts[slots] + np.floor((1 - remainder) * self._widths[slots]),
        )

    @cached_property
    def lowest(self) -> Array:
        return self.starts[self.column_offsets[:-1] + 1]

    @cached_property
    def highest(self) -> Array:
        return self.starts[self.column_offsets[1:] - 3] - 1

    @cached_property
    def present(self) -> Array:
        """The probability that a column holds a value."""
        return 1 - self.mass[self.column_offsets[1:] - 2] - self.mass[self.column_offsets[1:] - 1]

    def _find_slots(self, steps: Array) -> Array:
        above = self.column_offsets[1:] - 3
        slots = search_columns(
            self.starts, self.column_offsets[:-1], above, np.ascontiguousarray(steps)
        )
        if not (finite := np.isfinite(steps)).all():
            slots = np.where(finite, slots, above + 1 + np.isinf(steps))
        return slots

    @cached_property
    def _outside(self) -> Array:
        return np.isin(
            np.arange(len(self.mass)), [self.column_offsets[:-1], self.column_offsets[1:] - 3]
        )

    @cached_property
    def _widths(self) -> Array:
        return _compute_widths(self.starts)

    @cached_property
    def _probability(self) -> Array:
        return self.mass / self._widths


def _compute_widths(starts: Array) -> Array:
    """Return the step count of each bin, and 1 for the slots whose start or end is NaN."""
    return np.fmax(np.append(starts[1:] - starts[:-1], 1), 1)


def _fit_slots(cells: Array, levels: int) -> tuple[float, Array, Array, Array]:
    """Return the tail scale and each slot's start, mass and surprisal, from sorted steps."""
    values = cells[np.isfinite(cells)]
    edges, counts, tail_scale = (
        _count_categories(values, levels) if levels else _bin_numbers(values)
    )
    invalid_count = np.count_nonzero(np.isinf(cells))
    missing_count = len(cells) - len(values) - invalid_count
    # Good–Turing: the singleton count estimates the unseen mass, unless it is negligible.
    if levels and (singleton_count := np.count_nonzero(counts == 1)) > max(1, len(cells) / 300):
        invalid_count += singleton_count
        counts[1:-1] += (counts[1:-1] < 1) * singleton_count / levels
    starts = np.concatenate([[np.nan], edges, [np.nan, np.nan]])
    mass = np.append(counts, [missing_count + MIN_COUNT, invalid_count + MIN_COUNT])
    mass /= mass.sum()
    return tail_scale, starts, mass, _compute_surprisals(mass, _compute_widths(starts))


def _compute_surprisals(mass: Array, widths: Array) -> Array:
    """Rank the bins by their probability per step. The two tails count as one event."""
    probability = np.concatenate([[0], (mass / widths)[1:-3], [0]])
    order = np.argsort(probability)
    tail_mass = mass[order].cumsum()[
        np.searchsorted(probability[order], probability, side="right") - 1
    ]
    tail_mass[[0, -1]] = 2 * mass[[0, -3]]
    return -np.log(np.append(tail_mass, mass[-2:]).clip(max=1))


def _count_categories(values: Array, levels: int) -> tuple[Array, Array, float]:
    counts = np.bincount(values.astype(np.intp), minlength=levels)
    return np.arange(levels + 1.0), np.concatenate([[1e-30], counts.clip(MIN_COUNT), [1e-30]]), 1.0


def _bin_numbers(values: Array) -> tuple[Array, Array, float]:
    """Put edges at even ranks, more densely in the tails, and around frequent values."""
    if not (count := len(values)):
        return np.arange(2.0), np.full(3, MIN_COUNT), 1.0
    spacing = max(count // MAX_BIN_COUNT, math.isqrt(count) + 1, 4)
    tail = 4 ** np.arange(1, math.ceil(math.log(spacing, 4)))
    cuts = values[np.concatenate([np.arange(0, count - spacing // 2, spacing), tail, -tail, [0]])]
    repeats = spacing // 2
    ends = np.append(values[repeats:][values[repeats:] == values[:-repeats]], values[-1])
    ends = ends[np.append(ends[1:] > ends[:-1], True)]
    after = np.maximum(ends + 1, np.nextafter(ends, np.inf))
    edges = np.unique(np.concatenate([cuts, ends[:-1], after]))
    indices = np.searchsorted(values, edges)
    counts = np.maximum(indices[1:] - indices[:-1], 0.1)
    # A new extreme has probability 1/(n + 1), but a repeated extreme is likely to be a bound.
    ties = np.array(
        [values.searchsorted(values[0], "right"), count - values.searchsorted(values[-1])]
    )
    below, above = (
        np.maximum(1.0 / ties**2, MIN_COUNT) if values[0] < values[-1] else (MIN_COUNT, MIN_COUNT)
    )
    inner = values[count // 100 : count - count // 100][[0, -1]]
    gaps = values[min(1, count - 1)] - values[0], values[-1] - values[max(count - 2, 0)]
    tail_scale = max(np.ptp(inner) / min(8, count / 4), *gaps, 1.0)
    return edges, np.concatenate([[below], counts, [above]]), tail_scale
