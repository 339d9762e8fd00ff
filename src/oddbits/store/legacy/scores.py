"""Scores that only files of formats 1 and 2 hold."""

from dataclasses import dataclass

from oddbits.scores.combination import Combination


@dataclass(eq=False)
class InSampleCombination(Combination, tag="legacy.scores.in-sample-combination"):
    """A combination whose tails were estimated on the samples that its members were fitted on."""
