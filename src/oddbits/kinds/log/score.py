"""The default score of logs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.score import Choice, Evidence, Score, default_score
from oddbits.core.space import Array
from oddbits.scores.likelihood import Statistic
from oddbits.scores.sequence import (
    FrequentSampleMask,
    combine_members,
    list_likelihood,
    list_ratios,
    normalize_by_length,
)


@dataclass(eq=False)
class LogScore(FrequentSampleMask, tag="score.log"):
    """The larger of the score of a line's template and the surprisal of its numbers.

    A template from the training log scores 0, however rare it was there: lines come in bursts, so
    its rate in training does not bound its later rate. A severe level adds to any other template.
    """

    number_weight: float = 2.5
    """About the norm of the template score's weights, which puts both on the same scale."""
    severity_weight: float = 1.5

    @property
    def needs(self) -> Collection[str]:
        return [*super().needs, "numbers.surprisal", "numbers.outlier", "severity.surprisal"]

    def __call__(self, evidence: Evidence) -> Array:
        number_scores = self.number_weight * evidence["numbers.surprisal"]
        if evidence[self.mask_key].all():
            return number_scores
        severity_scores = self.severity_weight * evidence["severity.surprisal"]
        template_scores = self.score(evidence) + severity_scores
        return np.maximum(np.where(evidence[self.mask_key], 0.0, template_scores), number_scores)

    def replace_score(self, score: Score) -> Self:
        return replace(self, score=score, number_weight=1.0)


@default_score("log")
def build_log_score(choice: Choice) -> Score:
    """Score the template as text, and the numbers by their ranges.

    The likelihood is not normalized by length, because a length bin holds few templates, and one
    burst can distort it. The topic model has little weight: it gives every new name in a template
    the same score, which grows with the training set, so a refit would flag all such lines.
    """
    members = normalize_by_length([*list_ratios(choice), (Statistic("topics.incoherence"), 0.5)])
    return LogScore(combine_members(list_likelihood(choice, 1.0) + members), "templates.known")
