"""Raw likelihood, and the likelihood ratio to any reference."""

from collections.abc import Collection
from dataclasses import dataclass

from oddbits.core.score import Choice, Evidence, Score, method
from oddbits.core.space import Array


@dataclass(eq=False)
class Statistic(Score, tag="score.statistic"):
    """The statistic named by `key`, multiplied by `sign`."""

    key: str
    sign: float = 1.0

    @property
    def needs(self) -> Collection[str]:
        return (self.key,)

    def __call__(self, evidence: Evidence) -> Array:
        return self.sign * evidence[self.key]


@dataclass(eq=False)
class Ratio(Score, tag="score.ratio"):
    """(log r(x) − log p(x)) / D, in nats per dimension. With no reference, r is constant.

    On data from Q its mean is (KL(Q‖P) − KL(Q‖R)) / D, in which Q's entropy has cancelled.

    >>> import numpy as np
    >>> Ratio("p", "r")({"p.log_prob": np.array([-6.0]), "r.log_prob": -2.0, "dimensions": 2})
    array([2.])
    """

    model: str
    reference: str | None = None

    @property
    def needs(self) -> Collection[str]:
        return tuple(f"{source}.log_prob" for source in (self.model, self.reference) if source)

    def __call__(self, evidence: Evidence) -> Array:
        reference = evidence[f"{self.reference}.log_prob"] if self.reference else 0.0
        return (reference - evidence[f"{self.model}.log_prob"]) / evidence["dimensions"]


@method("likelihood")
def likelihood(choice: Choice) -> Score:
    """Raw likelihood, −log p(x) per dimension. It prefers simple outliers to inliers.

    Its mean on data from Q is KL(Q‖P) + H[Q], and low entropy can outweigh any divergence (Caterini
    and Loaiza-Ganem, 2021).
    """
    return Ratio(choice.model)
