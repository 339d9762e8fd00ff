"""The disagreement of an ensemble."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from oddbits.core.errors import validate_integer
from oddbits.core.score import Choice, Evidence, Score, method
from oddbits.core.space import Array


@dataclass(eq=False)
class Waic(Score, tag="score.waic"):
    """(−meanⱼ ℓⱼ + Varⱼ ℓⱼ) / D, where ℓⱼ is in nats per sample and Var is uncorrected.

    >>> Waic(["a", "b"])({"a.log_prob": [-1.0], "b.log_prob": [-5.0], "dimensions": 1})
    array([7.])
    """

    members: list[str]

    @property
    def needs(self) -> Collection[str]:
        return [f"{member}.log_prob" for member in self.members]

    def __call__(self, evidence: Evidence) -> Array:
        log_probs = np.array([evidence[key] for key in self.needs], np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            return (log_probs.var(0) - log_probs.mean(0)) / evidence["dimensions"]


@method("waic")
def waic(choice: Choice, members: int = 5) -> Score:
    """An ensemble's mean likelihood, minus a penalty where its members disagree.

    S = (−meanⱼ log pⱼ(x) + Varⱼ log pⱼ(x)) / D (Choi, Jang and Alemi, 2018). The members stand in
    for samples from the posterior over models. Neural members have their own seeds and train
    briefly at a constant learning rate, and other members have a random half of the training data.
    If the members agree on simple outliers, it fails as raw likelihood does.
    """
    member_count = validate_integer("members", members, 2, 32)
    return Waic([f"{choice.model}@{index + 1}" for index in range(member_count)])
