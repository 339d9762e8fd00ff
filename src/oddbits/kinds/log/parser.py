"""The canonical form of a log line, which is the same in every layout and wrapper.

It is `LEVEL logger: message key=value`, or the text of a plain line. The timestamp is separate.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from operator import add, getitem
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.log.fields import (
    Layout,
    extract_columns,
    find_fields,
    find_layout,
    flatten_fields,
    parse_all_fields,
    split_batch,
)
from oddbits.kinds.log.levels import LEVEL_CODES, LEVEL_PATTERN, LEVEL_REGEX
from oddbits.numerics.ragged import to_object_array

MAX_WRAPPER_COUNT = 4
STRUCTURED_START_PATTERN = re.compile(r"\{|[\w@.$/-]++=")
_MONTH, _ZONE = r"(?![A-Z]{4})[^\W\d]{3,5}+\.?", r"(?:\ (?:UTC|GMT|[A-Z]{1,2}[SDE]T)\b)?"
_TIMESTAMP = rf"""
      (?<=[a-z]\ ) {_MONTH} \ +\d\d? \ \d\d:\d\d:\d\d (?:\.\d++)? {_ZONE} \ \d{{4}}  # ctime
    | (?: (?: \d{{1,4}}+ (?: [-/.] \d\d?+ (?: [-/.] \d{{1,4}}+ )? | [-/\ ] {_MONTH} [-/\ ] \d++ )
            | \d{{4,8}}+ | {_MONTH} \ +\d\d? (?: ,? \ \d{{4}} )?
          ) (?: [-T_:] | ,?\ + ) (?: \d\d?+ [:.] \d\d?+ [:.] \d\d?+ | \d{{6}} )
        | \d\d? : \d\d : \d\d
      ) (?: [.,:] \d++ )? (?: \ [AP]M \b )? Z? (?: \ ? [-+] \d\d (?: :? \d\d )? \b )? {_ZONE}
    | \d{{4}} - \d\d - \d\d (?=[]\ ]) | (?<!..) 1\d{{9}} \.? \d{{0,9}} | \ * \d++ \. \d{{6}} (?=])
"""
"""The extent of a leading timestamp. It determines the template, and so is part of the format."""
PREFIX_PATTERN = re.compile(
    rf"""(?P<wrapper_time> \d{{4}}-\d\d-\d\dT\S++ )
        (?: \ std(?:out|err)\ [FP] \ ? | (?<=\.\d{{9}}Z)\ | \s (?:\S++\t)? (?=\{{") )
      | (?P<level> <\d{{1,3}}> (?:\d\ )? | [DIWEF] (?=\d{{4,8}}\ \d\d:) )?
        (?: \[? (?: (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) ,? \ )?
            (?P<time> {_TIMESTAMP} ) (?!\w) \]? \ *+ )?""",
    re.VERBOSE,
)
"""The start of a plain line. Only the first two digits of a line may affect its match."""
MAX_PREFIX_LENGTH = 64
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
HEADER_PATTERN = re.compile(
    rf"""(?![\ \t] | Caused\ by: | [a-zA-Z][\w$.]*? (?:Exception|Error):) (?:
          \{{" | \d{{6}}\ \d{{6}} | \W{{0,2}} 1\d{{9}} | \[\ *\d+\.\d+\] | .{{0,80}}? \d:\d\d:\d\d
        | [\w@.]++=\S*+\ [\w@.]++= | {LEVEL_PATTERN.pattern} | (?i: [\[<] {LEVEL_REGEX} [\]>] )
        | (?:trce|dbug|info|warn|fail|crit) :[ ]
      ) | \ + \[? (?: {LEVEL_REGEX}\b | (?=\d) .{{0,30}}? \d:\d\d:\d\d )  # A right-aligned header.
    """,
    re.VERBOSE,
)
"""The start of a line that begins a record, although it may have no leading timestamp."""
TRACE_PATTERN = re.compile(
    r"""\s* (?: Traceback\ \( | Caused\ by: | Suppressed: | During\ handling\ of | File\ "
      | The\ above\ exception | Exception\ in\ thread | goroutine\ \d | [Ss]tack\ ?(?:back)?trace:
      | at\ \S | \.\.\.\ \d | \#\d+[ ]
      | (?:[\w$]++\.)*+ [\w$]* (?:Exception|Error|Throwable) (?::|$) )
    """,
    re.VERBOSE,
)
HOST_FIELDS = ("host", "hostname")
SYSLOG_HOST_PATTERN = re.compile(
    rf"(?:(?!{LEVEL_REGEX}\b)([\w.-]++) ++(?=(?:[^\s:]++ )?[^\s:]++: ))?"
)
"""The host name of a plain syslog line, which is between the timestamp and the program."""


class ParsedLines(NamedTuple):
    """Arrays with an entry for each line, or for each record of a line that holds a batch."""

    rows: Array
    """The index of the input line, in ascending order."""
    texts: Array
    """The canonical form, with the indentation of the input."""
    timestamps: Array
    """The text of the time field or of the leading timestamp, or ""."""
    originals: Array
    """The line as its program wrote it, without a wrapper."""
    session_ids: Array
    """The value of the session field, or ""."""
    is_header: Array
    """Whether the entry always starts a record."""
    segment_values: Array
    """The N×F values of the segment fields, or ""."""

    @classmethod
    def from_texts(cls, texts: Array, segment_field_count: int = 0) -> ParsedLines:
        """Return lines that are their own canonical form, and none of which is a header."""
        count = len(texts)
        timestamps, session_ids = np.full((2, count), "", object)
        is_header, values = np.zeros(count, bool), np.full((count, segment_field_count), "", object)
        return cls(np.arange(count), texts, timestamps, texts, session_ids, is_header, values)

    @classmethod
    def concatenate(cls, parts: Sequence[ParsedLines]) -> ParsedLines:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, indices: Array | slice) -> ParsedLines:
        return ParsedLines(*(column[indices] for column in self))

    def map_rows(self, rows: Array) -> ParsedLines:
        """Return the same entries, for lines that had the indices `rows` in a longer list."""
        return self._replace(rows=rows[self.rows])


@dataclass(frozen=True)
class LineParser:
    """Converts lines to their canonical form. Lines with the same keys are converted together."""

    ignored_fields: tuple[str, ...] = ()
    session_field: str | None = None
    segment_fields: tuple[str, ...] = ()

    def parse_lines(self, lines: Sequence[str], depth: int = 0) -> ParsedLines:
        r"""Parse one or more lines, which are inside `depth` wrappers.

        >>> lines = ['{"log": "10:00:00 INFO up\\n"}', "<14>10:00:00 up", "level=info msg=up"]
        >>> LineParser().parse_lines(lines).texts.tolist()
        ['INFO up', 'INFO up', 'INFO up']
        """
        if "\x1b" in (content := "".join(lines)) or "\ufeff" in content:
            lines = list(map(INVISIBLE_PATTERN.sub, repeat(""), lines))
        originals = to_object_array(lines)
        if depth > MAX_WRAPPER_COUNT:
            return ParsedLines.from_texts(originals, len(self.segment_fields))
        is_structured = np.fromiter(map(STRUCTURED_START_PATTERN.match, lines), bool, len(lines))
        parts: list[ParsedLines] = []
        if len(rows := is_structured.nonzero()[0]):
            records = to_object_array(parse_all_fields(originals[rows].tolist()))
            is_structured[rows] = is_valid = records.astype(bool)
            parts += self._parse_records(records[is_valid], rows[is_valid], originals, depth)
        if len(rows := (~is_structured).nonzero()[0]):
            parts += (part.map_rows(rows) for part in self._parse_plain(originals[rows], depth))
        parsed = ParsedLines.concatenate(parts)
        return parsed.select(parsed.rows.argsort(kind="stable")) if len(parts) > 1 else parsed

    def _parse_plain(self, lines: Array, depth: int) -> Iterator[ParsedLines]:
        strings = lines.tolist()
        wrapper_slices, level_slices, time_slices, text_slices = _find_prefixes(strings)
        timestamps = to_object_array(map(getitem, strings, time_slices, strict=True))
        texts = to_object_array(map(getitem, strings, text_slices, strict=True))
        is_header, is_wrapped = timestamps.astype(bool), wrapper_slices.astype(bool)
        parsed = ParsedLines.from_texts(lines, len(self.segment_fields))
        for index, name in enumerate(self.segment_fields):
            if name in HOST_FIELDS:
                texts[is_header], parsed.segment_values[is_header, index] = _split_hosts(
                    texts[is_header].tolist()
                )
        for row in level_slices.nonzero()[0].tolist():
            level = _decode_level(strings[row][level_slices[row]])
            texts[row], is_header[row] = f"{level} {texts[row]}", True
        if len(rows := (~is_header & ~is_wrapped).nonzero()[0]):
            is_header[rows] = np.fromiter(map(HEADER_PATTERN.match, texts[rows].tolist()), bool)
        parsed = parsed._replace(texts=texts, timestamps=timestamps, is_header=is_header)
        if len(rows := is_wrapped.nonzero()[0]):
            times = to_object_array(map(getitem, lines[rows], wrapper_slices[rows], strict=True))
            yield self._unwrap_lines(texts[rows], times, depth).map_rows(rows)
            parsed = parsed.select(~is_wrapped)
        yield parsed

    def _unwrap_lines(self, lines: Array, wrapper_times: Array, depth: int) -> ParsedLines:
        """Parse the contents of wrappers. A line without a timestamp gets that of its wrapper."""
        inner = self.parse_lines(list(map(str.rstrip, lines.tolist())), depth + 1)
        return inner._replace(timestamps=_fill_empty(inner.timestamps, wrapper_times[inner.rows]))

    def _parse_records(
        self, records: Array, rows: Array, originals: Array, depth: int
    ) -> Iterator[ParsedLines]:
        """Convert decoded records, which come from `originals[rows]`."""
        for indices in _group_by_keys(records):
            group, group_rows = records[indices].tolist(), rows[indices]
            if (columns := extract_columns(group)) is not None:
                keys, texts = tuple(columns), list(columns.values())
                parsed = self._format_columns(keys, texts, originals[group_rows], depth)
                yield parsed.map_rows(group_rows)
                continue
            batches = list(map(split_batch, group))
            flat = to_object_array(map(flatten_fields, chain.from_iterable(batches)))
            flat_rows = group_rows.repeat(list(map(len, batches)))
            yield from self._parse_records(flat, flat_rows, originals, depth)

    def _format_columns(
        self, keys: tuple[str, ...], columns: Sequence[Sequence[str]], originals: Array, depth: int
    ) -> ParsedLines:
        layout = find_layout(keys, self.ignored_fields + self.segment_fields, self.session_field)
        parsed = ParsedLines.from_texts(originals, len(self.segment_fields))
        for index, key_index in enumerate(find_fields(keys, self.segment_fields)):
            if key_index is not None:
                parsed.segment_values[:, index] = columns[key_index]
        if layout.time is not None:
            parsed = parsed._replace(timestamps=to_object_array(columns[layout.time]))
        if layout.session is not None:
            parsed = parsed._replace(session_ids=to_object_array(columns[layout.session]))
        if layout.message is None or not layout.is_wrapper:
            texts = _join_fields(layout, columns) or ["{}"] * len(originals)
            return parsed._replace(texts=to_object_array(texts), is_header=~parsed.is_header)
        messages = to_object_array(columns[layout.message])
        inner = self._unwrap_lines(messages, parsed.timestamps, depth)
        session_ids = _fill_empty(inner.session_ids, parsed.session_ids[inner.rows])
        values = _fill_empty(parsed.segment_values[inner.rows], inner.segment_values)
        inner = inner._replace(session_ids=session_ids, segment_values=values)
        if layout.level is None and layout.logger is None and not layout.others:
            return inner
        # The fields of the wrapper belong to the record, and not to each line of its stack trace.
        is_header = inner.is_header | ~np.fromiter(map(_is_trace_line, inner.texts), bool)
        own_columns = [to_object_array(column)[inner.rows] for column in columns]
        own_columns[layout.message] = inner.texts
        if layout.level is not None:
            has_level = np.fromiter(map(LEVEL_PATTERN.match, inner.texts), bool)
            own_columns[layout.level][has_level] = ""
        joined = to_object_array(map(str.lstrip, _join_fields(layout, own_columns)))
        return inner._replace(
            texts=np.where(is_header, joined, inner.texts),
            originals=originals[inner.rows],
            is_header=is_header,
        )


def _find_prefixes(lines: list[str]) -> Array:
    """Return `_match_prefix` as 4×N slices. Lines that differ only in digits share one match."""
    heads = "\n".join([line[2:MAX_PREFIX_LENGTH] for line in lines])
    if heads.count("\n") >= len(lines):
        return _find_prefixes([line.partition("\n")[0] for line in lines])
    shapes = heads.encode(errors="replace").translate(_DIGITS_TO_ZERO).decode().split("\n")
    slices = map(_match_prefix, map(add, [line[:2] for line in lines], shapes, strict=True))
    return np.fromiter(chain.from_iterable(slices), object, 4 * len(lines)).reshape(-1, 4).T


@lru_cache(1 << 14)
def _match_prefix(head: str) -> tuple[slice | None, slice | None, slice, slice]:
    """Return the slices of the wrapper's time, the coded level, the timestamp and the rest."""
    match: Any = PREFIX_PATTERN.match(head)
    wrapper_time, level = (
        slice(*match.span(name)) if match[name] else None for name in ("wrapper_time", "level")
    )
    return wrapper_time, level, slice(*match.span("time")), slice(match.end(), None)


def _split_hosts(texts: list[str]) -> tuple[Array, Array]:
    """Return the texts without their syslog host names, and those names or ""."""
    matches: list[Any] = list(map(SYSLOG_HOST_PATTERN.match, texts))
    rests = to_object_array(match.string[match.end() :] for match in matches)
    return rests, to_object_array(match[1] or "" for match in matches)


def _group_by_keys(records: Array) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for index, keys in enumerate(map(tuple, records.tolist())):
        groups[keys].append(index)
    return groups.values()


def _join_fields(layout: Layout, columns: Sequence[Any]) -> list[str]:
    """Return the canonical forms, or no text if the layout has no scored field."""
    parts: list[Iterable[str]] = []
    if layout.level is not None:
        parts.append(map(_decode_level, columns[layout.level]))
    if layout.logger is not None:
        parts.append([f"{name}:" if name else "" for name in columns[layout.logger]])
    if layout.message is not None:
        parts.append(columns[layout.message])
    parts += (map(f"{name}=".__add__, columns[index]) for name, index in layout.others)
    return list(map(" ".join, zip(*parts, strict=True)))


@lru_cache(1 << 10)
def _decode_level(code: str) -> str:
    """Return the name of a level, given its name, a code or a syslog priority such as `<14>`."""
    if priority := re.match(r"<([0-9]{1,3})>", code):
        code = str(int(priority[1]) % 8)
    return LEVEL_CODES.get(code.upper(), code.upper())


def _is_trace_line(text: str) -> bool:
    return text[:1] in " \t" or TRACE_PATTERN.match(text) is not None


def _fill_empty(texts: Array, defaults: Array) -> Array:
    return np.where(texts.astype(bool), texts, defaults)
