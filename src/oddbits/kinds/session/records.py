"""The session ids, masked lines and times of the records of a log."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, compress, islice, repeat
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.io.files import is_pipe
from oddbits.io.sequences.sources import CHUNK_SIZE, is_table
from oddbits.kinds.log.masking import MASK, MaskRules
from oddbits.kinds.log.parser import LineParser
from oddbits.kinds.log.records import Continuation, RecordChunk, RecordReader
from oddbits.kinds.session.templates import mask_events
from oddbits.numerics.ragged import find_indices, get_lengths

MAX_ID_LENGTH = 200
HEAD_CHUNK_COUNT = 2
MIN_STEP_COUNT = 10
MAX_REVERSED_RECORD_COUNT = 5_000_000


class SessionRecords(NamedTuple):
    """Consecutive records that have a session id."""

    ids: list[Sequence[str]]
    lines: list[str]
    """The masked first line of each."""
    seconds: Array
    """The Unix time of each, or NaN."""


@dataclass(eq=False)
class SessionReader(Stored, tag="session-reader"):
    """Finds the sessions that each record of a log belongs to."""

    parser_type: ClassVar[type[LineParser]] = LineParser
    orders_by_time: ClassVar[bool] = True

    session: str
    """A regular expression, or a field name if `is_field`."""
    is_field: bool = False
    column: str | None = None
    dates: str | None = None
    ignored_fields: list[str] = field(default_factory=list)
    continuation: Continuation = "trace"

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, Iterator[SessionRecords]]:
        """Infer whether `options.session` names a field. Also return the records of `data`."""
        if not isinstance(session := options.session, str) or not session:
            raise OddbitsError(
                "session must be a regular expression or a field name; see --session"
            )
        continuation = RecordReader().fit_continuation(data, options)
        reader = cls(
            session, True, options.column, options.dates, list(options.ignore), continuation
        )
        chunks = reader._read_chunks(data, options, math.nan)
        head = list(islice(chunks, HEAD_CHUNK_COUNT))
        reader = replace(reader, is_field=any(any(chunk.session_ids) for chunk in head))
        return reader, _order_by_time(map(reader._select_records, chain(head, chunks)))

    @property
    def mask_rules(self) -> MaskRules:
        """HTTP statuses are not masked, because they distinguish events."""
        return MaskRules(masks_hosts=True, masks_statuses=False, masks_suffixes=True)

    def read(
        self, data: Any, options: ReadOptions, previous_time: float
    ) -> Iterator[SessionRecords]:
        """Yield the records that have a session id. The log continues from `previous_time`."""
        if self.column and not options.column and is_table(data):
            options = replace(options, column=self.column)
        chunks = map(self._select_records, self._read_chunks(data, options, previous_time))
        is_live = is_pipe(data) or options.stream_state is not None
        return _order_by_time(chunks) if self.orders_by_time and not is_live else chunks

    def describe(self) -> str:
        return f"the {'field' if self.is_field else 'pattern'} {self.session}"

    def _read_chunks(
        self, data: Any, options: ReadOptions, previous_time: float
    ) -> Iterator[RecordChunk]:
        session_field = self.session if self.is_field else None
        parser = self.parser_type(tuple(self.ignored_fields), session_field)
        dates: Any = self.dates or options.dates
        reader = RecordReader(parser, self.continuation)
        return reader.read(data, replace(options, dates=dates), previous_time)

    def _select_records(self, chunk: RecordChunk) -> SessionRecords:
        pattern = None if self.is_field else self._compile_pattern()
        ids = _find_ids(pattern, chunk) if pattern else list(zip(chunk.session_ids.tolist()))
        all_ids = list(chain.from_iterable(ids))
        if not all(all_ids) or max(map(len, all_ids), default=0) > MAX_ID_LENGTH:
            ids = [[id_[:MAX_ID_LENGTH] for id_ in row if id_] for row in ids]
        id_counts = get_lengths(ids)
        for row in np.flatnonzero(id_counts > 1).tolist():
            ids[row] = list(dict.fromkeys(ids[row]))
        lines = list(compress(chunk.texts, ids))
        if "\n" in "".join(lines):
            lines = [text.partition("\n")[0] for text in lines]
        if pattern:
            lines = list(map(pattern.sub, repeat(MASK), lines))
        seconds = chunk.seconds[id_counts > 0]
        return SessionRecords(list(filter(None, ids)), mask_events(lines, self.mask_rules), seconds)

    def _compile_pattern(self) -> re.Pattern[str]:
        try:
            return re.compile(self.session)
        except re.PatternError as error:
            raise OddbitsError(
                f"session={self.session!r} is neither a field nor a regular expression: {error}"
            ) from None


def _order_by_time(chunks: Iterator[SessionRecords]) -> Iterator[SessionRecords]:
    """Yield the chunks, or else all records oldest first if the log starts with the newest."""
    head = list(islice(chunks, 1))
    steps = np.diff(head[0].seconds[~np.isnan(head[0].seconds)]) if head else np.zeros(0)
    if int((steps < 0).sum()) < max(MIN_STEP_COUNT, 10 * int((steps > 0).sum())):
        yield from chain(head, chunks)
        return
    ids, lines, times = [], [], []
    for chunk in chain(head, chunks):
        ids += chunk.ids
        lines += chunk.lines
        times.append(chunk.seconds)
        if len(ids) > MAX_REVERSED_RECORD_COUNT:
            raise OddbitsError(
                f"the log starts with its newest record, and at most {MAX_REVERSED_RECORD_COUNT:,} "
                "records can be reordered; write it oldest first"
            )
    seconds = np.concatenate(times)
    # A record without a time stays beside the previous one, and equal times are reversed too.
    timed_rows = np.maximum.accumulate(np.where(np.isnan(seconds), 0, np.arange(len(seconds))))
    order = np.argsort(-seconds[timed_rows], kind="stable")[::-1]
    for rows in batched(order.tolist(), CHUNK_SIZE, strict=False):
        yield SessionRecords([ids[i] for i in rows], [lines[i] for i in rows], seconds[list(rows)])


def _find_ids(pattern: re.Pattern[str], chunk: RecordChunk) -> list[Any]:
    """Search each record as it was written, or else in its canonical form."""
    group = pattern.groupindex.get("id", 0)
    find_all: Any = pattern.findall
    if pattern.groups != bool(group):
        find_all = partial(_find_group, pattern, group)
    ids = list(map(find_all, map(str.strip, chunk.originals.tolist())))
    for row in find_indices(ids, False):
        if not chunk.originals[row].endswith(chunk.texts[row]):
            ids[row] = find_all(chunk.texts[row])
    return ids


def _find_group(pattern: re.Pattern[str], group: int, text: str) -> list[str]:
    return [match[group] for match in pattern.finditer(text)]
