"""What feedback needs from a kind: the records of a sample, and features to compare samples by."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind
from oddbits.core.options import ReadOptions
from oddbits.core.registry import Registry
from oddbits.core.result import Result
from oddbits.core.space import Array

type Record = Any
"""A JSON value that holds one input record: a row, a line, a vector or a reference to a file."""

ADAPTERS: Registry[type[FeedbackAdapter]] = Registry("feedback adapter")


@dataclass(frozen=True)
class FeedbackAdapter:
    """A subclass in `kinds/KIND/feedback.py` is registered under its `kind_name`."""

    kind_name: ClassVar[str]
    context_length: ClassVar[int] = 0
    """The number of earlier records that the encoding of a record depends on."""

    kind: Any

    def __init_subclass__(cls) -> None:
        if "kind_name" in vars(cls):
            ADAPTERS.register(cls.kind_name, cls)

    @staticmethod
    def create(kind: Kind) -> FeedbackAdapter:
        """Return the adapter of `kind`, or the default one if it has none."""
        with suppress(ModuleNotFoundError):
            import_module(f"oddbits.kinds.{kind.name}.feedback")
        return (ADAPTERS.get(kind.name) or FeedbackAdapter)(kind)

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        """Return the records of each of `result[indices]`. The indices are distinct and ascend."""
        raise OddbitsError(f"a feedback file cannot hold {self.kind.name} data")


def select_items[T](chunks: Iterable[Sequence[T]], indices: Array) -> list[T]:
    """Return the items at the ascending `indices` of the concatenated `chunks`.

    >>> import numpy as np
    >>> select_items(["ab", "cde"], np.array([1, 4]))
    ['b', 'e']
    """
    items, offset = [], 0
    for chunk in chunks:
        start, stop = indices.searchsorted([offset, offset + len(chunk)])
        items += [chunk[index - offset] for index in indices[start:stop].tolist()]
        offset += len(chunk)
    return items
