"""The per-sample output of a detector."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from oddbits.core.event_groups import group_events
from oddbits.core.events import Event, EventPolicy
from oddbits.core.finding import create_empty_findings
from oddbits.core.segment_events import SegmentEventMerger
from oddbits.core.space import Array

COLUMNS = ("id", "status", "score", "p_value", "flagged", "model_bits", "reference_bits", "reason")
ARRAY_FIELDS = (*COLUMNS, "size", "preview")
OPTIONAL_FIELDS = (
    "time",
    "event_key",
    "values",
    "findings",
    "index",
    "is_baseline",
    "bands",
    "input_indices",
    "segment",
)


@dataclass(frozen=True, repr=False)
class Result:
    """Arrays with one entry for each input sample, in input order.

    An unreadable sample has the status `error`, NaN for every number, and the error as its reason.
    It is flagged, so that it never passes as an inlier. Index a result with a mask, an array of
    indices or a slice to select samples.
    """

    id: Array
    """The sample's position in the input, or its name."""
    status: Array
    """`ok`, `error`, or `incomplete` for a partial log session or the warm-up of a new series."""
    score: Array
    """Larger for more anomalous samples."""
    p_value: Array
    """The conformal p-value of the score. For a series, it is raised if the stream has adapted."""
    flagged: Array
    """Whether `p_value` ≤ `alpha`, or the sample is unreadable."""
    model_bits: Array
    """The code length under the model, in bits per dimension. NaN if the model has none."""
    reference_bits: Array
    """The code length under the reference model, in bits per dimension."""
    reason: Array
    """Why the sample is flagged. Empty for the other samples."""
    size: Array
    """The number of dimensions: pixel values, columns or symbols."""
    preview: Array
    """A `Preview` for each sample that a report displays, and None for the others."""
    alpha: float
    """The p-value threshold of `flagged`."""
    time: Array | None = None
    """The time of each sample, as `datetime64[us]` or numbers, if the samples have times."""
    event_key: Array | None = None
    """The string, or the tuple of channel names, by which `events` merges each flag."""
    values: Array | None = None
    """The N×C channel values of a series, which a report plots."""
    findings: Array = None  # type: ignore[assignment]
    """For each sample, the tuple of `Finding` records from which its `reason` is rendered."""
    index: Any = None
    """The index of the input, if that is a pandas object with one row for each sample."""
    is_baseline: Array | None = None
    """The mask of the samples at which the channels in `event_key` adopt a new level."""
    segment: Array | None = None
    """The name of each sample's segment, if the detector has segments."""
    event_policy: EventPolicy = field(default_factory=EventPolicy)
    bands: Array | None = None
    """The N×2×C low and high ends of the range that was expected of `values`."""
    input_indices: Array | None = None
    """The index of each sample in the input, if it was scored in time order instead."""
    model_id: str = ""
    """The id of the fitted detector, which `oddbits info` also prints."""

    def __post_init__(self) -> None:
        if self.findings is None:
            object.__setattr__(self, "findings", create_empty_findings(len(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Result]) -> Result:
        """Concatenate results that have the same `alpha`."""
        if len(parts) == 1:
            return parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._get_arrays().keys() - {"index"}
        }
        return replace(parts[0], **arrays, index=None)

    def get_columns(self) -> dict[str, Array]:
        """Return the output columns by name."""
        return {name: getattr(self, name) for name in self._add_segment_column(COLUMNS)}

    def to_pandas(self) -> pd.DataFrame:
        """Return the output columns as a data frame, with the index of a pandas input."""
        return pd.DataFrame(self.get_columns(), self.index)

    def to_records(self, names: Sequence[str] = COLUMNS) -> list[dict[str, Any]]:
        """Return a JSON object for each sample, with the columns `names` and its `findings`."""
        names = self._add_segment_column(names)
        columns = [
            np.where(np.isfinite(values), values, np.array(None)).tolist()
            if (values := getattr(self, name)).dtype.kind == "f"
            else values.tolist()
            for name in names
        ]
        columns.append([[finding.to_dict() for finding in row] for row in self.findings])
        keys = (*names, "findings")
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]

    def clear_reasons(self, mask: Array) -> Result:
        """Return a copy in which the samples that `mask` selects have no reason or findings."""
        findings = np.where(mask, create_empty_findings(1), self.findings)
        return replace(self, reason=np.where(mask, "", self.reason), findings=findings)

    def events(self) -> list[Event]:
        """Merge the flags into incidents, in order of their start."""
        merger = SegmentEventMerger()
        result = self
        if self.input_indices is not None and self.time is not None:
            result = self[np.argsort(self.time, kind="stable")]
        events = merger.add_result(result) + merger.close_events()
        return group_events(events, self.event_policy)

    def restore_input_order(self) -> Result:
        """Return the samples in input order, if they were scored in time order instead."""
        return self if self.input_indices is None else self[np.argsort(self.input_indices)]

    def offset_ids(self, offset: int) -> Result:
        """Return a copy with `offset` added to integer ids. Names are unchanged."""
        return self if self.id.dtype == object else replace(self, id=self.id + offset)

    def _add_segment_column(self, names: Sequence[str]) -> Sequence[str]:
        return names if self.segment is None else (*names, "segment")

    def _get_arrays(self) -> dict[str, Array]:
        names = ARRAY_FIELDS + OPTIONAL_FIELDS
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Array | slice) -> Result:
        arrays: dict[str, Any] = {name: array[rows] for name, array in self._get_arrays().items()}
        return replace(self, **arrays)

    def _repr_html_(self) -> str:
        """Display the flag count and the ten highest scores. pandas escapes the cells."""
        top = self[np.argsort(-np.nan_to_num(self.score, nan=-np.inf), kind="stable")[:10]]
        table = top.to_pandas().to_html(index=False, na_rep="", float_format="{:.3g}".format)
        # The classes stop MathJax from rendering `$x$` as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{self.flagged.sum():,} of '
            f"{len(self):,} flagged</b> at {self.alpha:.3g}. Highest scores:</p>{table}</div>"
        )

    def __repr__(self) -> str:
        return f"<Result: {self.flagged.sum():,} of {len(self):,} flagged at {self.alpha:.3g}>"
