"""The result of a drift test."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from oddbits.analysis.drift.failure import FailedCheck
from oddbits.analysis.formatting import (
    Summary,
    format_percent,
    format_table,
    format_top_samples,
    to_json_float,
)
from oddbits.analysis.segments import SegmentChange
from oddbits.analysis.summary import ScoreSummary

MAX_LISTED_COLUMN_COUNT = 8
MAX_LISTED_CHECK_COUNT = 12

type Compression = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class FeatureDrift:
    """A shifted statistic or column. The field names are the public JSON keys."""

    name: str
    values: str
    """A description of the values whose frequency has changed."""
    share: float
    """The fraction of the batch that has those values."""
    usual_share: float
    """The fraction of the calibration samples, or of the median past batch, that has them."""
    p_value: float
    """Adjusted for all of the tests."""


@dataclass(frozen=True, repr=False)
class Drift(Summary):
    """The result of a test of a batch against past batches, or against the calibration samples."""

    p_value: float
    level: float
    size: float
    """The largest fraction of the batch that a change concerns."""
    foreign_share_lower: float
    """A 95% lower confidence bound on the fraction of outliers, from the scores."""
    compression: Compression
    bits: float
    """The mean code length per dimension under the model, or else under the reference model."""
    usual_bits: float
    """The same for the calibration samples."""
    statistics: Sequence[FeatureDrift]
    columns: Sequence[FeatureDrift]
    """The shifted drift features, such as a table's columns, with the clearest shift first."""
    summary: ScoreSummary
    checks: Sequence[FailedCheck] = ()
    """The statistics that lie outside the range of the past batches."""
    batch_count: int = 1
    """The number of batches that the input was tested as."""
    segments: Sequence[SegmentChange] = ()
    """The segments that are new, have vanished or have too many flags, with the clearest first."""

    @property
    def shifted(self) -> bool:
        return self.p_value <= self.level

    @property
    def past_batch_count(self) -> int:
        return len(self.summary.fitted.batch_history or ())

    @property
    def failed_statistics(self) -> list[list[FailedCheck]]:
        """The failed checks that have past values, grouped by statistic."""
        groups: dict[tuple[str, str, str], list[FailedCheck]] = {}
        for check in self.checks:
            if len(check.history):
                groups.setdefault((check.name, check.values, check.compared_batches), []).append(
                    check
                )
        return list(groups.values())

    @property
    def fractions(self) -> dict[str, float]:
        """The values that `--fail-on` tests."""
        sizes = {
            metric: max((check.size for check in self.checks if check.check == metric), default=0.0)
            for metric in ("rows", "duplicates", "stale")
        }
        changes = (abs(shift.share - shift.usual_share) for shift in self.columns)
        return self.summary.fractions | {
            "shifted": self.size if self.shifted else 0.0,
            "foreign": self.foreign_share_lower,
            "columns": max(changes, default=0.0),
            **sizes,
        }

    @property
    def verdict(self) -> str:
        p_value = "p < 1e-12" if self.p_value < 1e-12 else f"p = {self.p_value:.2g}"
        batch, size = f"this batch of {self.summary.items:,}", format_percent(self.size)
        if history := self.summary.fitted.batch_history:
            comparison = f"compared with {history.describe()} ({p_value})"
            if not self.shifted:
                batches = f"these {self.batch_count:,} batches" if self.batch_count > 1 else batch
                return f"No shift found in {batches}, {comparison}."
            if self.checks:
                first = self.checks[0]
                if self.batch_count == 1:
                    return f"Shifted: {batch}, {comparison}: {first}."
                count = len({check.batch for check in self.checks})
                batches = f"{count:,} of {self.batch_count:,} batches"
                return f"Shifted: {batches}, {comparison}. In {first.batch}, {first}."
        if not self.shifted:
            return (
                f"No shift found in {batch} ({p_value}); its largest difference, {size}, is "
                "within sampling error."
            )
        text = (
            f"Shifted: {batch} differs from the calibration data ({p_value}). The size of the "
            f"shift is {size}: one range of values holds that much more of it than expected."
        )
        if self.segments:
            text += f" In particular, {self.segments[0]}."
        if percent := math.floor(1000 * self.foreign_share_lower) / 10:
            text += f" With 95% confidence, at least {percent:g}% of its samples are outliers."
        return text

    @property
    def notes(self) -> list[str]:
        """The limits of the test that apply to this input."""
        required_count = math.ceil(self.batch_count / self.level) - 1
        if not 0 < self.past_batch_count < required_count:
            return []
        return [
            f"The significance level {self.level:g} relies on a model of the tails, since a rank "
            f"test alone would need {required_count:,} past batches."
        ]

    def exclude_failed_checks(self, shifts: Sequence[FeatureDrift]) -> list[FeatureDrift]:
        """Return the shifts that `checks` does not already describe."""
        names = {check.name for check in self.checks}
        return [shift for shift in shifts if shift.name not in names]

    def describe_compression(self) -> str:
        """Compare the batch's mean code length with that of the calibration samples."""
        bits = f"{self.bits:.3f} bits/dim against {self.usual_bits:.3f}"
        if self.compression == "cannot tell" and self.past_batch_count:
            return f"The mean code length is {bits}."
        if self.compression == "cannot tell":
            return f"No significant change in code length: {bits}."
        return f"It compresses {self.compression} than the calibration data: {bits}."

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary.to_dict()
        return {
            "model_id": summary["model_id"],
            "p_value": self.p_value,
            "shifted": self.shifted,
            "level": self.level,
            "size": self.size,
            "foreign_share_lower": self.foreign_share_lower,
            "compression": self.compression,
            "bits": to_json_float(self.bits),
            "usual_bits": to_json_float(self.usual_bits),
            "statistics": list(map(asdict, self.statistics)),
            "columns": list(map(asdict, self.columns)),
            "checks": [check.to_dict() for check in self.checks],
            "segments": [change._asdict() for change in self.segments],
            "batch_count": self.batch_count,
            "past_batch_count": self.past_batch_count,
            **{key: summary[key] for key in ("items", "errors", "flagged", "most_foreign")},
            "verdict": self.verdict,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        lines = [self.verdict, *self.notes, self.describe_compression()]
        if len(self.checks) > 1:
            checks = self.checks[:MAX_LISTED_CHECK_COUNT]
            lines += ["", format_table(*([check.batch, str(check)] for check in checks))]
            if omitted_count := len(self.checks) - len(checks):
                lines.append(f"  and {omitted_count:,} more failed checks")
        columns, statistics = map(self.exclude_failed_checks, (self.columns, self.statistics))
        rows = [
            [shift.name, shift.values, *map(format_percent, (shift.share, shift.usual_share))]
            for shift in (*columns[:MAX_LISTED_COLUMN_COUNT], *statistics)
        ]
        if rows:
            lines += ["", format_table(["", "", "this batch", "baseline"], *rows)]
        if omitted_count := len(columns[MAX_LISTED_COLUMN_COUNT:]):
            lines.append(f"  and {omitted_count:,} more columns")
        if changes := self.segments[:MAX_LISTED_CHECK_COUNT]:
            lines += ["", format_table(*([str(change)] for change in changes))]
        lines += ["", str(self.summary)]
        if self.shifted and self.summary.flagged:
            lines.append(format_top_samples(self.summary.most_foreign[: self.summary.flagged]))
        return "\n".join(lines)
