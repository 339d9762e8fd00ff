"""A model of the severity levels of log records."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.kinds.log.levels import LEVEL_REGEX, LEVELS, RANKS
from oddbits.numerics.ragged import find_distinct

LEVEL_PATTERN = re.compile(
    rf"\b{LEVEL_REGEX}\b|(?i:(?:(?<=[\[<:])|(?<=level=)){LEVEL_REGEX}(?=[\]> ]))".encode()
)
"""A level in upper case, or in any case if it is in brackets or follows `level=`."""
HEADER_LENGTH = 100
MIN_TAIL_FRACTION = 0.001
"""Added to each fraction, so that the surprisal of an unseen level does not grow with the data."""


@dataclass(eq=False)
class Severity(Model, tag="model.severity"):
    """How rarely a training record of a log is at least as severe as a new one.

    - `surprisal` (N): −log of that fraction, in nats. It is 0 below the level of a warning.
    """

    name = "severity"
    forms = ("sequence",)
    supported_kinds = ("log",)
    quick = True
    statistic_names = ("surprisal",)

    surprisals: Array = learned()
    """The value for each entry of `LEVELS`."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        fractions = (_find_ranks(batch)[:, None] >= np.arange(len(LEVELS))).mean(0)
        return replace(self, surprisals=np.log(1 / (fractions + MIN_TAIL_FRACTION)).clip(min=0))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        return {"surprisal": self.surprisals[_find_ranks(batch)]}


def _find_ranks(batch: Batch) -> Array:
    templates, indices = find_distinct(batch)
    return np.fromiter(map(_find_rank, templates), np.int64)[indices]


def _find_rank(template: bytes) -> int:
    match = LEVEL_PATTERN.search(template, 0, HEADER_LENGTH)
    return RANKS[match[0].upper().decode()] if match else 0
