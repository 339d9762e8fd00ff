"""The interface of a kind of data, so that higher layers never branch on the kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.events import EventPolicy
from oddbits.core.finding import Explanation, Finding
from oddbits.core.model import Model
from oddbits.core.options import OPTION_NAMES, ReadOptions
from oddbits.core.registry import Registry
from oddbits.core.score import Evidence, compute_bits
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import Stored

KINDS: Registry[type[Kind]] = Registry("kind", "oddbits.kinds")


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

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: value for name, value in vars(self).items() if hasattr(value, "shape")}
        return replace(self, **{name: values[rows] for name, values in arrays.items()})


@dataclass(frozen=True)
class Preview:
    """A sample as a report displays it, with the code length of each part."""

    parts: Array
    """H×W×C pixels; or strings, which are the cells of a row or the characters of a sequence."""
    bits: Array | None = None
    """H×W code lengths, or one for each string."""
    labels: Sequence[str] = ()
    """The column name of each cell."""
    anomaly_map: Array | None = None
    """A coarse map over the whole image, on the scale of `Score.localize`."""


@dataclass(frozen=True)
class AnomalyMap:
    """A coarse grid of scores that covers an input image, whose height and width are `shape`."""

    values: Array
    shape: tuple[int, int]
    is_calibrated: bool = False
    """Whether the values are on the scale of `Score.localize`, instead of code lengths in bits."""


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

    @property
    def readable(self) -> Array:
        """The mask over `ids` of the samples that are in `batch`."""
        mask = np.ones(len(self.ids), bool)
        mask[list(self.errors)] = False
        return mask


@dataclass(frozen=True)
class Corruption:
    """A transformation that turns inliers into outliers."""

    name: str
    effect: Literal["simpler", "more complex", "rearranged"]
    apply: Callable[[Batch, np.random.Generator], Batch]
    used_in_training: bool = False
    """Whether a score may be fitted on it. The others are held out for `check`."""
    is_gross: bool = False
    """Whether any working detector flags it. `fit` and `calibrate` measure their recall on it."""


@dataclass(frozen=True)
class DriftFeature:
    """An interpretable value of a sample, such as a table column, that `drift` compares."""

    name: str
    levels: int = 0
    """The number of categories, or 0 for a numeric feature."""
    format_value: Callable[[float], str] = "{:.4g}".format
    resolution: float = 0.0
    """The step in which a numeric feature is recorded, if it is known."""
    has_shared_level: bool = False
    """Whether the last category stands for many rare values."""
    is_calendar: bool = False
    """Whether it is derived from a date, which a replayed batch may have replaced."""
    is_cyclic: bool = False
    """Whether it is a phase, such as the weekday. Those of one batch are not representative."""


@dataclass(eq=False)
class Kind(Stored, ABC):
    """Reads, encodes, corrupts and explains one kind of sample.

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
    explanation_statistics: ClassVar[Collection[str]] = ()
    """The statistic keys that `explain` reads. They are computed for flagged samples only."""
    finding_separator: ClassVar[str] = "; "
    """The text between the findings of one sample in its reason."""
    mutation_rate: ClassVar[float] = 0.1
    """The default `rate` of `mutate` for the background-ratio method."""
    max_corrupted_count: ClassVar[int] = 400
    """The maximum number of samples that `check` applies each corruption to."""
    is_stateful: ClassVar[bool] = False
    """Whether `read` encodes a sample using earlier ones, so that the input cannot be split."""
    merges_records: ClassVar[bool] = False
    """Whether a sample consists of several records, so that results do not align with the input."""
    event_policy: ClassVar[EventPolicy] = EventPolicy()
    """How flags merge into events, given their `compute_event_keys`."""
    has_file_batches: ClassVar[bool] = False
    """Whether a file holds many samples, so that each training file can be a past batch."""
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

    @classmethod
    def compute_sample_keys(cls, batch: Batch) -> Sequence[Hashable]:
        """Return a key for each sample, which is equal only for exact duplicates in the input."""
        return list(map(bytes, batch))

    def limit_sample_count(self, count: int) -> int:
        """Return `count`, or fewer if so many encoded samples would not fit in memory."""
        return count

    def describe(self) -> dict[str, str]:
        """Return how the training data was interpreted, as lines of the fit summary by label."""
        return {}

    def get_corruptions(self) -> Sequence[Corruption]:
        """Return the corruptions that `check` applies and that scores may be fitted on."""
        return ()

    def corrupt_input(self, data: Any, options: ReadOptions) -> Iterator[tuple[Corruption, Batch]]:
        """Yield further corrupted samples for `check`, if they cannot be derived from a batch."""
        return iter(())

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        """Replace a fraction `rate` of the values at random, to train a background model."""
        raise OddbitsError(f"the {self.name} kind does not support background models")

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> Sequence[Explanation]:
        """Return the findings of each flagged sample, or only the text of its reason.

        Args:
            chunk: The chunk that holds the samples.
            rows: Their indices into `chunk.batch`.
            evidence: Their statistics, including `explanation_statistics`, and their `anomaly_map`
                if the score gives one.
            baseline: The scalar statistics of the calibration samples.
        """
        median = float(np.median(compute_bits(baseline, self.reference)))
        template = "{column} {value:.3g} bits/dim; the median is {expected:.3g}"
        return [
            Finding("other", template, "reference code length", bits, expected=median)
            for bits in compute_bits(evidence, self.reference).tolist()
        ]

    def flush_stream(self, stream_state: dict[str, Any], idle_seconds: float) -> Iterator[Chunk]:
        """Yield the samples that `read` holds back, if `idle_seconds` without input ends them.

        They are removed from `stream_state`. Infinity ends all of them.
        """
        return iter(())

    @property
    def silence_timeout(self) -> float | None:
        """The seconds without a sample after which data is missing, if samples are regular."""
        return None

    def compute_event_keys(
        self, chunk: Chunk, rows: Array
    ) -> Sequence[str | tuple[str, ...]] | None:
        """Return the key by which each flagged sample of `chunk.batch[rows]` merges into events.

        `rows` may be empty, and includes the rows of `chunk.is_baseline`. A tuple names several
        channels. If a kind always returns None, all of its flags have one key.
        """
        return None

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> Sequence[Preview]:
        """Return a preview of each of `chunk.batch[rows]`, given the model's `terms` if any."""
        return [Preview(np.array([f"{sample!s:.400}"], object)) for sample in chunk.batch[rows]]

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        """Convert a score's maps of `chunk.batch[rows]` to the input's coordinates."""
        raise OddbitsError(f"anomaly maps need images, not {self.name} data")

    def decode(self, batch: Batch) -> Any:
        """Convert a batch to the input of an external model: an array, a data frame or strings."""
        return batch

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        """The columns of `compute_drift_features`."""
        return [DriftFeature("length")]

    def compute_drift_features(self, batch: Batch) -> Array:
        """Return N×F values. NaN is a missing value, and +inf one that is out of vocabulary."""
        return self.space.dimensions(batch)[:, None]

    def find_missing_values(self, chunk: Chunk) -> Array | bool:
        """Return an N×F mask of missing drift features, including those not encoded as NaN."""
        return False

    @property
    def batch_column(self) -> str | None:
        """The name of the column that `Chunk.batch_labels` comes from, if there is one."""
        return None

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
