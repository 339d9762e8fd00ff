"""The set of templates that occur in the training log."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import learned


@dataclass(eq=False)
class KnownTemplates(Model, tag="model.templates"):
    """Whether a line's template occurs in the training log, however rarely.

    - `known` (N): 1 if it does, and otherwise 0.
    """

    name = "templates"
    forms = ("sequence",)
    supported_kinds = ("log",)
    quick = True

    checksums: Array = learned()
    """The sorted CRC-32 of each distinct template."""

    def gives(self, form: Form) -> Collection[str]:
        return ("known",)

    def likelihood(self, form: Form) -> Likelihood:
        return Likelihood.NONE

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        return replace(self, checksums=np.unique(_compute_checksums(batch)))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        checksums = _compute_checksums(batch)
        nearest = self.checksums.take(self.checksums.searchsorted(checksums), mode="clip")
        return {"known": (nearest == checksums).astype(np.float64)}


def _compute_checksums(batch: Batch) -> Array:
    return np.fromiter(map(zlib.crc32, batch), np.uint32, len(batch))
