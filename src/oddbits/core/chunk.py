"""The encoded samples that a kind produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from oddbits.core.space import Array, Batch


@dataclass(frozen=True)
class TrainingSet:
    """The N readable training samples, or a uniform subsample of them, in input order."""

    batch: Batch
    groups: Array
    """N integers. Samples with equal values stay on one side of every split."""
    total_count: int
    """The number of samples in the input, before subsampling."""
    times: Array | None = None
    """N numbers that order the samples in time, if they have an order."""
    ids: Array | None = None
    """The N ids of the input samples, if the kind cuts an input sample into several."""
    dependence: Sequence[str] = ()
    """A sentence for the fit summary about each dependence behind `groups` and `times`."""
    time_source: str = ""
    """A clause that says where `times` come from, such as "date orders the rows"."""
    segments: Array | None = None
    """The N segment names, as an object array of strings, if `options.segment`."""

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: value for name, value in vars(self).items() if hasattr(value, "shape")}
        return replace(self, **{name: values[rows] for name, values in arrays.items()})


@dataclass(frozen=True)
class Chunk:
    """Consecutive input samples. An unreadable one has an id and an error, but no batch row."""

    ids: Array
    """Integer positions in the input, or names as an object array of strings."""
    batch: Batch
    errors: Mapping[int, str] = field(default_factory=dict)
    """Error messages by index into `ids`."""
    raw_values: Any = None
    """What the kind needs to quote the input in explanations, indexed like `batch`."""
    times: Array | None = None
    """`Result.time`, indexed like `ids`. Every chunk of an input has it, or none does."""
    values: Array | None = None
    """`Result.values`, indexed like `ids`."""
    is_incomplete: Array | None = None
    """The mask over `ids` of the samples that the start or the end of the input cuts off."""
    batch_labels: Array | None = None
    """The `Kind.batch_column` as dates or strings, indexed like `batch`, if `options.batch`."""
    is_baseline: Array | None = None
    """`Result.is_baseline`, indexed like `ids`. Every chunk of an input has it, or none does."""
    bands: Array | None = None
    """`Result.bands`, indexed like `ids`."""
    min_p_values: Array | None = None
    """Lower limits on the p-values, indexed like `ids`, by which a kind adapts to its stream."""
    input_indices: Array | None = None
    """The index of each sample in the input, if the kind has sorted the samples by time."""
    segments: Array | None = None
    """`Result.segment`, indexed like `ids`, if `options.segment`."""

    @property
    def readable(self) -> Array:
        """The mask over `ids` of the samples that are in `batch`."""
        mask = np.ones(len(self.ids), bool)
        mask[list(self.errors)] = False
        return mask

    @property
    def readable_segments(self) -> Array | None:
        """`segments`, indexed like `batch`."""
        return None if self.segments is None else self.segments[self.readable]
