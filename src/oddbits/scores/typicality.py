"""The typicality test, for one sample and for a batch."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from oddbits.core.errors import OddbitsError, validate_integer, validate_number
from oddbits.core.score import Choice, Evidence, Examples, Score, method
from oddbits.core.space import Array
from oddbits.core.stored import learned
from oddbits.scores._winsorize import winsorize
from oddbits.scores.likelihood import Ratio

MAX_RESAMPLE_COUNT = 1_000_000


@dataclass(eq=False)
class Typicality(Score, tag="score.typicality"):
    """The absolute deviation of a score from its mean on inliers."""

    score: Score
    entropy: float = learned()

    @property
    def needs(self) -> Collection[str]:
        return self.score.needs

    def fit(self, examples: Examples) -> Self:
        return replace(self, entropy=float(winsorize(self.score(examples.normal)).mean()))

    def __call__(self, evidence: Evidence) -> Array:
        return np.abs(self.score(evidence) - self.entropy)


@method("typicality")
def typicality(choice: Choice) -> Score:
    """How far the code length is from the typical one, in either direction.

    S = |−log p(x) / D − Ĥ| (Nalisnick, Matsukawa, Teh and Lakshminarayanan, 2019). Ĥ is the mean on
    held-out inliers, since overfitting biases the mean on training samples. Outliers with a typical
    code length go undetected.
    """
    return Typicality(Ratio(choice.model))


@dataclass(frozen=True)
class BatchTypicality:
    """The result of `batch_typicality`. The batch is `atypical` if `distance` > `threshold`."""

    distance: float
    """The absolute difference between the mean code lengths of the batch and the inliers."""
    threshold: float
    p_value: float

    @property
    def atypical(self) -> bool:
        return self.distance > self.threshold


def batch_typicality(
    normal: ArrayLike, batch: ArrayLike, alpha: float = 0.01, resamples: int = 5_000, seed: int = 0
) -> BatchTypicality:
    """Test a batch's mean code length against that of held-out inliers.

    The threshold is a quantile over bootstrap batches of the same size. The inlier mean is also
    resampled, since its own error would otherwise reject every large batch.

    Args:
        normal: The code length of each of at least 8 inliers, such as `Result.model_bits`.
        batch: The code length of each sample of the batch.
        alpha: The significance level.
        resamples: The number of bootstrap batches.
        seed: The seed of the bootstrap.

    >>> lengths = np.random.default_rng(0).normal(3, 0.5, 1000)
    >>> batch_typicality(lengths, [2.5] * 25).atypical, batch_typicality(lengths, [2.5]).atypical
    (True, False)
    """
    normal, batch = _validate_lengths("normal", normal, 8), _validate_lengths("batch", batch, 1)
    validate_integer("resamples", resamples, 1, MAX_RESAMPLE_COUNT)
    tail_count = int(
        validate_number("alpha", alpha, 1 / (resamples + 1), 0.5) * (resamples + 1) + 1e-9
    )
    rng = np.random.default_rng(seed)

    def resample_mean(count: int) -> float:
        return normal[rng.integers(len(normal), size=count)].mean()

    null_distances = np.sort(
        [abs(resample_mean(len(batch)) - resample_mean(len(normal))) for _ in range(resamples)]
    )
    null_distances += 1e-12 * np.abs(normal).max()  # rounding must not break a tie
    distance = float(abs(batch.mean() - normal.mean()))
    p_value = (1 + np.sum(null_distances >= distance)) / (resamples + 1)
    return BatchTypicality(distance, float(null_distances[-tail_count]), float(p_value))


def _validate_lengths(name: str, values: ArrayLike, min_count: int) -> Array:
    lengths = np.asarray(values, np.float64)
    if lengths.ndim != 1 or len(lengths) < min_count or not np.isfinite(lengths).all():
        raise OddbitsError(
            f"{name} must be {min_count} or more finite code lengths, one for each sample"
        )
    return lengths
