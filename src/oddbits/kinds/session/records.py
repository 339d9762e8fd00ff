"""The session ids, masked lines and times of the records of a log."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress, islice, repeat
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.io.sequences.sources import is_table
from oddbits.kinds.log.masking import MASK, MaskRules
from oddbits.kinds.log.parser import LineParser
from oddbits.kinds.log.records import Continuation, RecordChunk, RecordReader
from oddbits.kinds.session.templates import mask_events
from oddbits.numerics.ragged import find_indices, get_lengths

MAX_ID_LENGTH = 200
HEAD_CHUNK_COUNT = 2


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
        return reader, map(reader._select_records, chain(head, chunks))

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
        return map(self._select_records, self._read_chunks(data, options, previous_time))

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
