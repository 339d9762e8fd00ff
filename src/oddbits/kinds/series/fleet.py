"""A fleet: many series with the same channels, in long format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from oddbits.core.events import EventPolicy
from oddbits.core.kind import Chunk, Corruption, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.segments import attach_segments
from oddbits.core.space import Array, Batch
from oddbits.io.files import is_pipe
from oddbits.kinds.series.corruptions import corrupt_series
from oddbits.kinds.series.encoder import BLOCK_VALUE_COUNT, Encoder
from oddbits.kinds.series.fleet_fitting import (
    VALUE_INDEX,
    coalesce_rows,
    fill_channels,
    fit_encoders,
    name_errors,
    select_fit_lengths,
    split_rows,
)
from oddbits.kinds.series.kind import Series
from oddbits.kinds.series.layout import build_row_dtype
from oddbits.kinds.series.members import MAX_NEW_COUNT, NewSeriesStream, SeriesStream
from oddbits.kinds.series.rows import RowReader, Rows

COALESCED_VALUE_COUNT = 2**20
"""Each call of an encoder has a fixed cost, so this many interleaved values are read at once."""
CORRUPTED_SERIES_COUNT = 4
MIN_GROUP_SIZE, GROUP_STEPS = 3, 4
SERIES_PER_CHANCE_EVENT = 50
"""A group needs one more event for each this many series, since false alarms coincide too."""

type Streams = dict[str, SeriesStream | NewSeriesStream]


@dataclass(eq=False)
class Fleet(Series, tag="kind.series.fleet"):
    """Each series has its own encoder and state. The encodings have one scale, and share models.

    The inherited `encoder` is that of a typical series.
    """

    incomplete_label = "Rows in the warm-up of a new series, which are never flagged"

    encoders: dict[str, Encoder]
    fit_lengths: list[int]
    """The row counts at which a new series is fitted on its own rows."""
    absent_channels: dict[str, list[int]]
    """The indices of the channels in which a series had no training value, if it has any."""

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        reader = RowReader.fit(data, options)
        encoders, absent_channels, training_set, length = fit_encoders(reader, data, options)
        ranked = sorted(encoders.values(), key=lambda x: (x.clock.step or 0, x.scale[0]))
        typical, fit_lengths = ranked[len(ranked) // 2], select_fit_lengths(ranked, length)
        return cls(reader, typical, encoders, fit_lengths, absent_channels), training_set

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        streams: Streams = {}
        length = max(BLOCK_VALUE_COUNT // len(self.reader.channels), self.encoder.block_length)
        chunks = self.reader.read_rows(data, options)
        for rows in coalesce_rows(chunks, 0 if is_pipe(data) else COALESCED_VALUE_COUNT):
            batch, encoders = self._encode_rows(rows, streams, options.stream_state)
            for start in range(0, len(batch), length):
                block = slice(start, start + length)
                part = rows.select(start, start + length)
                yield self._build_fleet_chunk(part, batch[block], encoders[block])

    @cached_property
    def event_policy(self) -> EventPolicy:  # type: ignore[override]
        return Series.event_policy._replace(
            group_size=MIN_GROUP_SIZE + len(self.encoders) // SERIES_PER_CHANCE_EVENT,
            group_window=GROUP_STEPS * (self.encoder.clock.step or 0),
        )

    @cached_property
    def segment_timeouts(self) -> Mapping[str, float | None]:
        has_timestamps = self.reader.has_timestamps
        return {n: x.clock.timeout if has_timestamps else None for n, x in self.encoders.items()}

    def corrupt_input(self, data: Any, options: ReadOptions) -> Iterator[tuple[Corruption, Batch]]:
        if is_pipe(data):  # `check` has already consumed a pipe.
            return
        with use_reporter(WarningCollector()):
            rows = next(coalesce_rows(self.reader.read_rows(data, options), COALESCED_VALUE_COUNT))
        indices, rng = split_rows(rows), np.random.default_rng(options.seed)
        names = rng.permutation(np.array(sorted(indices.keys() & self.encoders.keys()), object))
        results: dict[str, list[tuple[Corruption, Batch]]] = {}
        for name in islice(names, CORRUPTED_SERIES_COUNT):
            times, values = rows.times[indices[name]], rows.values[indices[name]]
            for corruption, batch in corrupt_series(self.encoders[name], times, values, rng):
                batch = attach_segments(batch, np.full(len(batch), name, object))
                results.setdefault(corruption.name, []).append((corruption, batch))
        for pairs in results.values():
            yield pairs[0][0], np.concatenate([batch for _, batch in pairs])

    def compute_drift_features(self, batch: Batch) -> Array:
        """Return the values as standardized within their series."""
        return batch["changes"][:, VALUE_INDEX].astype(np.float64)

    def describe(self) -> dict[str, str]:
        descriptions = super().describe()
        for index, channel in enumerate(self.reader.channels):
            count = sum(x.differencer.is_differenced[index] for x in self.encoders.values())
            suffix = f"; its change per step is modeled in {count:,} series" if count else ""
            descriptions[channel.name] = channel.describe() + suffix
        seasons = Counter(
            Series(self.reader, encoder).describe_seasonality()
            for encoder in self.encoders.values()
        )
        texts = [f"{text} in {count:,} series" for text, count in seasons.most_common(3)]
        return descriptions | {
            "(seasonality)": "; ".join(texts),
            "(new series)": f"scored after a warm-up of {self.fit_lengths[0]:,} rows",
        }

    def _encode_rows(
        self, rows: Rows, streams: Streams, stream_state: dict[str, Any] | None
    ) -> tuple[Batch, Array]:
        """Return the records of `rows` and the encoder of each. It may add to `rows.errors`."""
        dtype, saved = build_row_dtype(rows.values.shape[1]), stream_state or {}
        batch, encoders = np.zeros(len(rows.ids), dtype), np.full(len(rows.ids), None)
        opaque = batch.view(f"V{dtype.itemsize}")  # NumPy would copy each field separately.
        new_names = {*streams, *saved} - self.encoders.keys()
        for name, indices in sorted(split_rows(rows).items(), key=lambda item: item[1][0]):
            if name not in self.encoders and name not in new_names:
                if len(new_names) >= MAX_NEW_COUNT:
                    message = f"the stream has over {MAX_NEW_COUNT:,} new series; refit the model"
                    rows.errors.update(dict.fromkeys(indices.tolist(), message))
                    continue
                new_names.add(name)
            with name_errors(name):
                if name not in streams:
                    streams[name] = self._create_stream(name, saved.get(name))
                parts = streams[name].encode_rows(rows.times[indices], rows.values[indices])
            for part, encoder in parts:
                fill_channels(part, self.absent_channels.get(name, []))
                targets, indices = indices[: len(part)], indices[len(part) :]
                opaque[targets], encoders[targets] = part.view(opaque.dtype), encoder
            if stream_state is not None:
                stream_state[name] = streams[name].dump()
        return batch, encoders

    def _create_stream(self, name: str, texts: Any) -> SeriesStream | NewSeriesStream:
        if name in self.encoders:
            return SeriesStream(self.encoders[name], texts)
        return NewSeriesStream(self.reader, self.fit_lengths, texts)

    def _build_fleet_chunk(self, rows: Rows, batch: Batch, encoders: Array) -> Chunk:
        chunk = self._build_chunk(rows, batch, np.zeros(0))
        is_readable = chunk.readable
        # A record holds the change of a differenced channel, and otherwise the rounded value.
        is_plain = batch["value"] == rows.values.astype(np.float32)
        values = np.where(is_plain, rows.values, batch["value"])
        return replace(
            chunk,
            raw_values=encoders[is_readable],
            values=np.where(is_readable[:, None], values, np.nan),
            is_incomplete=is_readable & ~encoders.astype(bool),
            segments=rows.segments,
        )

    def _get_row_labels(self, chunk: Chunk, rows: Array) -> Sequence[list[str]]:
        if chunk.raw_values is None:
            return super()._get_row_labels(chunk, rows)
        encoders = chunk.raw_values[rows].tolist()
        labels = {x: x.differencer.format_labels(self._labels) for x in set(encoders) if x}
        return [labels.get(encoder, self._labels) for encoder in encoders]

    @cached_property
    def _labels(self) -> list[str]:
        return [channel.name for channel in self.reader.channels]
