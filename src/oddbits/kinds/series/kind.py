"""The series kind."""

__lazy_modules__ = ["oddbits.kinds.series.changes"]

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np

from oddbits.core.events import EventPolicy
from oddbits.core.finding import Explanation, Finding
from oddbits.core.kind import Chunk, Corruption, DriftFeature, Kind, Preview, TrainingSet
from oddbits.core.model import Model
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import STORED_TYPES
from oddbits.io.files import is_pipe
from oddbits.kinds.series.calendar import PERIODS, TIMESTAMP_RANGE
from oddbits.kinds.series.changes import describe_change
from oddbits.kinds.series.corruptions import GROSS_SPIKE, corrupt_series
from oddbits.kinds.series.encoder import Encoder
from oddbits.kinds.series.rows import RowReader, Rows
from oddbits.kinds.series.state import dump_state, load_state
from oddbits.kinds.series.tracker import compute_min_p_values

DEFAULT_MAX_ROW_COUNT = 200_000
DEFAULT_MAX_VALUE_COUNT = 1_000_000
MAX_CORRUPTED_ROW_COUNT = 20_000
MAX_GROUP_LENGTH = 256
MIN_GROUP_COUNT = 20
MAX_FINDING_COUNT = 3
EVENT_GAP = 16
"""Flags with up to this many rows between them belong to one event."""


@dataclass(eq=False)
class Series(Kind, tag="kind.series"):
    """Rows of numeric channels in time order. Each row is encoded from the rows up to it."""

    name = "series"
    form = "series"
    model = "forecast"
    reference = "persistence"
    reads_sources = True
    vector_meaning = "column"
    option_names = (
        *TABLE_FILE_OPTION_NAMES,
        "dates",
        "decimal",
        "ignore",
        "types",
        "time",
        "segment",
    )
    is_stateful = True
    is_adaptive = True
    event_policy = EventPolicy(gap=EVENT_GAP, burst_gap=EVENT_GAP)

    reader: RowReader
    encoder: Encoder

    @classmethod
    def select_variant(cls, data: Any, options: ReadOptions, models: Sequence[Model]) -> type[Kind]:
        fleet_type: Any = STORED_TYPES["kind.series.fleet"]  # Its module imports this one.
        return fleet_type if options.segment else cls

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        reader = RowReader.fit(data, options)
        max_count = options.sample or get_max_row_count(reader)
        times, values, total_count = reader.read_latest(data, options, max_count)
        encoder, batch = Encoder.fit(times, values, reader.resolution, reader.has_timestamps)
        # Windows overlap, so a block of consecutive rows counts as one independent sample.
        indices = np.arange(len(batch))
        groups = indices // np.clip(len(batch) // MIN_GROUP_COUNT, 1, MAX_GROUP_LENGTH)
        training_set = TrainingSet(batch, groups, total_count, indices)
        is_observed = ~np.isnan(values).all(axis=1)
        return cls(reader, encoder), training_set[is_observed]

    @cached_property
    def space(self) -> Space:
        resolution = self.reader.resolution / (self.encoder.relative_units * self.encoder.scale)
        return Space(self.form, resolution.shape, resolution=resolution)

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        state, block_length = self.encoder.create_state(), self.encoder.block_length
        if options.stream_state:
            state = load_state(options.stream_state, state)
        for all_rows in self.reader.read_rows(data, options):
            for start in range(0, len(all_rows.ids), block_length):
                rows = all_rows.select(start, start + block_length)
                batch, history = self.encoder.encode_rows(rows.times, rows.values, state)
                if options.stream_state is not None:
                    options.stream_state.update(dump_state(state))
                yield self._build_chunk(rows, batch, history)

    @property
    def step_seconds(self) -> float | None:
        return self.encoder.clock.step if self.reader.has_timestamps else None

    @property
    def silence_timeout(self) -> float | None:
        return self.encoder.clock.timeout if self.reader.has_timestamps else None

    def get_corruptions(self) -> Sequence[Corruption]:
        return [GROSS_SPIKE]

    def corrupt_input(self, data: Any, options: ReadOptions) -> Iterator[tuple[Corruption, Batch]]:
        if not is_pipe(data):  # `check` has already consumed a pipe.
            with use_reporter(WarningCollector()):
                times, values, _ = self.reader.read_latest(data, options, MAX_CORRUPTED_ROW_COUNT)
            rng = np.random.default_rng(options.seed)
            yield from corrupt_series(self.encoder, times, values, rng)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> Sequence[Explanation]:
        batch = chunk.batch[rows]
        indices, channels = _select_novel_channels(batch)
        changes = batch["change"][indices, channels].astype(int).tolist()
        numbers = np.column_stack(
            [batch["value"][indices, channels], batch["band"][indices, :, channels]]
        )
        explanations: list[list[Finding]] = [[] for _ in rows]
        labels = self._get_row_labels(chunk, rows)
        for index, channel, change, (value, low, expected, high) in zip(
            indices.tolist(), channels.tolist(), changes, numbers.tolist(), strict=True
        ):
            if len(explanations[index]) < MAX_FINDING_COUNT:
                name, template = describe_change(change)
                label = labels[index][channel]
                explanations[index].append(
                    Finding(name, template, label, value, low, high, expected)
                )
        return explanations

    def compute_event_keys(self, chunk: Chunk, rows: Array) -> Sequence[tuple[str, ...]] | None:
        """Return the novel channels of each row, or those that adopt a baseline if any does."""
        if not len(rows):
            return []
        batch, names = chunk.batch[rows], [channel.name for channel in self.reader.channels]
        indices, channels = _select_novel_channels(batch)
        is_baseline = batch["is_baseline"] > 0
        is_kept = is_baseline[indices, channels] | ~is_baseline.any(axis=1)[indices]
        keys: list[tuple[str, ...]] = [()] * len(rows)
        for index, channel in zip(
            indices[is_kept].tolist(), channels[is_kept].tolist(), strict=True
        ):
            keys[index] += (names[channel],)
        return keys

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        cells = np.char.mod("%.7g", chunk.batch["value"][rows]).astype(object)
        bits = [None] * len(rows) if terms is None else terms / -np.log(2)
        return [Preview(*entry, self._labels) for entry in zip(cells, bits, strict=True)]

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        return list(map(DriftFeature, self._labels))

    def compute_drift_features(self, batch: Batch) -> Array:
        return batch["value"].astype(np.float64)

    def describe(self) -> dict[str, str]:
        descriptions = {
            name: f"not modeled: {cause}"
            for name, cause in self.reader.table.schema.excluded_columns.items()
        }
        for channel, label in zip(self.reader.channels, self._labels, strict=True):
            suffix = f"; it trends or wanders, so its {label.removesuffix(f' in {channel.name}')}"
            descriptions[channel.name] = channel.describe() + (
                f"{suffix} per step is modeled" if label != channel.name else ""
            )
        for column in self.reader.time_columns:
            descriptions[column.name] = f"the time, in steps of {self._format_steps(1)}"
        names = self.reader.table.schema.names
        descriptions = {name: descriptions[name] for name in names}
        return descriptions | {"(seasonality)": self.describe_seasonality()}

    def describe_seasonality(self) -> str:
        """Return the periods of the encoder, for the fit summary."""
        calendar, season = self.encoder.forecaster.calendar, self.encoder.forecaster.season
        periods = [PERIODS[cycle.name].description for cycle in calendar.cycles] if calendar else []
        periods += [self._format_steps(season.period)] if season else []
        return ", ".join(f"a period of {period}" for period in periods) or "none found"

    def _build_chunk(self, rows: Rows, batch: Batch, history: Array) -> Chunk:
        """Return the chunk of `rows`, given the results of `Encoder.encode_rows`."""
        return Chunk(
            rows.ids,
            np.delete(batch, list(rows.errors)) if rows.errors else batch,
            rows.errors,
            times=self._convert_times(rows.times[:, 0]),
            values=np.where(self.encoder.differencer.is_differenced, batch["value"], rows.values),
            bands=batch["band"][:, ::2].copy(),
            is_baseline=batch["is_baseline"].any(axis=1),
            min_p_values=compute_min_p_values(batch["novelty"]),
            input_indices=rows.input_indices,
        )

    def _get_row_labels(self, chunk: Chunk, rows: Array) -> Sequence[list[str]]:
        return [self._labels] * len(rows)

    @cached_property
    def _labels(self) -> list[str]:
        return self.encoder.differencer.format_labels([c.name for c in self.reader.channels])

    def _format_steps(self, count: float) -> str:
        if (step := self.encoder.clock.step) is None:
            return f"{count:.6g} row{'s' * (count != 1)}"
        if self.reader.has_timestamps:
            return str(timedelta(seconds=count * step)).removesuffix(", 0:00:00")
        return f"{count * step:.6g}"

    def _convert_times(self, times: Array) -> Array | None:
        if not self.reader.has_timestamps:
            return times if self.reader.time_columns else None
        return np.rint(times.clip(*TIMESTAMP_RANGE) * 1e6).astype("datetime64[us]")


def get_max_row_count(reader: RowReader) -> int:
    """Return the default limit on the number of training rows."""
    return min(DEFAULT_MAX_ROW_COUNT, DEFAULT_MAX_VALUE_COUNT // len(reader.channels))


def _select_novel_channels(batch: Batch) -> tuple[Array, Array]:
    """Return the row and channel indices of each row's most novel value, and of its others above 1.

    They are in order of the row, and then of descending novelty.
    """
    novelty = batch["novelty"]
    is_selected = novelty > 1
    is_selected[np.arange(len(batch)), novelty.argmax(axis=1)] = True
    indices, channels = np.nonzero(is_selected)
    order = np.lexsort([-novelty[is_selected], indices])
    return indices[order], channels[order]
