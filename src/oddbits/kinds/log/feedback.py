"""Feedback on the records of a log."""

from collections.abc import Sequence
from typing import Any

from oddbits.kinds.sequence.feedback import SequenceAdapter


class LogAdapter(SequenceAdapter):
    kind_name = "log"

    def get_texts(self, chunk: Any) -> Sequence[str]:
        return chunk.originals.tolist()
