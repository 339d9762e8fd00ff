"""The kinds whose samples are sequences of symbols: DNA reads, lines of text and log lines."""

from oddbits.kinds.sequence.dna import Dna
from oddbits.kinds.sequence.log import Log
from oddbits.kinds.sequence.text import Text

__all__ = ["Dna", "Log", "Text"]
