"""The series kind."""

__lazy_modules__ = ["oddbits.kinds.series.changes"]

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk, Corruption, DriftFeature, Kind, Preview, TrainingSet
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.io.files import is_pipe
from oddbits.kinds.series.changes import DESCRIPTIONS, classify_changes
from oddbits.kinds.series.corruptions import corrupt_series
from oddbits.kinds.series.encoder import HISTORY_LENGTH, Encoder
from oddbits.kinds.series.forecaster import State
from oddbits.kinds.series.layout import CHANGES
from oddbits.kinds.series.rows import RowReader
from oddbits.kinds.series.windows import MAX_LENGTH

DEFAULT_MAX_ROW_COUNT = 200_000
DEFAULT_MAX_VALUE_COUNT = 1_000_000
MAX_CORRUPTED_ROW_COUNT = 20_000
MAX_GROUP_LENGTH = 256
MIN_GROUP_COUNT = 20
MIN_REPEAT_LIMIT = 2
MIN_EXTREMITY = 1.2
TIMESTAMP_RANGE = (-62_135_596_800, 253_402_300_799)
"""The years 1 to 9999, in seconds since 1970."""


class History(NamedTuple):
    """The signals from which the flags of a chunk are explained."""

    signals: Array
    indices: Array
    """The index in `signals` of each row of the batch."""


@dataclass(eq=False)
class Series(Kind, tag="kind.series"):
    """Rows of numeric channels in time order. Each row is encoded from the rows up to it."""

    name = "series"
    form = "series"
    model = "forecast"
    reference = "persistence"
    reads_sources = True
    vector_meaning = "column"
    option_names = (*TABLE_FILE_OPTION_NAMES, "dates", "decimal", "ignore", "types", "time")
    explanation_statistics = ("forecast.channel_extremity", "forecast.channel_peak")
    is_stateful = True

    reader: RowReader
    encoder: Encoder
    repeat_limits: Array
    """For each channel, the longest run of repeated values that is not a flat line."""

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        reader = RowReader.fit(data, options)
        max_count = min(DEFAULT_MAX_ROW_COUNT, DEFAULT_MAX_VALUE_COUNT // len(reader.channels))
        times, values, total_count = reader.read_latest(data, options, options.sample or max_count)
        resolution = np.array([channel.resolution for channel in reader.channels])
        encoder, batch = Encoder.fit(times, values, resolution, reader.has_timestamps)
        repeat_counts = np.rint(batch["changes"][:, list(CHANGES).index("repeats")] ** 2)
        repeat_limits = np.quantile(repeat_counts, 0.999, axis=0).clip(min=MIN_REPEAT_LIMIT)
        # Windows overlap, so a block of consecutive rows counts as one independent sample.
        indices = np.arange(len(batch))
        groups = indices // np.clip(len(batch) // MIN_GROUP_COUNT, 1, MAX_GROUP_LENGTH)
        training_set = TrainingSet(batch, groups, total_count, indices)
        is_observed = ~np.isnan(values).all(axis=1)
        return cls(reader, encoder, repeat_limits), training_set[is_observed]

    @cached_property
    def space(self) -> Space:
        resolution = np.array([channel.resolution for channel in self.reader.channels])
        return Space(self.form, resolution.shape, resolution=resolution / self.encoder.scale)

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        state, block_length = self._restore_state(options.stream_state), self.encoder.block_length
        for all_rows in self.reader.read_rows(data, options):
            for start in range(0, len(all_rows.ids), block_length):
                ids, times, values, errors = all_rows.select(start, start + block_length)
                batch, signals = self.encoder.encode_rows(times, values, state)
                if options.stream_state is not None:
                    options.stream_state.update(
                        {name: b64encode(array.tobytes()).decode() for name, array in state.items()}
                    )
                rows = np.delete(np.arange(len(ids)), list(errors))
                yield Chunk(
                    ids,
                    batch[rows] if errors else batch,
                    errors,
                    History(signals, rows + HISTORY_LENGTH),
                    times=self._convert_times(times),
                    values=np.where(self.encoder.is_differenced, batch["value"], values),
                )

    def corrupt_input(self, data: Any, options: ReadOptions) -> Iterator[tuple[Corruption, Batch]]:
        if not is_pipe(data):  # `check` has already consumed a pipe.
            with use_reporter(WarningCollector()):
                times, values, _ = self.reader.read_latest(data, options, MAX_CORRUPTED_ROW_COUNT)
            rng = np.random.default_rng(options.seed)
            yield from corrupt_series(self.encoder, times, values, rng)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[str]:
        current, recent = (evidence[key] for key in self.explanation_statistics)
        # A past spike selects the channel only if no channel is extreme now.
        is_extreme = current.max(axis=1, keepdims=True) > MIN_EXTREMITY
        channels = np.where(is_extreme, current, np.maximum(current, recent)).argmax(axis=1)
        signals, indices = chunk.raw_values
        # Repeat counts saturate at `MAX_LENGTH`, so a channel that reaches it is never flat.
        limits = np.where(self.repeat_limits < MAX_LENGTH, self.repeat_limits, np.inf)
        changes = classify_changes(signals, indices[rows], channels, HISTORY_LENGTH, limits)
        return self._reasons[channels, changes].tolist()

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
            name: f"not modelled: {cause}"
            for name, cause in self.reader.table.schema.excluded_columns.items()
        }
        for channel, is_differenced in zip(
            self.reader.channels, self.encoder.is_differenced, strict=True
        ):
            suffix = "; it trends or wanders, so its change per step is modelled"
            descriptions[channel.name] = channel.describe() + (suffix if is_differenced else "")
        if column := self.reader.time_column:
            descriptions[column.name] = f"the time, in steps of {self._format_steps(1)}"
        season = self.encoder.forecaster.season
        period = f"a period of {self._format_steps(season.period)}" if season else "none found"
        names = self.reader.table.schema.names
        return {name: descriptions[name] for name in names} | {"(seasonality)": period}

    @cached_property
    def _labels(self) -> list[str]:
        pairs = zip(self.reader.channels, self.encoder.is_differenced, strict=True)
        return [f"change in {c.name}" if is_differenced else c.name for c, is_differenced in pairs]

    @cached_property
    def _reasons(self) -> Array:
        reasons = [[f"{label}: {text}" for text in DESCRIPTIONS] for label in self._labels]
        return np.array(reasons, object)

    def _format_steps(self, count: float) -> str:
        if (step := self.encoder.clock.step) is None:
            return f"{count:.6g} row{'s' * (count != 1)}"
        if self.reader.has_timestamps:
            return str(timedelta(seconds=count * step)).removesuffix(", 0:00:00")
        return f"{count * step:.6g}"

    def _convert_times(self, times: Array) -> Array | None:
        if not self.reader.has_timestamps:
            return times if self.reader.time_column else None
        return np.rint(times.clip(*TIMESTAMP_RANGE) * 1e6).astype("datetime64[us]")

    def _restore_state(self, stream_state: dict[str, Any] | None) -> State:
        state = self.encoder.create_state()
        if not stream_state:
            return state
        try:
            return {
                name: np.frombuffer(b64decode(stream_state[name]), array.dtype)
                .reshape(array.shape)
                .copy()
                for name, array in state.items()
            }
        except KeyError, TypeError, ValueError:
            raise OddbitsError("stream_state is damaged, or belongs to another detector") from None
