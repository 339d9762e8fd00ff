"""The coarsest scale of a multiscale flow."""

from collections.abc import Collection
from dataclasses import dataclass

from oddbits.core.score import Choice, Evidence, Score, method
from oddbits.core.space import Array


@dataclass(eq=False)
class LastScale(Score, tag="score.last-scale"):
    """−c_last / D.

    >>> import numpy as np
    >>> LastScale("p")({"p.scales": np.array([[-9.0, -6.0]]), "dimensions": 2})
    array([3.])
    """

    model: str

    @property
    def needs(self) -> Collection[str]:
        return (f"{self.model}.scales",)

    def __call__(self, evidence: Evidence) -> Array:
        return -evidence[f"{self.model}.scales"][:, -1] / evidence["dimensions"]


@method("last-scale")
def last_scale(choice: Choice) -> Score:
    """A flow's log-likelihood at its coarsest scale, which depends least on smoothness.

    log p(x) = Σᵢ cᵢ, where cᵢ is the prior of the latents that are factored out at scale i plus
    that scale's log-determinants, and S = −c_last (Schirrmeister, Zhou, Ball and Zhang, 2020). It
    misses anomalies in fine detail, and equals the likelihood for images under 16 pixels a side.
    """
    return LastScale(choice.model)
