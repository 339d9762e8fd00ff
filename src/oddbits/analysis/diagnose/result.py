"""The result of a diagnosis. Every code length is in bits per dimension."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oddbits.analysis.formatting import (
    Summary,
    describe_subsample,
    format_percent,
    format_table,
    to_json_float,
)
from oddbits.information import Estimate, Failure, LowerBound, RatioIdentity, UpperBound
from oddbits.pipeline.samples import SampleScores

CONDITION_DESCRIPTIONS = {
    "holds": "holds",
    "fails": "fails, if the model fits the training distribution well",
    "undetermined": "is undetermined",
}


@dataclass(frozen=True)
class EntropyDecomposition:
    """Cross-entropy = entropy + KL for one dataset. A term that the model cannot give is None."""

    samples: SampleScores
    cross_entropy: Estimate | UpperBound | None
    """An upper bound if the model's likelihood is a lower bound."""
    entropy: UpperBound
    kl: LowerBound | None

    def to_dict(self) -> dict[str, Any]:
        exact = self.cross_entropy if isinstance(self.cross_entropy, Estimate) else None
        bound = self.cross_entropy if isinstance(self.cross_entropy, UpperBound) else None
        return {
            "items": len(self.samples),
            "cross_entropy": exact and to_json_float(exact.value),
            "cross_entropy_interval": exact and list(map(to_json_float, (exact.low, exact.high))),
            "cross_entropy_upper": bound and to_json_float(bound.at_most),
            "entropy_upper": to_json_float(self.entropy.at_most),
            "entropy_upper_confident": to_json_float(self.entropy.high),
            "kl_lower": self.kl and to_json_float(self.kl.at_least),
            "kl_lower_confident": self.kl and to_json_float(self.kl.low),
        }

    def format_terms(self) -> list[str]:
        """Return the cross-entropy, entropy and KL as table cells."""
        cross_entropy = "unavailable"
        match self.cross_entropy:
            case Estimate(value, _, high):
                cross_entropy = f"{value:.3f} ± {high - value:.3f}"
            case UpperBound(at_most):
                cross_entropy = f"≤ {at_most:.3f}"
        kl = f"≥ {self.kl.at_least:.3f}" if self.kl else "unavailable"
        return [cross_entropy, f"≤ {self.entropy.at_most:.3f}", kl]


@dataclass(frozen=True, repr=False)
class Diagnosis(Summary):
    """The entropy and KL terms of a dataset, beside those of the calibration samples."""

    kind: str
    model: str
    method: str
    model_id: str
    normal: EntropyDecomposition
    """The terms of the calibration samples."""
    other: EntropyDecomposition
    """The terms of the diagnosed data."""
    failure: Failure | None
    """How often raw likelihood prefers the diagnosed data. None without a likelihood."""
    ratio: RatioIdentity | None
    """The likelihood ratio against the reference model. None unless both are exact."""
    detector_auroc: float
    total_count: int
    """The number of readable samples in the diagnosed data."""
    error_count: int
    notes: Sequence[str]

    @property
    def likelihood_auroc(self) -> float | None:
        return 1 - self.failure.observed if self.failure else None

    @property
    def has_positive_kl(self) -> bool:
        """Whether the lower confidence bound on KL is above 0."""
        return self.other.kl is not None and self.other.kl.low > 0

    @property
    def verdict(self) -> str:
        text = (
            f"This data compresses to {self.other.entropy.at_most:.2f} bits/dim against "
            f"{self.normal.entropy.at_most:.2f} for the calibration data"
        )
        separator = "; "
        if kl := self.other.kl:
            text += f"; {_describe_kl(kl.low)}"
            is_misled = self.failure is not None and self.failure.observed > 0.5
            separator = ", yet " if self.has_positive_kl and is_misled else ", and "
        if self.failure:
            failure_rate = format_percent(self.failure.observed)
            text += f"{separator}raw likelihood prefers it in {failure_rate} of pairs"
        return (
            f"{text}. The detector ranks it as more anomalous in "
            f"{format_percent(self.detector_auroc)} of pairs."
        )

    def format_details(self) -> list[str]:
        """Return the confidence bounds, the likelihood gap, the ratio and the AUROCs as lines."""
        kl = f" and KL ≥ {self.other.kl.low:.3f}" if self.other.kl else ""
        lines = [f"With 95% confidence, its entropy ≤ {self.other.entropy.high:.3f}{kl}."]
        aurocs = []
        if failure := self.failure:
            aurocs.append(f"raw likelihood {self.likelihood_auroc:.3f}")
            line = f"Log-likelihood gap: mu {failure.mu:.3g}, sigma {failure.sigma:.3g} bits/dim."
            if failure.chebyshev and failure.cantelli:
                line += (
                    f" Raw likelihood must fail in {format_percent(failure.chebyshev)} of pairs by "
                    f"Chebyshev's bound, and {format_percent(failure.cantelli)} by Cantelli's."
                )
            lines.append(line)
        if ratio := self.ratio:
            aurocs.append(f"ratio {ratio.auroc:.3f}")
            lines.append(
                f"Against the reference model, the model saves {ratio.normal.value:.3g} bits/dim "
                f"on the calibration data and {ratio.other.value:.3g} on this data; the condition "
                f"on the reference {CONDITION_DESCRIPTIONS[ratio.condition]}."
            )
        aurocs.append(f"detector {self.detector_auroc:.3f}")
        return [*lines, f"AUROC: {', '.join(aurocs)}."]

    def to_dict(self) -> dict[str, Any]:
        failure, ratio = self.failure, self.ratio
        return {
            "model_id": self.model_id,
            "kind": self.kind,
            "model": self.model,
            "method": self.method,
            "items": self.total_count,
            "errors": self.error_count,
            "normal": self.normal.to_dict(),
            "other": self.other.to_dict(),
            "mu": failure and failure.mu,
            "sigma": failure and failure.sigma,
            "failure_lower_bound": failure and failure.chebyshev,
            "failure_lower_bound_cantelli": failure and failure.cantelli,
            "failure_rate": failure and failure.observed,
            "likelihood_auroc": self.likelihood_auroc,
            "detector_auroc": self.detector_auroc,
            "ratio": ratio
            and {
                "normal": to_json_float(ratio.normal.value),
                "other": to_json_float(ratio.other.value),
                "auroc": ratio.auroc,
                "condition": ratio.condition,
            },
            "verdict": self.verdict,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        table = format_table(
            ["bits/dim", "cross-entropy", "entropy", "KL"],
            ["calibration", *self.normal.format_terms()],
            ["this data", *self.other.format_terms()],
        )
        counts = describe_subsample(len(self.other.samples), self.total_count, self.error_count)
        return "\n".join([self.verdict, "", table, "", *self.format_details(), counts, *self.notes])


def _describe_kl(lower_bound: float) -> str:
    if lower_bound <= 0:
        return "the bounds do not show a divergence from the model"
    # Round down, to at least two significant digits.
    unit = 10.0 ** min(math.floor(math.log10(min(lower_bound, 1))) - 1, -2)
    return f"its KL divergence from the model is at least {lower_bound // unit * unit:.6g} bits/dim"
