"""The result of a comparison. The field names are the public JSON keys."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from oddbits.analysis.formatting import Summary, format_percent, format_table
from oddbits.core.space import Array
from oddbits.numerics.ranking import (
    auroc,
    compute_auroc_interval,
    compute_average_precision,
    compute_fpr_at_recall,
)


@dataclass(frozen=True)
class EvaluationSet:
    """The name of a test set, and its counts of scored, readable and unreadable samples."""

    name: str
    measured: int
    total: int
    unreadable: int


@dataclass(frozen=True)
class EntropyGap:
    """The inliers' mean code length minus the outliers', in bits per dimension, under two models.

    Each is H[inliers] − H[outliers] plus a difference of KL divergences. The ratio's mean score is
    larger for outliers when `reference_bits` exceeds `model_bits`.
    """

    model_bits: float
    reference_bits: float


@dataclass(frozen=True)
class DetectionMetrics:
    """How well a candidate separates one set of outliers from the inliers."""

    name: str
    auroc: float
    auroc_interval: tuple[float, float]
    """A 95% interval for the sampling of test data. It excludes the effect of the seed."""
    aupr: float
    false_alarms_at_95_recall: float
    bits: float | None
    """The outliers' mean code length per dimension, if the model has a code length."""
    entropy_gap: EntropyGap | None = None
    """For a likelihood ratio, the part of the gap in code length that its reference cancels."""

    @classmethod
    def from_scores(
        cls, name: str, inliers: Array, outliers: Array, bits: float | None, gap: EntropyGap | None
    ) -> Self:
        return cls(
            name,
            auroc(inliers, outliers),
            compute_auroc_interval(inliers, outliers),
            compute_average_precision(inliers, outliers),
            compute_fpr_at_recall(inliers, outliers),
            bits,
            gap,
        )


@dataclass(frozen=True)
class CandidateResult:
    """The metrics of one model and method. Times are CPU times of this candidate alone."""

    model: str
    method: str
    bits: float | None
    """The inliers' mean code length per dimension, if the model has a code length."""
    training_seconds: float
    milliseconds_per_item: float
    foreign: Sequence[DetectionMetrics]
    """The metrics for each set of outliers, in order."""

    @property
    def mean_auroc(self) -> float:
        return sum(metrics.auroc for metrics in self.foreign) / len(self.foreign)


@dataclass(frozen=True, repr=False)
class Comparison(Summary):
    """Combinations of a model and a method, ranked on the same test sets."""

    kind: str
    items: int
    """The number of samples in the training data."""
    learned_from: int
    """The number of those that the models were fitted on."""
    normal: EvaluationSet
    foreign: Sequence[EvaluationSet]
    pairings: Sequence[CandidateResult]
    """In descending order of mean AUROC."""
    notes: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        counts = f"Trained on {self.learned_from:,} of {self.items:,} {self.kind} samples."
        tables = map(self._format_metrics, range(len(self.foreign)))
        return "\n\n".join([*tables, self._format_times(), "\n".join([counts, *self.notes])])

    def _format_metrics(self, index: int) -> str:
        rows = [["model", "method", "AUROC (95%)", "AUPR", "FPR at 95% recall", "bits/dim"]]
        for result in self.pairings:
            metrics = result.foreign[index]
            area = "{:.3f} ({:.3f}–{:.3f})".format(metrics.auroc, *metrics.auroc_interval)
            bits = "-" if metrics.bits is None else f"{metrics.bits:.2f} against {result.bits:.2f}"
            fpr = format_percent(metrics.false_alarms_at_95_recall)
            rows.append([result.model, result.method, area, f"{metrics.aupr:.3f}", fpr, bits])
        names = (f"{data.name} ({data.measured:,})" for data in (self.foreign[index], self.normal))
        return f"{' against '.join(names)}\n{format_table(*rows)}{self._format_gaps(index)}"

    def _format_gaps(self, index: int) -> str:
        rows = []
        for result in self.pairings:
            if gap := result.foreign[index].entropy_gap:
                bits = f"{gap.model_bits:.2f}", f"{gap.reference_bits:.2f}"
                cancelled = f"{gap.reference_bits / gap.model_bits:.0%}" if gap.model_bits else "-"
                rows.append([result.model, result.method, *bits, cancelled])
        header = ["model", "method", "model's gap", "reference's gap", "cancelled"]
        title = "Entropy gap: the inliers' bits/dim minus the outliers'"
        return f"\n\n{title}\n{format_table(header, *rows)}" if rows else ""

    def _format_times(self) -> str:
        rows = [["model", "method", "training", "scoring per sample"]]
        for result in self.pairings:
            times = f"{result.training_seconds:.1f} s", f"{result.milliseconds_per_item:.3g} ms"
            rows.append([result.model, result.method, *times])
        return f"CPU time\n{format_table(*rows)}"
