"""Structured log records, in JSON Lines or logfmt, and their canonical form as a line of text."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count
from typing import Any

from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.log.levels import NUMERIC_LEVELS, RANKS

type Fields = dict[str, str]
"""Values as text. The keys of nested objects are joined with dots."""

TIME_KEYS = (
    *("@timestamp", "timestamp", "time", "ts", "@t", "t", "t.$date", "datetime", "asctime"),
    *("date", "__realtime_timestamp"),
)
LEVEL_KEYS = (
    *("level", "severity", "levelname", "log.level", "lvl", "loglevel", "log_level", "@l"),
    *("level_name", "severity_text", "severitytext", "priority"),
)
LOGGER_KEYS = (
    *("logger", "logger_name", "log.logger", "component", "module", "caller", "target"),
    *("syslog_identifier", "stream"),
)
MESSAGE_KEYS = (
    *("message", "msg", "@m", "@mt", "@message", "log", "fields.message", "short_message"),
    *("textpayload", "event", "content", "body", "text"),
)

_PAIR = r'([\w@.$/-]++)=("(?:[^"\\]++|\\.)*+"|[^\s"]*+)'
LOGFMT_PAIR_PATTERN = re.compile(_PAIR)
LOGFMT_PATTERN = re.compile(rf"{_PAIR}(?:\s++{_PAIR})++")
STRUCTURED_START_PATTERN = re.compile(r"[{\ufeff\x1b]|[\w@.$/-]++[=\x1b]")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def parse_fields(record: str) -> Fields | None:
    """Return the fields of a JSON object or of a logfmt line, or None for any other text.

    >>> parse_fields('{"http": {"status": 200}}'), parse_fields('level=info msg="cache miss"')
    ({'http.status': '200'}, {'level': 'info', 'msg': 'cache miss'})
    """
    if "\x1b" in record or "\ufeff" in record:
        record = INVISIBLE_PATTERN.sub("", record)
    try:
        if record.startswith("{"):
            fields: Fields = _DECODER.decode(record.removesuffix(","))
            is_flat = set(map(type, fields.values())) == {str}
            return dict(sorted(fields.items() if is_flat else _flatten_value(fields, "")))
        if LOGFMT_PATTERN.fullmatch(record):
            pairs = LOGFMT_PAIR_PATTERN.findall(record)
            return {key: _unquote_value(text) if '"' in text else text for key, text in pairs}
    except ValueError, RecursionError:
        pass  # A damaged record is scored as plain text.
    return None


def format_fields(fields: Fields, ignored_keys: Collection[str] = ()) -> str:
    """Return the record as a plain log would write it, whatever the order of its keys.

    >>> format_fields({"user": "ann", "msg": "signed in", "level": "info", "ts": "10:00:00"})
    '10:00:00 INFO signed in user=ann'
    """
    header_keys, other_keys = _arrange_keys(tuple(fields), tuple(ignored_keys))
    time, level, logger, message = [fields[key] if key else "" for key in header_keys]
    header = time, NUMERIC_LEVELS.get(level) or level.upper(), logger and f"{logger}:", message
    pairs = [f"{key}={fields[key]}" for key in other_keys]
    return " ".join([*filter(None, header), *pairs]) or "{}"


def format_record(record: str, ignored_keys: Collection[str] = ()) -> str:
    """Return the canonical form of a structured record. Any other text is unchanged."""
    first_line, separator, continuation = record.partition("\n")
    if (fields := parse_fields(first_line)) is None:
        return record
    return format_fields(fields, ignored_keys) + separator + continuation


def find_structured_records(records: Sequence[str]) -> list[int]:
    """Return the indices of the records that `format_record` may change."""
    return list(compress(count(), map(STRUCTURED_START_PATTERN.match, records)))


def is_structured_log(lines: Sequence[str]) -> bool:
    """Return whether most `lines` are structured records that a logger wrote, and not table rows.

    Such a record has a message with a severity level, or a time with a message under a key or
    beside a logger name that only logs use.
    """
    records = filter(None, map(parse_fields, lines))
    return 2 * sum(map(_is_log_record, records)) > len(lines)


def _is_log_record(fields: Fields) -> bool:
    time_key, level_key, logger_key, message_key = _find_header_keys(fields)
    level, message_key = fields.get(level_key, ""), message_key.lower()
    if not message_key or (message_key in ("content", "body", "text") and not time_key):
        return False
    if level.upper() in RANKS:
        return True
    has_log_keys = logger_key or level in NUMERIC_LEVELS or time_key.startswith("@")
    is_log_message = message_key in ("msg", "log", "@m", "@mt")
    return bool(time_key and (is_log_message or (message_key == "message" and has_log_keys)))


@lru_cache(64)
def _arrange_keys(
    keys: tuple[str, ...], ignored_keys: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """Return the header keys and the other keys in order. Most records of a log share them."""
    included = sorted(set(keys).difference(ignored_keys))
    header_keys = _find_header_keys(included)
    return header_keys, [key for key in included if not (key and key in header_keys)]


def _find_header_keys(fields: Collection[str]) -> list[str]:
    """Return the keys of the time, level, logger and message, with "" for a missing one."""
    keys = {key.lower(): key for key in fields}
    return [
        next((keys[name] for name in names if name in keys), "")
        for names in (TIME_KEYS, LEVEL_KEYS, LOGGER_KEYS, MESSAGE_KEYS)
    ]


def _unquote_value(value: str) -> str:
    if "\\" not in value:
        return value[1:-1]
    try:
        return str(_DECODER.decode(value))
    except ValueError:  # logfmt allows escapes that JSON does not.
        return value[1:-1]


def _flatten_value(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield the leaves of a JSON value. A null is the same as a missing key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_value(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        leaves = (leaf for item in value for leaf in sorted(_flatten_value(item, "")))
        yield key, " ".join(f"{name}={text}" if name else text for name, text in leaves)
    elif value is not None:
        yield key, str(value).lower()
