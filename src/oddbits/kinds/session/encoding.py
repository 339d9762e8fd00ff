"""The encoding of a log session: `uint16` symbols as `bytes`, between two end markers."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.numerics.ragged import pack

BOUNDARY = 0
"""The marker of a session's own start or end."""
CUT = 1
"""The marker of an end at which the input cuts the session off."""
UNKNOWN_EVENT = 2
FIRST_EVENT = 3
"""The symbol of the most frequent template. The others follow in order of frequency."""


class Violation:
    """The types of violated invariant, as the `invariants` model reports them to the kind."""

    NONE, RARE, TOO_MANY, TOO_FEW, UNEQUAL, IMPLIED, PRECEDENCE, TRANSITION = range(8)


class PackedSessions(NamedTuple):
    """N sessions as T concatenated symbols."""

    symbols: Array
    rows: Array
    """The session index of each symbol."""
    offsets: Array
    """The start of each session, followed by T."""

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        content, offsets = pack(batch)
        rows = np.repeat(np.arange(len(batch)), np.diff(offsets) // 2)
        return cls(content.view("<u2").astype(np.int64), rows, offsets // 2)

    def get_transitions(self) -> tuple[Array, Array, Array]:
        """Return the session index and both symbols of each adjacent pair without a `CUT`."""
        previous, following = self.symbols[:-1], self.symbols[1:]
        mask = (self.rows[:-1] == self.rows[1:]) & (previous != CUT) & (following != CUT)
        return self.rows[1:][mask], previous[mask], following[mask]


def encode_session(symbols: Iterable[int]) -> bytes:
    """Return the sample for `symbols`, which include both markers."""
    return np.fromiter(symbols, "<u2").tobytes()


def decode_session(sample: bytes) -> list[int]:
    """Return the symbols of a sample, with both markers."""
    symbols: list[int] = np.frombuffer(sample, "<u2").tolist()
    return symbols
