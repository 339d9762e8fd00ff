"""Feedback on reads."""

from oddbits.kinds.sequence.feedback import SequenceAdapter


class DnaAdapter(SequenceAdapter):
    kind_name = "dna"
