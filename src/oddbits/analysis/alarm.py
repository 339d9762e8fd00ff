"""An alarm of the stream monitor, and the description of what changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.special import rel_entr

from oddbits.analysis.formatting import format_percent, to_json_float
from oddbits.calibration.baseline import Change
from oddbits.core.kind import DriftFeature
from oddbits.core.space import Array
from oddbits.pipeline.baseline import STATISTIC_WEIGHTS
from oddbits.pipeline.fitted import FittedDetector

MAX_EXAMPLE_COUNT = 5
MAX_CHANGE_COUNT = 3
CHANGE_LEVEL = 0.05


class Sample(NamedTuple):
    """What the monitor retains of a recent sample. An unreadable one has NaN for every number."""

    id: int | str
    score: float
    p_value: float
    reason: str
    findings: list[dict[str, Any]]
    features: list[float]
    """The values of the kind's drift features."""


@dataclass(frozen=True)
class FeatureChange:
    """A column or other drift feature whose distribution changed. The fields are JSON keys."""

    name: str
    values: str
    """The values that became more or less frequent, such as `is high` or `is missing`."""
    share: float
    """The fraction of the samples since the start of the change that has those values."""
    usual_share: float
    """The fraction of the calibration samples that has them."""


@dataclass(frozen=True)
class Alarm:
    """A detected change. Indices count the samples from the start of the stream, from 0."""

    index: int
    """The sample that raised the alarm."""
    start: int
    """The estimated first sample of the change."""
    reason: str
    """A sentence that says what changed."""
    changes: list[FeatureChange]
    """The features that changed, by descending evidence."""
    examples: list[dict[str, Any]]
    """The `index`, `id`, `score`, `p_value`, `reason` and `findings` of the highest scores."""
    id: str
    """An identifier that is the same if the alarm is raised again after a restart."""
    time: datetime | float | None
    """The time of the sample at `index`, if it has one."""
    start_time: datetime | float | None
    """The time of the sample at `start`, if it has one."""
    keys: tuple[str, ...]
    """The channels, templates or sessions of the incident so far."""
    event_number: int
    """The `Event.number` of the incident, which a reminder shares with the first alarm."""
    segment: str | None = None
    """The segment of the incident. In a fleet, `index` and `start` count only its rows."""

    def to_dict(self) -> dict[str, Any]:
        """Return the values that the command prints as a line of JSON."""
        values: dict[str, Any] = msgspec.to_builtins(self)
        return values


class Description(NamedTuple):
    """The fields of `Alarm` that say what changed."""

    reason: str
    changes: list[FeatureChange]
    examples: list[dict[str, Any]]


def describe_change(
    fitted: FittedDetector, index: int, start: int, recent: list[Sample]
) -> Description:
    """Describe a rise of the scores, given the `recent` samples, of which the last has `index`."""
    samples = recent[start - index - 1 :]
    readable = [sample for sample in samples if not math.isnan(sample.score)]
    changes = list(_find_changes(fitted, readable))[:MAX_CHANGE_COUNT] if readable else []
    findings = [
        f"{change.name} {change.values} in {format_percent(change.share)} "
        f"(usually {format_percent(change.usual_share)})"
        for change in changes
    ]
    if error_count := len(samples) - len(readable):
        findings.insert(0, f"{format_percent(error_count / len(samples))} are unreadable")
    reason = f"Scores have risen in the last {index - start + 1:,} samples"
    reason += f": {'; '.join(findings)}." if findings else "."
    scores = np.nan_to_num([sample.score for sample in samples], nan=np.inf)
    examples = [
        {
            "index": index + 1 - len(samples) + row,
            "id": samples[row].id,
            "score": to_json_float(samples[row].score),
            "p_value": to_json_float(samples[row].p_value),
            "reason": samples[row].reason,
            "findings": samples[row].findings,
        }
        for row in np.argsort(-scores, kind="stable")[:MAX_EXAMPLE_COUNT].tolist()
    ]
    return Description(reason, changes, examples)


def count_missing_values(fitted: FittedDetector) -> Array:
    """Return, for each drift feature, the number of calibration samples that lack it."""
    baseline = fitted.drift_baseline
    is_missing = np.isnan(baseline.start) & (baseline.change == Change.MORE_FREQUENT)
    # A cyclic feature has no region of missing values, so it counts as always missing.
    counts = np.full(
        len(STATISTIC_WEIGHTS) + len(fitted.kind.drift_features), baseline.sample_count
    )
    counts[baseline.statistic_index[is_missing]] = baseline.counts[is_missing]
    return counts[len(STATISTIC_WEIGHTS) :]


def _find_changes(fitted: FittedDetector, samples: Sequence[Sample]) -> Iterator[FeatureChange]:
    """Yield the region of each feature with the largest excess, if a Chernoff bound is small."""
    baseline, features = fitted.drift_baseline, fitted.kind.drift_features
    statistic_count, columns = len(STATISTIC_WEIGHTS), np.array([s.features for s in samples]).T
    # The detector's own statistics come first in the baseline, and are not described.
    counts = baseline.count_samples([*np.zeros((statistic_count, len(samples))), *columns])
    fractions, usual = counts / len(samples), (baseline.counts + 1) / (baseline.sample_count + 2)
    evidence = len(samples) * (rel_entr(fractions, usual) + rel_entr(1 - fractions, 1 - usual))
    indices = baseline.statistic_index - statistic_count
    is_significant = evidence > math.log(np.count_nonzero(indices >= 0) / CHANGE_LEVEL)
    rows = np.flatnonzero(is_significant & (fractions > usual) & (indices >= 0))
    rows = rows[np.argsort(-evidence[rows], kind="stable")]
    for row in rows[np.sort(np.unique(indices[rows], return_index=True)[1])]:
        feature, change = features[indices[row]], Change(baseline.change[row])
        shares = np.array([fractions[row], baseline.counts[row] / baseline.sample_count])
        share, usual_share = (1 - shares if change == Change.LESS_FREQUENT else shares).tolist()
        values = _describe_values(feature, change, baseline.start[row])
        yield FeatureChange(feature.name, values, share, usual_share)


def _describe_values(feature: DriftFeature, change: Change, start: float) -> str:
    """Numeric bounds are omitted, because each is the value of a calibration sample."""
    if change in (Change.HIGHER, Change.LOWER):
        return "is high" if change == Change.HIGHER else "is low"
    if math.isfinite(start):
        return f"is {feature.format_value(start)}"
    return "is missing" if math.isnan(start) else "is new or unreadable"
