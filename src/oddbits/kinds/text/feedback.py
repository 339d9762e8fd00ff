"""Feedback on lines of text."""

from oddbits.kinds.sequence.feedback import SequenceAdapter


class TextAdapter(SequenceAdapter):
    kind_name = "text"
