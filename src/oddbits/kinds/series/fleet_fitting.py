"""Fitting of an encoder for each series of a fleet, and sampling of the rows that they share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oddbits.core.counting import SampleCounter
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.progress import report_progress
from oddbits.core.segments import format_segment, split_segments
from oddbits.core.space import Array, Batch
from oddbits.kinds.series.calendar import DAY
from oddbits.kinds.series.encoder import Encoder
from oddbits.kinds.series.kind import MAX_GROUP_LENGTH, MIN_GROUP_COUNT, get_max_row_count
from oddbits.kinds.series.layout import CHANGES
from oddbits.kinds.series.rows import RowReader, Rows, join_rows

MAX_SERIES_COUNT = 20_000
MAX_VALUE_COUNT = 24_000_000
"""The number of times and channel values that are kept, in all series together."""
MIN_ROW_COUNT = 64
"""A series with fewer rows is treated as a new one, unless it has half as many as the longest."""
MIN_KEPT_COUNT = 40
"""The fewest encoded rows of a series that fit and calibrate the models."""
MIN_WARM_UP_LENGTH, MAX_FIT_LENGTH = 256, 4_096
VALUE_INDEX = list(CHANGES).index("value")


def fit_encoders(
    reader: RowReader, data: Any, options: ReadOptions
) -> tuple[dict[str, Encoder], dict[str, list[int]], TrainingSet, int]:
    """Return each series' encoder and absent channels, a sample of rows, and the median length."""
    series, total_count = _read_series(reader, data, options)
    observed = {name: np.flatnonzero(~np.isnan(x[:, 2:]).all(1)) for name, x in series.items()}
    min_count = np.clip(max(map(len, observed.values())) // 2, 1, MIN_ROW_COUNT)
    names = [name for name in sorted(series) if len(observed[name]) >= min_count]
    if not names:
        raise OddbitsError("no series has a value in any channel")
    kept_count = max(get_max_row_count(reader) // len(names), MIN_KEPT_COUNT)
    encoders: dict[str, Encoder] = {}
    absent_channels: dict[str, list[int]] = {}
    parts: list[tuple[Batch, Array, Array]] = []
    resolution, group_offset = reader.resolution, 0
    for name in names:
        times, values = (array.copy() for array in np.hsplit(series.pop(name), [2]))
        with name_errors(name):
            encoders[name], batch = Encoder.fit(times, values, resolution, reader.has_timestamps)
        if channels := np.flatnonzero(np.isnan(values).all(axis=0)).tolist():
            absent_channels[name] = channels
            fill_channels(batch, channels)
        rows = observed[name]
        rows = rows[np.linspace(0, len(rows) - 1, min(kept_count, len(rows))).astype(int)]
        groups = rows // np.clip(len(batch) // MIN_GROUP_COUNT, 1, MAX_GROUP_LENGTH)
        parts.append((batch[rows], group_offset + groups, rows))
        group_offset += int(groups[-1]) + 1
        report_progress("fitting series", len(encoders), len(names))
    batch, groups, times = map(np.concatenate, zip(*parts, strict=True))
    segments = np.array(names, object).repeat([len(rows) for *_, rows in parts])
    median_length = int(np.median([len(observed[name]) for name in names]))
    training_set = TrainingSet(batch, groups, total_count, times, segments=segments)
    return encoders, absent_channels, training_set, median_length


def fill_channels(batch: Batch, channels: list[int]) -> None:
    """Give `channels` a standardized value in place, so that none is reported as missing."""
    if channels:
        batch["changes"][:, VALUE_INDEX, channels] = 0


def select_fit_lengths(encoders: Iterable[Encoder], training_length: int) -> list[int]:
    """Return the row counts at which a new series is fitted. The first ends its warm-up.

    It covers the two days or three periods that reveal the season of the median series.
    """
    lengths = []
    for encoder in encoders:
        calendar, season = encoder.forecaster.calendar, encoder.forecaster.season
        lengths.append(2 * DAY / calendar.step if calendar else 3 * season.period if season else 0)
    last = int(np.clip(training_length, MIN_ROW_COUNT, MAX_FIT_LENGTH))
    first = min(max(int(np.ceil(np.median(lengths))), MIN_WARM_UP_LENGTH), last)
    return sorted({min(first * 2**power, last) for power in range(5)})


@contextmanager
def name_errors(name: str) -> Iterator[None]:
    """Add the `name` of a series to the message of an `OddbitsError`."""
    try:
        yield
    except OddbitsError as error:
        raise OddbitsError(f"in the series {format_segment(name)}, {error}") from error


def split_rows(rows: Rows) -> dict[str, Array]:
    """Return the indices of each series' rows. An unreadable row with no name is in none."""
    assert rows.segments is not None
    indices = split_segments(rows.segments)
    if rows.errors and "" in indices:
        indices[""] = np.setdiff1d(indices[""], list(rows.errors))
    return {name: array for name, array in indices.items() if len(array)}


def coalesce_rows(chunks: Iterable[Rows], value_count: int) -> Iterator[Rows]:
    """Join consecutive chunks until they have `value_count` values."""
    pending: list[Rows] = []
    for rows in chunks:
        pending.append(rows)
        if sum(part.values.size for part in pending) >= value_count:
            yield join_rows(pending)
            pending = []
    if pending:
        yield join_rows(pending)


def _read_series(
    reader: RowReader, data: Any, options: ReadOptions
) -> tuple[dict[str, Array], int]:
    """Return the N×(2 + C) times and values of each series' latest rows, and the row count."""
    series: dict[str, Array] = {}
    counter, max_count = SampleCounter(), options.sample or get_max_row_count(reader)
    for rows in reader.read_rows(data, options):
        counter.add_samples(rows.ids, rows.errors)
        report_progress("reading", counter.sample_count)
        table = np.hstack([rows.times, rows.values])
        for name, indices in split_rows(rows).items():
            series[name] = np.vstack([series.get(name, table[:0]), table[indices]])[-max_count:]
        if len(series) > MAX_SERIES_COUNT:
            raise OddbitsError(
                f"a fleet has at most {MAX_SERIES_COUNT:,} series; check the segment columns, or "
                "divide the series among several models"
            )
        limit = max(MAX_VALUE_COUNT // table.shape[1] // max(len(series), 1), MIN_WARM_UP_LENGTH)
        if not options.sample and limit < max_count:
            max_count, series = limit, {name: x[-limit:].copy() for name, x in series.items()}
    counter.report_errors()
    return series, counter.sample_count
