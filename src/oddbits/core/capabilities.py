"""The optional members of `Kind`, grouped by capability. Each has a default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from oddbits.core.chunk import Chunk
from oddbits.core.errors import OddbitsError
from oddbits.core.events import EventPolicy
from oddbits.core.finding import Explanation, Finding
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evaluator, Evidence, compute_bits
from oddbits.core.space import Array, Batch, Form, Space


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
    crops: Sequence[tuple[str, Array]] = ()
    """The caption and the pixels of each detail to enlarge."""


@dataclass(frozen=True)
class AnomalyMap:
    """A coarse grid of scores that covers an input image, whose height and width are `shape`."""

    values: Array
    shape: tuple[int, int]
    pixels: Array
    """The image as it was encoded."""
    is_calibrated: bool = False
    """Whether the values are on the scale of `Score.localize`, instead of code lengths in bits."""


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


class ExplanationMixin:
    """The members of a kind that explain and display flagged samples."""

    name: ClassVar[str]
    reference: ClassVar[str]
    explanation_statistics: ClassVar[Collection[str]] = ()
    """The statistic keys that `explain` reads. They are computed for flagged samples only."""
    finding_separator: ClassVar[str] = "; "
    """The text between the findings of one sample in its reason."""
    has_anomaly_maps: ClassVar[bool] = False
    """Whether it implements `align_maps`."""

    def compute_explanation_statistics(
        self, batch: Batch, evidence: Evidence, evaluate: Evaluator
    ) -> Evidence:
        """Return the `explanation_statistics` that the `evidence` of flagged samples lacks."""
        return evaluate(batch, [key for key in self.explanation_statistics if key not in evidence])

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

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> Sequence[Preview]:
        """Return a preview of each of `chunk.batch[rows]`, given the model's `terms` if any."""
        return [Preview(np.array([f"{sample!s:.400}"], object)) for sample in chunk.batch[rows]]

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        """Convert a score's maps of `chunk.batch[rows]` to the input's coordinates."""
        raise OddbitsError(f"anomaly maps need images, not {self.name} data")

    def build_map_preview(self, anomaly_map: AnomalyMap) -> Preview:
        """Return the preview of an image, given a result of `align_maps`."""
        return Preview(anomaly_map.pixels, anomaly_map=anomaly_map.values)


class DriftMixin(ABC):
    """The members of a kind that `drift` and `monitor` compare batches by."""

    has_file_batches: ClassVar[bool] = False
    """Whether a file holds many samples, so that each training file can be a past batch."""

    @property
    @abstractmethod
    def space(self) -> Space: ...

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


class CorruptionMixin:
    """The members of a kind that derive outliers from inliers."""

    name: ClassVar[str]
    mutation_rate: ClassVar[float] = 0.1
    """The default `rate` of `mutate` for the background-ratio method."""
    max_corrupted_count: ClassVar[int] = 400
    """The maximum number of samples that `check` applies each corruption to."""

    def get_corruptions(self) -> Sequence[Corruption]:
        """Return the corruptions that `check` applies and that scores may be fitted on."""
        return ()

    def corrupt_input(self, data: Any, options: ReadOptions) -> Iterator[tuple[Corruption, Batch]]:
        """Yield further corrupted samples for `check`, if they cannot be derived from a batch."""
        return iter(())

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        """Replace a fraction `rate` of the values at random, to train a background model."""
        raise OddbitsError(f"the {self.name} kind does not support background models")


class StreamMixin:
    """The members of a kind that concern a stream of samples and its events."""

    is_stateful: ClassVar[bool] = False
    """Whether `read` encodes a sample using earlier ones, so that the input cannot be split."""
    is_adaptive: ClassVar[bool] = False
    """Whether chunks have `min_p_values`, so that the scores alone do not determine the flags."""
    merges_records: ClassVar[bool] = False
    """Whether a sample consists of several records, so that results do not align with the input."""
    incomplete_label: ClassVar[str] = "Incomplete sessions, cut off by the input"
    """What a summary calls the samples with the status `incomplete`."""
    event_policy: ClassVar[EventPolicy] = EventPolicy()
    """How flags merge into events, given their `compute_event_keys`."""
    form: ClassVar[Form]
    string_is_ambiguous: ClassVar[bool]

    @property
    def sample_type(self) -> Literal["row", "string", "file"]:
        """What holds one input sample or record, such as an item of a request."""
        if self.form == "image":
            return "file"
        return "string" if self.form == "sequence" or self.string_is_ambiguous else "row"

    def get_held_ids(self, stream_state: dict[str, Any]) -> Collection[str]:
        """Return the ids of the samples that `read` holds back until later records end them."""
        return ()

    def flush_stream(self, stream_state: dict[str, Any], idle_seconds: float) -> Iterator[Chunk]:
        """Yield the samples that `read` holds back, if `idle_seconds` without input ends them.

        They are removed from `stream_state`. Infinity ends all of them.
        """
        return iter(())

    @property
    def step_seconds(self) -> float | None:
        """The seconds between consecutive samples, if they are regular."""
        return None

    @property
    def silence_timeout(self) -> float | None:
        """The seconds without a sample after which data is missing, if samples are regular."""
        return None

    @property
    def segment_timeouts(self) -> Mapping[str, float | None] | None:
        """The `silence_timeout` of each segment, if each is a stream with a state of its own."""
        return None

    def compute_event_keys(
        self, chunk: Chunk, rows: Array
    ) -> Sequence[str | tuple[str, ...]] | None:
        """Return the key by which each flagged sample of `chunk.batch[rows]` merges into events.

        `rows` may be empty, and includes the rows of `chunk.is_baseline`. A tuple names several
        channels. If a kind always returns None, all of its flags have one key.
        """
        return None
