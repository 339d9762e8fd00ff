"""The interface of a kind of data, so that higher layers never branch on the kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from oddbits.core.capabilities import (
    AnomalyMap,
    Corruption,
    CorruptionMixin,
    DriftFeature,
    DriftMixin,
    ExplanationMixin,
    Preview,
    StreamMixin,
)
from oddbits.core.chunk import Chunk, TrainingSet
from oddbits.core.errors import OddbitsError
from oddbits.core.model import Model
from oddbits.core.options import OPTION_NAMES, ReadOptions
from oddbits.core.registry import Registry
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import Stored

__all__ = [
    "KINDS",
    "AnomalyMap",
    "Chunk",
    "Corruption",
    "DriftFeature",
    "Kind",
    "Preview",
    "TrainingSet",
]

KINDS: Registry[type[Kind]] = Registry("kind", "oddbits.kinds")


@dataclass(eq=False)
class Kind(Stored, ExplanationMixin, DriftMixin, CorruptionMixin, StreamMixin, ABC):
    """Reads and encodes one kind of sample. It inherits a default for each further capability.

    A subclass that sets `name` is registered under it. Only `fit`, `space` and `read` are required.
    """

    name: ClassVar[str]
    variant: ClassVar[str] = ""
    """The key of the default score of a subclass that `select_variant` returns."""
    form: ClassVar[Form]
    model: ClassVar[str]
    """The name of the default model."""
    reference: ClassVar[str]
    """The name of the reference model, whose code length measures a sample's complexity."""
    option_names: ClassVar[Collection[str]] = OPTION_NAMES
    """The options that apply; others are rejected. `sample`, and the values of `time` and `batch`
    that name no column, apply to every kind."""
    reads_sources: ClassVar[bool] = False
    """Whether its methods accept the resolved `Sources` of a path, so that it is listed once."""
    fits_in_one_pass: ClassVar[bool] = False
    """Whether `fit` can stream a pipe. Otherwise it receives a temporary copy."""
    vector_meaning: ClassVar[Literal["samples", "column", "invalid"]] = "samples"
    """What a 1-D array is: a list of samples if it holds objects, a table's column, or an error."""
    base_kind: ClassVar[str] = ""
    """The name of the kind that it replaces when `claims_input` is true."""
    string_is_ambiguous: ClassVar[bool] = False
    """Whether a bare `str` could be a sample, so that Python callers must pass a `Path`."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if "name" in vars(cls):
            KINDS.register(cls.name, cls)
        super().__init_subclass__(tag)

    @classmethod
    def match_input(cls, data: Any) -> int:
        """Return how well `data` matches this kind, from 0 (no match) to 3 (certain).

        `detect_kind` selects the highest value. By default the kind must be requested by name.
        """
        return 0

    @classmethod
    def claims_input(cls, data: Any, options: ReadOptions) -> bool:
        """Return whether `data` with these options is of this kind, whatever else matches it."""
        return False

    @classmethod
    def select_variant(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> type[Kind]:
        """Return the subclass, with the same `name`, that suits `data` and the chosen `models`."""
        return cls

    @classmethod
    def adapt_model(cls, model: Model) -> Model:
        """Return the form that a chosen model takes for this kind."""
        return model

    @classmethod
    @abstractmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        """Infer the encoding from training data. Return it with the encoded samples."""

    @property
    @abstractmethod
    def space(self) -> Space:
        """The layout of the batches that this kind produces."""

    @abstractmethod
    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Encode `data` in chunks of bounded size, in input order."""

    def prepare_batch(self, batch: Batch, model: Model | None = None) -> Batch:
        """Convert a batch to the input of `model`; by default, to the layout of `space`."""
        return batch

    def prepare_comparison(self, batch: Batch) -> Batch:
        """Convert a batch to values in which near duplicates and serial correlation are sought."""
        return self.prepare_batch(batch)

    @classmethod
    def compute_sample_keys(cls, batch: Batch) -> Sequence[Hashable]:
        """Return a key for each sample, which is equal only for exact duplicates in the input."""
        return list(map(bytes, batch))

    def compute_tokens(self, batch: Batch) -> tuple[Array, Array] | None:
        """Return the sample index and a non-negative integer for each part, such as a word.

        Their frequencies distinguish segments. By default, those of the drift features do.
        """
        return None

    def limit_sample_count(self, count: int) -> int:
        """Return `count`, or fewer if so many encoded samples would not fit in memory."""
        return count

    def describe(self) -> dict[str, str]:
        """Return how the training data was interpreted, as lines of the fit summary by label."""
        return {}

    def describe_relationships(self, models: Iterable[Model]) -> list[str]:
        """Return the relationships within a sample that the fitted `models` have learned."""
        return []

    def decode(self, batch: Batch) -> Any:
        """Convert a batch to the input of an external model: an array, a data frame or strings."""
        return batch

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        """Split `data` into small picklable partitions that workers can pass to `read`.

        Integer ids restart in each partition; the caller offsets them.
        """
        return [data]

    def write_subset(
        self, data: Any, options: ReadOptions, keep: Array, targets: Sequence[Path]
    ) -> None:
        """Write the samples that the mask `keep` selects, with their values unchanged.

        `targets` has one path, or two for paired reads.
        """
        raise OddbitsError(f"filter takes reads, lines and table rows, not {self.name} data")
