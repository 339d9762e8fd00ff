"""Summaries of a fit and of a scoring run."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oddbits.analysis.formatting import (
    Summary,
    describe_errors,
    format_table,
    format_top_samples,
    to_json_float,
    to_json_rows,
)
from oddbits.analysis.segments import SegmentCounter, describe_segments
from oddbits.analysis.timeline import EventSummary, Trace
from oddbits.calibration.decision import DecisionRule
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.pipeline import FittedDetector, score_stream
from oddbits.pipeline.recall import compute_recalls

TOP_SAMPLE_COUNT = 48
"""The number of highest-scoring samples that a report displays."""
SUBSAMPLE_COUNT = 2_000


@dataclass(frozen=True, repr=False)
class FitSummary(Summary):
    """How the training data was interpreted, and how the detector was calibrated."""

    fitted: FittedDetector

    def to_dict(self) -> dict[str, Any]:
        fitted = self.fitted
        model_bits, reference_bits = (
            to_json_float(fitted.compute_bits(fitted.calibration_statistics, source).mean())
            for source in (fitted.model, fitted.kind.reference)
        )
        notes, backtest_rate = list(fitted.dependence), None
        if (p_values := fitted.backtest_p_values) is not None:
            # The backtest calibrates on fewer samples, so its attainable alpha can be higher.
            early_count = len(fitted.calibration_statistics["score"]) - len(p_values)
            alpha = max(fitted.resolve_alpha(), 1 / (early_count + 1))
            backtest_rate = float(np.mean(p_values <= alpha))
            notes.append(
                f"In a chronological backtest at alpha {alpha:.3g}, {backtest_rate:.1%} of the "
                f"latest {len(p_values):,} calibration samples were flagged."
            )
        if history := fitted.batch_history:
            notes.append(f"drift compares a new batch with {history.describe()}.")
        notes += fitted.feedback.describe() if fitted.feedback else []
        recalls = compute_recalls(fitted, fitted.resolve_alpha())
        segments = {}
        if segmentation := fitted.segmentation:
            notes += describe_segments(segmentation, fitted.resolve_alpha())
            counts = segmentation.calibration_counts.tolist()
            segments = {"segments": dict(zip(segmentation.names, counts, strict=True))}
        return {
            "model_id": fitted.model_id,
            "kind": fitted.kind.name,
            "model": fitted.model,
            "method": fitted.method,
            "items": fitted.sample_count,
            "learned_from": fitted.training_count,
            "calibration_items": len(fitted.calibration),
            "calibration": fitted.calibration.scheme,
            "alpha": fitted.resolve_alpha(),
            "smallest_alpha": fitted.calibration.min_alpha,
            "model_bits": model_bits,
            "reference_bits": reference_bits,
            "data": fitted.kind.describe(),
            "relationships": fitted.kind.describe_relationships(fitted.sources.values()),
            "backtest_false_alarm_rate": backtest_rate,
            "recall": float(np.mean(list(recalls.values()))) if recalls else None,
            "recall_by_fault": recalls,
            **segments,
            "feedback": fitted.feedback.to_dict() if fitted.feedback else None,
            "notes": notes,
        }

    def __str__(self) -> str:
        values = self.to_dict()
        relationships = values["relationships"]
        lines = [
            "{items:,} {kind} samples; model {model}, method {method}.".format_map(values),
            format_table(*values["data"].items()),
            "\n  ".join(["Relationships:", *relationships]) if relationships else "",
            "Trained on {learned_from:,}; calibrated on {calibration_items:,}, "
            "{calibration}.".format_map(values),
            *values["notes"],
        ]
        if values["model_bits"] is not None:
            lines.append(
                "The mean code length is {model_bits:.2f} bits/dim, and {reference_bits:.2f} under "
                "the reference model.".format_map(values)
            )
        lines.append(describe_alpha(self.fitted, values["alpha"]))
        if recalls := values["recall_by_fault"]:
            rates = ", ".join(f"{name} {recall:.0%}" for name, recall in recalls.items())
            lines.append(f"The recall of planted gross faults is {values['recall']:.0%}: {rates}.")
        return "\n".join(filter(None, lines))


class ScoreSummary(Summary):
    """Accumulates counts, the highest scores and a uniform subsample, in constant memory.

    Attributes:
        alpha: The p-value up to which samples are flagged. It is 0 if `fdr` selects nothing.
        items: The number of samples.
        errors: The number of unreadable samples.
        flagged: The number of readable samples that are flagged.
        event_summary: The events, if the samples are rows of a series or have event keys.
        trace: The values of a series.
        segments: The counts by segment, or None if the detector has no segments.
    """

    def __init__(
        self, fitted: FittedDetector, alpha: float, rule: DecisionRule | None = None
    ) -> None:
        self.fitted, self.alpha = fitted, alpha
        self.rule = rule or DecisionRule(fitted.calibration, alpha, alpha)
        self.items = self.errors = self.flagged = 0
        self.incomplete_count = 0
        self.notes: list[str] = []
        self.event_summary, self.trace = EventSummary(), Trace()
        self.segments = SegmentCounter(fitted.segmentation) if fitted.segmentation else None
        self._rng = np.random.default_rng(0)
        self._top = _Selection(TOP_SAMPLE_COUNT)
        self._unreadable = _Selection(TOP_SAMPLE_COUNT)
        self._subsample = _Selection(SUBSAMPLE_COUNT)

    @classmethod
    def compute(cls, fitted: FittedDetector, data: Any, options: ReadOptions, alpha: float) -> Self:
        """Score all of `data`, with previews of the highest-scoring flagged samples."""
        summary = cls(fitted, alpha)
        for result, _ in score_stream(fitted, data, options, alpha, preview_count=TOP_SAMPLE_COUNT):
            summary.add_result(result)
        return summary

    def add_result(self, result: Result) -> None:
        """Include the next chunk of results."""
        readable = ~np.isnan(result.score)
        self.alpha = result.alpha
        self.items += len(result)
        self.errors += int(np.sum(~readable))
        self.incomplete_count += int(np.sum(result.status == "incomplete"))
        self.flagged += int(np.sum(result.flagged & readable))
        if self.segments:
            self.segments.add_result(result)
        if result.values is not None and result.segment is None:  # A plot holds one series.
            self.trace.add_result(result)
        if result.values is not None or result.event_key is not None:
            self.event_summary.add_result(result)
        self._top.add_rows(result, np.where(readable, -result.score, np.inf))
        self._unreadable.add_rows(result, np.where(readable, np.inf, 0))
        self._subsample.add_rows(result, np.where(readable, self._rng.random(len(result)), np.inf))

    @property
    def most_foreign(self) -> Result:
        """The highest-scoring samples in descending order, whether or not they are flagged."""
        return self._top.result

    @property
    def unreadable(self) -> Result:
        """The first unreadable samples."""
        return self._unreadable.result

    @property
    def subsample(self) -> Result:
        """A uniform subsample of the readable samples."""
        return self._subsample.result

    @property
    def scored_count(self) -> int:
        return self.items - self.errors

    @property
    def expected_by_chance(self) -> float:
        """An upper bound on the expected number of flags if every sample is an inlier."""
        return self.alpha * self.scored_count

    @property
    def fractions(self) -> dict[str, float]:
        """The values that `--fail-on` tests. An unreadable sample counts as flagged."""
        flagged_count = self.flagged + self.errors
        return {"flagged": flagged_count / self.items, "errors": self.errors / self.items}

    def describe_guarantee(self) -> str:
        """State the error rate that the flags control."""
        rule = self.rule
        if rule.fdr is None and rule.confidence is None:
            return describe_alpha(self.fitted, self.alpha)
        prefix = f"With {100 * rule.confidence:g}% confidence, the" if rule.confidence else "The"
        suffix = f"samples are flagged at p ≤ {self.alpha:.3g}."
        if rule.fdr is None:
            return f"{prefix} false-alarm rate of this model is at most {rule.alpha:.3g}: {suffix}"
        if self.flagged:
            return f"{prefix} false-discovery rate is at most {rule.fdr:g}: {suffix}"
        return (
            f"Nothing is selected at a false-discovery rate of {rule.fdr:g}, but there may still "
            f"be outliers: with {len(rule.calibration):,} calibration samples, the minimum p-value "
            f"is {rule.calibration.min_alpha:.3g}, and at least "
            f"{rule.count_min_discoveries(self.scored_count):,} samples must reach it before any "
            "is selected. To find isolated outliers, use alpha or calibrate on more data."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "model_id": self.fitted.model_id,
            "items": self.items,
            "flagged": self.flagged,
            "errors": self.errors,
            "alpha": self.rule.alpha,
            "fdr": self.rule.fdr,
            "confidence": self.rule.confidence,
            "flagged_up_to_p": self.alpha,
            "expected_by_chance": self.expected_by_chance,
            "promise": self.describe_guarantee(),
            "most_foreign": to_json_rows(self.most_foreign),
            **(self.segments.to_dict() if self.segments else {}),
            "notes": self.notes,
        }

    def __str__(self) -> str:
        fraction = self.flagged / max(self.scored_count, 1)
        lines = [
            f"Flagged {self.flagged:,} of {self.scored_count:,} samples ({fraction:.1%}); "
            f"about {self.expected_by_chance:,.1f} are expected by chance.",
            self.describe_guarantee(),
        ]
        if event_count := self.event_summary.get_events()[1]:
            lines.append(f"The flags form {event_count:,} event{'s' * (event_count != 1)}.")
        if self.segments:
            lines += filter(
                None, [self.segments.format_counts(), *self.segments.describe_changes()]
            )
        if self.rule.fdr and self.scored_count and not self.flagged:
            lines.append(format_top_samples(self.most_foreign))
        if self.incomplete_count:
            lines.append(f"{self.fitted.kind.incomplete_label}: {self.incomplete_count:,}.")
        if self.errors:
            lines.append(describe_errors(self.errors, self.unreadable))
        return "\n".join(lines + self.notes)


class _Selection:
    """The `max_count` streamed samples with the smallest finite keys, in ascending key order."""

    result: Result

    def __init__(self, max_count: int) -> None:
        self.max_count, self.keys = max_count, np.zeros(0)

    def add_rows(self, result: Result, keys: Array) -> None:
        threshold = self.keys[-1] if len(self.keys) == self.max_count else np.inf
        candidates = np.flatnonzero(keys < threshold)
        parts = [self.result, result[candidates]] if len(self.keys) else [result[candidates]]
        keys = np.concatenate([self.keys, keys[candidates]])
        order = np.argsort(keys, kind="stable")[: self.max_count]
        self.result, self.keys = Result.concatenate(parts)[order], keys[order]


def describe_alpha(fitted: FittedDetector, alpha: float) -> str:
    """State the significance level in use, and why if it is above the detector's default."""
    if fitted.alpha < alpha == fitted.calibration.min_alpha:
        return (
            f"The significance level is {alpha:.3g}, the smallest that {len(fitted.calibration):,} "
            f"calibration samples allow; alpha={fitted.alpha:g} needs more training data."
        )
    return f"The significance level is {alpha:.3g}."
