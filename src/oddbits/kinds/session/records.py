"""The session ids, masked lines and times of the records of a log."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import Any, Self

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.stored import Stored
from oddbits.io.sequences.sources import TextChunk, is_table
from oddbits.kinds.log.fields import format_fields, parse_fields
from oddbits.kinds.log.masking import MASK
from oddbits.kinds.log.records import read_records
from oddbits.kinds.log.timestamps import parse_timestamp
from oddbits.kinds.session.templates import mask_events

MAX_ID_LENGTH = 200
HEAD_CHUNK_COUNT = 2

type SessionRecord = tuple[list[str], str, float]
"""The session ids, the masked line, and the Unix time in seconds or NaN."""


@dataclass(eq=False)
class SessionReader(Stored, tag="session-reader"):
    """Finds the sessions that each record of a log belongs to."""

    session: str
    """A regular expression, or a field name if `is_field`."""
    is_field: bool = False
    column: str | None = None
    dates: str | None = None
    ignored_fields: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, Iterator[SessionRecord]]:
        """Infer whether `options.session` names a field. Also return the records of `data`."""
        if not isinstance(session := options.session, str) or not session:
            raise OddbitsError(
                "session must be a regular expression or a field name; see --session"
            )
        chunks = read_records(data, options, "trace")
        head = list(islice(chunks, HEAD_CHUNK_COUNT))
        is_field = any(
            session in (parse_fields(text.partition("\n")[0]) or ())
            for chunk in head
            for text in chunk.texts
        )
        reader = cls(session, is_field, options.column, options.dates, list(options.ignore))
        return reader, chain.from_iterable(reader._parse_chunks(chain(head, chunks)))

    def read(self, data: Any, options: ReadOptions) -> Iterator[list[SessionRecord]]:
        """Yield the records that have a session id, in chunks."""
        if self.column and not options.column and is_table(data):
            options = replace(options, column=self.column)
        return self._parse_chunks(read_records(data, options, "trace"))

    def describe(self) -> str:
        return f"the {'field' if self.is_field else 'pattern'} {self.session}"

    def _parse_chunks(self, chunks: Iterable[TextChunk]) -> Iterator[list[SessionRecord]]:
        try:
            pattern = None if self.is_field else re.compile(self.session)
        except re.PatternError as error:
            raise OddbitsError(
                f"session={self.session!r} is neither a field nor a regular expression: {error}"
            ) from None
        for chunk in chunks:
            records = list(filter(None, map(self._parse_record, chunk.texts, repeat(pattern))))
            ids, lines, times = zip(*records, strict=True) if records else ((), (), ())
            yield list(zip(ids, mask_events(lines), times, strict=True))

    def _parse_record(self, text: str, pattern: re.Pattern[str] | None) -> SessionRecord | None:
        """Return the record with only its session ids masked, or None if it has none."""
        line = text.partition("\n")[0]
        fields = parse_fields(line)
        if pattern:
            group = pattern.groupindex.get("id", 0)
            ids = [match[group] for match in pattern.finditer(text)]
        else:
            ids = [fields.pop(self.session, "") if fields else ""]
        if not (ids := [id_[:MAX_ID_LENGTH] for id_ in dict.fromkeys(ids) if id_]):
            return None
        if fields is not None:
            line = format_fields(fields, self.ignored_fields)
        time = parse_timestamp(line, self.dates)
        if pattern:
            line = pattern.sub(MASK, line)
        return ids, line, time
