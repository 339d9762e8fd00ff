"""The model and the monitor behind the service. One thread calls their methods."""

import json
import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddbits.analysis.alarm import Alarm
from oddbits.analysis.drift import detect_drift
from oddbits.analysis.monitor import Monitor
from oddbits.core.device import use_device
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import ProgressReporter, use_reporter
from oddbits.core.result import COLUMNS, Result
from oddbits.pipeline.stream import ChunkResult
from oddbits.server.items import describe_type_error, get_type_name, open_items

MAX_ALARM_COUNT = 100
MAX_MESSAGE_LENGTH = 500

logger = logging.getLogger("oddbits")


class ItemError(NamedTuple):
    item_index: int
    message: str


type Outcome = ChunkResult | ItemError


class WarningLogger(ProgressReporter):
    """Logs each recent warning once, escaped, since it can quote a request."""

    def warn(self, message: str) -> None:
        _log_once(message[:MAX_MESSAGE_LENGTH])


class Scorer:
    """Scores request items with the monitor's model, and passes the results to the monitor.

    Attributes:
        alarms: The latest alarms of this process.
        counts: The numbers of `accepted`, `flagged` and `error` samples, `batches` and `alarms`.
    """

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.alarms: deque[Alarm] = deque(maxlen=MAX_ALARM_COUNT)
        self.counts = Counter(accepted=0, flagged=0, error=0, batches=0, alarms=0)

    def replace_monitor(self, monitor: Monitor) -> None:
        """Switch to the model of `monitor`. The stream continues if the calibration is the same."""
        monitor.continue_stream(self.monitor)
        self.monitor = monitor

    def score_items(self, items: Sequence[Any], is_stream: bool) -> list[dict[str, Any]]:
        """Return the result rows of `items`. An item that cannot be read gives one error row.

        Args:
            items: The JSON values or uploads. Their indices are the ids of unnamed samples.
            is_stream: Whether the items continue the monitored stream.
        """
        monitor, rows = self.monitor, []
        stream_state = monitor.state.stream_state if is_stream else None
        options = ReadOptions(seed=monitor.fitted.seed, stream_state=stream_state)
        for outcome_type, outcomes in groupby(self._score_by_type(items, options), type):
            chunks: Iterable[Any] = outcomes
            if outcome_type is ItemError:
                chunks = [self._build_error_chunk(list(chunks))]
            for result, features in chunks:
                if is_stream:
                    result, alarms = monitor.add_result(result, features)
                    self._record_alarms(alarms)
                rows += self._convert_result(result)
        self.counts["batches"] += 1
        return rows

    def detect_drift(self, items: Sequence[Any], level: float) -> dict[str, Any]:
        """Test `items` as one batch. Raise `OddbitsError` if they cannot be read."""
        fitted = self.monitor.fitted
        try:
            with (
                open_items(fitted.kind, items) as data,
                use_reporter(WarningLogger()),
                use_device(self.monitor.device),
            ):
                drift = detect_drift(fitted, data, ReadOptions(seed=fitted.seed), level)
        except Exception as error:
            raise OddbitsError(_describe_error(error)) from error
        values = drift.to_dict()
        if fitted.kind.form == "image":
            for row in values["most_foreign"]:
                row["id"] = int(Path(row["id"]).name)
        return values

    def _score_by_type(self, items: Sequence[Any], options: ReadOptions) -> Iterator[Outcome]:
        offset = 0
        for _, group in groupby(items, get_type_name):
            run = list(group)
            if message := describe_type_error(self.monitor.fitted.kind, run[0]):
                yield from (ItemError(offset + index, message) for index in range(len(run)))
            else:
                yield from self._score_or_bisect(run, offset, options)
            offset += len(run)

    def _score_or_bisect(
        self, items: Sequence[Any], offset: int, options: ReadOptions
    ) -> Iterable[Outcome]:
        try:
            return self._score_atomically(items, offset, options)
        except Exception as error:  # Any failure that one item causes belongs to that item alone.
            if len(items) == 1:
                return [ItemError(offset, _describe_error(error))]
        middle = len(items) // 2
        return [
            *self._score_or_bisect(items[:middle], offset, options),
            *self._score_or_bisect(items[middle:], offset + middle, options),
        ]

    def _score_atomically(
        self, items: Sequence[Any], offset: int, options: ReadOptions
    ) -> list[ChunkResult]:
        """Score `items`, and advance the stream state only if that succeeds."""
        kind, stream_state = self.monitor.fitted.kind, copy(options.stream_state)
        with open_items(kind, items) as data, use_reporter(WarningLogger()):
            chunks = list(self.monitor.score(data, replace(options, stream_state=stream_state)))
        if options.stream_state is not None and stream_state is not None:
            options.stream_state.clear()
            options.stream_state.update(stream_state)
        for index, (result, features) in enumerate(chunks):
            if kind.form == "image":
                indices = [int(Path(path).name) for path in result.id]
                result = replace(result, id=np.array(indices))
            chunks[index] = ChunkResult(result.offset_ids(offset), features)
        return chunks

    def _build_error_chunk(self, errors: list[ItemError]) -> ChunkResult:
        indices, messages = zip(*errors, strict=True)
        chunk = Chunk(np.array(indices), np.zeros(0), dict(enumerate(messages)))
        result = self.monitor.fitted.score_chunk(chunk, self.monitor.alpha)
        return ChunkResult(result, np.zeros((len(errors), 0)))

    def _convert_result(self, result: Result) -> list[dict[str, Any]]:
        error_count = int(np.count_nonzero(result.status == "error"))
        flagged_count = int(np.count_nonzero(result.flagged))
        self.counts["accepted"] += len(result) - flagged_count
        self.counts["flagged"] += flagged_count - error_count
        self.counts["error"] += error_count
        columns = [
            np.where(np.isfinite(values), values, np.array(None))
            if values.dtype.kind == "f"
            else values
            for values in result.get_columns().values()
        ]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows]

    def _record_alarms(self, alarms: list[Alarm]) -> None:
        self.alarms += alarms
        self.counts["alarms"] += len(alarms)
        for alarm in alarms:
            logger.warning("Alarm: %s", json.dumps(alarm.to_dict()))


def _describe_error(error: Exception) -> str:
    """Return a message for the client. The text of an unexpected error goes only to the log."""
    if isinstance(error, OddbitsError):
        return str(error)[:MAX_MESSAGE_LENGTH]
    _log_once(f"cannot score an item: {error!r}"[:MAX_MESSAGE_LENGTH])
    return f"cannot be scored: {type(error).__name__}"


@lru_cache(maxsize=256)
def _log_once(message: str) -> None:
    logger.warning("%r", message)
