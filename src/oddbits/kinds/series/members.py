"""The stream of one series of a fleet. A new series fits its encoder on its own first rows."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Array, Batch
from oddbits.kinds.series.encoder import Encoder
from oddbits.kinds.series.layout import build_row_dtype
from oddbits.kinds.series.rows import RowReader
from oddbits.kinds.series.state import dump_state, load_state

MAX_NEW_COUNT = 1_000
"""The number of new series in one stream."""

type Texts = Mapping[str, str]
type Part = tuple[Batch, Encoder | None]
"""Consecutive encoded rows, and their encoder. Rows of the warm-up have none."""


class SeriesStream:
    """Encodes the rows of a series that has an `encoder`, from the state `texts` if given."""

    def __init__(self, encoder: Encoder, texts: Texts | None = None) -> None:
        self.encoder, self.state = encoder, encoder.create_state()
        if texts is not None:
            self.state = load_state(texts, self.state)

    def encode_rows(self, times: Array, values: Array) -> list[Part]:
        """Encode the next rows."""
        length = self.encoder.block_length
        blocks = (slice(start, start + length) for start in range(0, len(times), length))
        return [
            (self.encoder.encode_rows(times[rows], values[rows], self.state)[0], self.encoder)
            for rows in blocks
        ]

    def dump(self) -> Texts:
        """Return the state, from which a new instance continues."""
        return dump_state(self.state)


class NewSeriesStream:
    """Encodes a series that the training data lacks.

    Its encoder is fitted on its first rows, each time that their number reaches one of the
    ascending `fit_lengths`. The state holds those rows, and not the encoder.
    """

    def __init__(self, reader: RowReader, fit_lengths: list[int], texts: Texts | None) -> None:
        self._reader, self._fit_lengths = reader, fit_lengths
        self._rows = np.zeros((0, 2 + len(reader.channels)))
        if texts is not None:
            self._rows = load_state(texts, {"rows": self._rows})["rows"]
        self._stream = self._create_stream(texts)

    def encode_rows(self, times: Array, values: Array) -> list[Part]:
        """Encode the next rows."""
        parts: list[Part] = []
        for length in self._fit_lengths:
            if len(times) and (count := length - len(self._rows)) > 0:
                parts += self._encode_block(times[:count], values[:count])
                self._rows = np.vstack([self._rows, np.hstack([times[:count], values[:count]])])
                times, values = times[count:], values[count:]
                if len(self._rows) == length:
                    self._stream = self._create_stream(None)
        return parts + self._encode_block(times, values)

    def dump(self) -> Texts:
        """Return the state, from which a new instance continues."""
        return {**dump_state({"rows": self._rows}), **(self._stream.dump() if self._stream else {})}

    def _encode_block(self, times: Array, values: Array) -> list[Part]:
        if self._stream:
            return self._stream.encode_rows(times, values)
        return [(create_neutral_batch(values), None)]

    def _create_stream(self, texts: Texts | None) -> SeriesStream | None:
        if not (lengths := [n for n in self._fit_lengths if n <= len(self._rows)]):
            return None
        reader, rows = self._reader, self._rows[: lengths[-1]].tobytes()
        encoder = _fit_encoder(rows, tuple(reader.resolution.tolist()), reader.has_timestamps)
        return SeriesStream(encoder, texts)


def create_neutral_batch(values: Array) -> Batch:
    """Return records of N×C `values` that hold no evidence of a change."""
    batch = np.zeros(len(values), build_row_dtype(values.shape[1]))
    batch["value"] = values
    batch["error"] = batch["difference"] = batch["shapes"] = batch["band"] = np.nan
    return batch


@lru_cache(MAX_NEW_COUNT)
def _fit_encoder(data: bytes, resolution: tuple[float, ...], has_timestamps: bool) -> Encoder:
    rows = np.frombuffer(data).reshape(-1, 2 + len(resolution))
    with use_reporter(WarningCollector()):
        times, values = rows[:, :2].copy(), rows[:, 2:].copy()
        return Encoder.fit(times, values, np.array(resolution), has_timestamps)[0]
