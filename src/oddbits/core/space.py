"""The layout of encoded samples, which is all that a model knows about a kind."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddbits.core.stored import Stored

type Array = NDArray[Any]
type Batch = NDArray[Any]
"""Encoded samples along the first axis, laid out as their `Space` describes."""

type Form = str
"""The name of a batch layout: `image`, `table`, `sequence`, or one that a new kind defines."""

UNSEEN_CATEGORY = "(unseen)"
"""The decoded text of an invalid cell in a column of categories."""


@dataclass(eq=False)
class Space(Stored, tag="space"):
    """The layout of a batch of N samples.

    - `image`: N×H×W×C `uint8`.
    - `table`: N×D `float64`. NaN is a missing cell, and +inf an invalid one (an unseen category,
      or text in a numeric column). A column with `levels` > 0 holds category indices below that
      count. Any other column holds numbers recorded in steps of `resolution`.
    - `sequence`: N `bytes` objects, in which each byte is a symbol below `levels[0]`.
    """

    form: Form
    shape: tuple[int, ...] = ()
    levels: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    resolution: Array = field(default_factory=lambda: np.zeros(0))

    def dimensions(self, batch: Batch) -> Array:
        """Return the number of pixel values, columns or symbols of each sample."""
        if self.form == "sequence":
            return np.maximum(np.fromiter(map(len, batch.tolist()), np.int64, len(batch)), 1.0)
        return np.full(len(batch), float(math.prod(self.shape)))
