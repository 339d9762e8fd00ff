"""The text encoding of format 1."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from oddbits.core.space import Array, Batch
from oddbits.kinds.text.kind import Text
from oddbits.numerics.ragged import to_object_array


@dataclass(eq=False)
class VerbatimText(Text, tag="legacy.text.verbatim"):
    """A line keeps its case and its final punctuation."""

    def encode_lines(self, lines: Sequence[str]) -> Batch:
        return to_object_array(io.BytesIO("\n".join([*lines, ""]).encode()))

    def unmask_indices(self, lines: Sequence[str], indices: Array) -> Array:
        return indices
