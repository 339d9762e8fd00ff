"""DNA reads."""

from oddbits.kinds.dna import codon, score
from oddbits.kinds.dna.kind import Dna

__all__ = ["Dna", "codon", "score"]
