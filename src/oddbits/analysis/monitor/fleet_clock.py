"""The time that a fleet's stream has reached, against which a series is found to have vanished."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from oddbits.core.space import Array


@dataclass
class FleetClock:
    """Advances to a series' previous time whenever the stream returns to that series.

    All other series have then had their turn, so it holds for rows that are interleaved by time,
    and for batches that are sorted by series. While the rows alternate, every row is a return.
    """

    seconds: float = -math.inf
    last_seconds: dict[str, float] = field(default_factory=dict)
    """The time of each series' latest row."""
    silence_starts: dict[str, float] = field(default_factory=dict)
    """The later of that and the clock at that row. It is infinite once the silence is reported."""
    last_name: str | None = None
    has_switched: bool = False
    """Whether the latest row followed one of another series."""
    is_alternating: bool = False

    def advance(
        self, seconds: Array, indices: Mapping[str, Array], timeouts: Mapping[str, float]
    ) -> Iterator[tuple[str, int, float]]:
        """Add N rows. Yield each series that exceeds its timeout, the row, and the silent seconds.

        Args:
            seconds: The N timestamps, or NaN.
            indices: The rows of each series.
            timeouts: The timeout of each series that is expected to have rows.
        """
        clock = self._compute_times(seconds, indices)
        if not self.last_seconds and np.isfinite(seconds).any():
            self.silence_starts = dict.fromkeys(timeouts, float(seconds[np.isfinite(seconds)][0]))
        starts, no_rows = np.fmax(seconds, clock), np.zeros(0, np.int64)
        for name, timeout in timeouts.items():
            rows, start = indices.get(name, no_rows), self.silence_starts.get(name, math.inf)
            if not len(rows) and clock[-1] <= start + timeout:
                continue
            own_starts = np.append(start, np.where(starts[rows] > -np.inf, starts[rows], np.inf))
            due_rows = clock.searchsorted(own_starts + timeout, "right")
            is_silent = due_rows < np.append(rows, len(seconds))
            for row, start in zip(due_rows[is_silent], own_starts[is_silent], strict=True):
                yield name, int(row), float(clock[row] - start)
            self.silence_starts[name] = math.inf if is_silent[-1] else float(own_starts[-1])
        if self.last_seconds or np.isfinite(seconds).any():
            self.last_seconds |= {name: float(seconds[rows[-1]]) for name, rows in indices.items()}

    def _compute_times(self, seconds: Array, indices: Mapping[str, Array]) -> Array:
        """Return the clock at each row."""
        previous, is_switch = np.empty(len(seconds)), np.empty(len(seconds), bool)
        for name, rows in indices.items():
            previous[rows] = np.append(self.last_seconds.get(name, np.nan), seconds[rows[:-1]])
            is_switch[rows] = np.diff(rows, prepend=-1 if name == self.last_name else -2) > 1
        is_later = seconds > previous
        alternates = is_switch & is_later & np.append(self.has_switched, is_switch[:-1])
        switches = np.maximum.accumulate(np.arange(1, len(seconds) + 1) * is_switch)
        is_alternating = np.append(self.is_alternating, alternates)[switches]
        times = np.where(is_later & (is_switch | is_alternating), previous, self.seconds)
        clock = np.maximum.accumulate(times.clip(min=self.seconds))
        self.last_name = max(indices, key=lambda name: indices[name][-1])
        self.has_switched, self.is_alternating = bool(is_switch[-1]), bool(is_alternating[-1])
        self.seconds = float(clock[-1])
        return clock
