"""Corruptions of log sessions, for `check`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from oddbits.core.kind import Corruption
from oddbits.core.space import Batch
from oddbits.kinds.session.encoding import UNKNOWN_EVENT, decode_session, encode_session
from oddbits.numerics.ragged import to_object_array

type Edit = Callable[[list[int], int], list[int]]
"""Changes the events of a session at a random index."""


def _apply_edit(edit: Edit, batch: Batch, rng: np.random.Generator) -> Batch:
    def corrupt_session(sample: bytes) -> bytes:
        start, *events, end = decode_session(sample)
        edited = edit(events, int(rng.integers(len(events))))
        return encode_session([start, *(edited or events), end])

    return to_object_array(map(corrupt_session, batch))


def _drop_event(events: list[int], index: int) -> list[int]:
    return events[:index] + events[index + 1 :]


def _truncate_events(events: list[int], index: int) -> list[int]:
    return events[: max(index, 1)]


def _repeat_event(events: list[int], index: int) -> list[int]:
    return events[:index] + events[index : index + 1] * 10 + events[index:]


def _insert_event(events: list[int], index: int) -> list[int]:
    return [*events[:index], UNKNOWN_EVENT, *events[index:]]


def _rotate_events(events: list[int], index: int) -> list[int]:
    return events[max(index, 1) :] + events[: max(index, 1)]


CORRUPTIONS = [
    Corruption("one event missing", "simpler", partial(_apply_edit, _drop_event)),
    Corruption("stopped early", "simpler", partial(_apply_edit, _truncate_events)),
    Corruption("one event repeated", "simpler", partial(_apply_edit, _repeat_event)),
    Corruption("unknown event", "more complex", partial(_apply_edit, _insert_event), is_gross=True),
    Corruption("events reordered", "rearranged", partial(_apply_edit, _rotate_events)),
]
