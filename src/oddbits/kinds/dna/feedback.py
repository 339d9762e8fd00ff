"""Feedback on reads."""

from oddbits.core.space import Array, Batch
from oddbits.kinds.sequence.feedback import SequenceAdapter
from oddbits.numerics.bases import reverse_complement
from oddbits.numerics.ragged import to_object_array


class DnaAdapter(SequenceAdapter):
    kind_name = "dna"

    def count_ngrams(self, batch: Batch) -> Array:
        """Count both strands, because one base can change which of them is canonical."""
        complements = to_object_array(map(reverse_complement, batch))
        return super().count_ngrams(batch) + super().count_ngrams(complements)
