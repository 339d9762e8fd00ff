"""Lines of text, in any script."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import TextChunk, read_head, read_text_chunks
from oddbits.kinds.sequence.lines import UNDECODED_PATTERN, LineKind
from oddbits.kinds.text.chat import extract_transcript, is_chat
from oddbits.numerics.ragged import get_lengths, to_object_array

FINAL_PUNCTUATION = " .?!,;:…。．？！؟।"
MAX_PUNCTUATION_LENGTH = 6
"""Only this many final characters are removed, so that a long run of them can be flagged."""


@dataclass(eq=False)
class Text(LineKind, tag="kind.text"):
    """A line is encoded in lower case, without its final punctuation."""

    name = "text"
    fits_in_one_pass = True
    span_penalty = 1.5

    is_chat: bool = False
    """Whether a JSON line with a `messages` list stands for the text of its messages."""

    @classmethod
    def match_input(cls, data: Any) -> int:
        _, lines = read_head(data)
        if is_chat(lines):
            return 4  # Any file in JSON Lines is a certain match for a table.
        return int(bool(lines) and not any(map(UNDECODED_PATTERN.search, lines)))

    @classmethod
    def create_reader(cls, data: Any, options: ReadOptions) -> Self:
        return replace(super().create_reader(data, options), is_chat=is_chat(read_head(data)[1]))

    def read_texts(self, data: Any, options: ReadOptions, is_training: bool) -> Iterator[TextChunk]:
        if options.segment and not options.column:
            raise OddbitsError(
                f"segments of text need a table with the column {options.segment[0]}, whose "
                "--column holds the text"
            )
        for chunk in read_text_chunks(data, options, parses_json=self.is_chat):
            if self.is_chat:
                chunk = replace(chunk, texts=list(map(extract_transcript, chunk.texts)))
            yield chunk

    def encode_lines(self, lines: Sequence[str]) -> Batch:
        starts, ends = _find_contents(lines)
        slices = map(slice, starts.tolist(), ends.tolist(), strict=True)
        text = "\n".join([*map(str.__getitem__, lines, slices, strict=True), ""])
        # "İ" is the only character whose lower case is longer, which would shift the indices.
        return to_object_array(io.BytesIO(text.replace("İ", "i").lower().encode()))

    def unmask_indices(self, lines: Sequence[str], indices: Array) -> Array:
        starts, ends = (bounds[:, None] for bounds in _find_contents(lines))
        shifted = np.where(indices > 0, starts + indices, 0)
        return np.where(starts + indices == ends, get_lengths(lines)[:, None], shifted)


def _find_contents(lines: Sequence[str]) -> tuple[Array, Array]:
    """Return the start and the end of each line without its sentence punctuation."""
    starts = np.fromiter(map(str.startswith, lines, repeat(("¿", "¡"))), np.int64, len(lines))
    lengths, stripped = get_lengths(lines), map(str.rstrip, lines, repeat(FINAL_PUNCTUATION))
    ends = np.maximum(get_lengths(list(stripped)), lengths - MAX_PUNCTUATION_LENGTH)
    is_trimmed = starts < ends
    return starts * is_trimmed, np.where(is_trimmed, ends, lengths)
