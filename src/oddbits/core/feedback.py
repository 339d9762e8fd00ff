"""What feedback needs from a kind: the records of a sample, and features to compare samples by."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk, Kind
from oddbits.core.options import ReadOptions
from oddbits.core.registry import Registry
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch

type Record = Any
"""A JSON value that holds one input record: a row, a line, a vector or a reference to a file."""

ADAPTERS: Registry[type[FeedbackAdapter]] = Registry("feedback adapter")


@dataclass(frozen=True)
class FeedbackAdapter:
    """A subclass in `kinds/KIND/feedback.py` is registered under its `kind_name`."""

    kind_name: ClassVar[str]
    context_length: ClassVar[int] = 0
    """The number of earlier records that the encoding of a record depends on."""
    has_common_scale: ClassVar[bool] = False
    """Whether the features are finite and comparable as they are, so none is standardized."""
    noise_level: ClassVar[float] = 0.0
    """The number of standard deviations below which a feature counts as 0."""
    variant_tolerance: ClassVar[float] = 0.0
    """The magnitude of a standardized feature that is noise in a variant of an accepted sample."""

    kind: Any

    def __init_subclass__(cls) -> None:
        if "kind_name" in vars(cls):
            ADAPTERS.register(cls.kind_name, cls)

    @staticmethod
    def create(kind: Kind) -> FeedbackAdapter:
        """Return the adapter of `kind`, or the default one if it has none."""
        for name in filter(None, (kind.variant, kind.name)):
            with suppress(ModuleNotFoundError):
                import_module(f"oddbits.kinds.{name}.feedback")
            if name in ADAPTERS:
                return ADAPTERS[name](kind)
        return FeedbackAdapter(kind)

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        """Return the records of each of `result[indices]`. The indices are distinct and ascend."""
        raise OddbitsError(f"a feedback file cannot hold {self.kind.name} data")

    def convert_records(self, records: Sequence[Record]) -> Any:
        """Convert the records of a feedback file to an input of `read_chunks`."""
        return list(records)

    def read_chunks(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Encode known outliers or accepted samples."""
        chunks: Iterator[Chunk] = self.kind.read(data, options)
        return chunks

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        """Return N×F values, given the statistics of the score. Its drift features by default."""
        features: Array = self.kind.compute_drift_features(batch)
        return features

    def get_levels(self) -> Array | None:
        """Return each feature's category count, 0 for a number, or −1 to ignore it.

        None means that all are numbers. Feedback comes later than the training data, so features
        of a date would separate it from that data, and all future samples along with it.
        """
        if type(self).compute_features is not FeedbackAdapter.compute_features:
            return None
        return np.array([-1 if x.is_calendar else x.levels for x in self.kind.drift_features])

    def describe_unseen_values(self, chunk: Chunk, rows: Array) -> Sequence[str]:
        """Return for each of `chunk.batch[rows]` the new input text that its encoding loses."""
        return [""] * len(rows)


def select_items(chunks: Iterable[Sequence[Any] | Array], indices: Array) -> list[Any]:
    """Return the items at the ascending `indices` of the concatenated `chunks`.

    >>> select_items(["ab", "cde"], np.array([1, 4]))
    ['b', 'e']
    """
    items: list[Any] = []
    offset = 0
    for chunk in chunks:
        start, stop = indices.searchsorted([offset, offset + len(chunk)])
        items += [chunk[index - offset] for index in indices[start:stop].tolist()]
        offset += len(chunk)
    return items
