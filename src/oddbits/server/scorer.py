"""The scoring of request items, in which an item that fails affects no other item."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddbits.analysis.drift import detect_drift
from oddbits.analysis.monitor import Monitor
from oddbits.core.device import use_device
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import ProgressReporter, use_reporter
from oddbits.pipeline.stream import ChunkResult
from oddbits.server.items import describe_type_error, get_item_key, get_type_name, open_items

MAX_MESSAGE_LENGTH = 500

logger = logging.getLogger("oddbits")


class ItemError(NamedTuple):
    item_index: int
    message: str


type Outcome = ChunkResult | ItemError


@lru_cache(maxsize=256)
def log_once(message: str) -> None:
    """Log each recent warning once, escaped, since it can quote a request."""
    logger.warning("%r", message)


@dataclass
class Scorer(ProgressReporter):
    """Scores items with the model of `monitor`, and passes the warnings of its readers to `log`."""

    monitor: Monitor
    log: Callable[[str], Any] = log_once

    def warn(self, message: str) -> None:
        self.log(message[:MAX_MESSAGE_LENGTH])

    def score_items(
        self, items: Sequence[Any], stream_state: dict[str, Any] | None
    ) -> Iterator[ChunkResult]:
        """Yield the arguments of `Monitor.add_result`. An unreadable item gives one error row.

        Args:
            items: The JSON values or uploads. Their indices are the ids of unnamed samples.
            stream_state: The state of the stream that the items continue, if there is one.
        """
        options = ReadOptions(seed=self.monitor.fitted.seed, stream_state=stream_state)
        for outcome_type, group in groupby(self._score_by_key(items, options), type):
            outcomes: list[Any] = list(group)
            yield from [self._build_errors(outcomes)] if outcome_type is ItemError else outcomes

    def detect_drift(self, items: Sequence[Any], level: float) -> dict[str, Any]:
        """Test `items` as one batch. Raise `OddbitsError` if they cannot be read."""
        fitted = self.monitor.fitted
        try:
            with (
                open_items(fitted.kind, items) as data,
                use_reporter(self),
                use_device(self.monitor.device),
            ):
                drift = detect_drift(fitted, data, ReadOptions(seed=fitted.seed), level)
        except Exception as error:
            raise OddbitsError(self._describe_error(error)) from error
        values = drift.to_dict()
        if fitted.kind.sample_type == "file":
            for row in values["most_foreign"]:
                row["id"] = int(Path(row["id"]).name)
        return values

    def _score_by_key(self, items: Sequence[Any], options: ReadOptions) -> Iterator[Outcome]:
        kind, offset = self.monitor.fitted.kind, 0
        # The records of one sample must be read together if no stream state carries them over.
        is_one_input = kind.is_stateful and options.stream_state is None
        for _, group in groupby(items, get_type_name if is_one_input else get_item_key):
            run = list(group)
            if message := describe_type_error(kind, run[0]):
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
                return [ItemError(offset, self._describe_error(error))]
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
        with open_items(kind, items) as data, use_reporter(self):
            chunks = list(self.monitor.score(data, replace(options, stream_state=stream_state)))
        if options.stream_state is not None and stream_state is not None:
            options.stream_state.clear()
            options.stream_state.update(stream_state)
        for index, (result, features) in enumerate(chunks):
            if kind.sample_type == "file":
                indices = [int(Path(path).name) for path in result.id]
                result = replace(result, id=np.array(indices))
            chunks[index] = ChunkResult(result.offset_ids(offset), features)
        return chunks

    def _build_errors(self, errors: list[ItemError]) -> ChunkResult:
        indices, messages = zip(*errors, strict=True)
        chunk = Chunk(np.array(indices), np.zeros(0), dict(enumerate(messages)))
        result = self.monitor.fitted.score_chunk(chunk, self.monitor.alpha)
        return ChunkResult(result, np.zeros((len(errors), 0)))

    def _describe_error(self, error: Exception) -> str:
        """Return a message for the client. The text of an unexpected error goes only to the log."""
        if isinstance(error, OddbitsError):
            return str(error)[:MAX_MESSAGE_LENGTH]
        self.warn(f"cannot score an item: {error!r}")
        return f"cannot be scored: {type(error).__name__}"
