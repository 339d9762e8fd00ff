"""The fields of structured log records, in JSON or logfmt, and the role of each key."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from oddbits.kinds.log.levels import LEVEL_CODES, LEVEL_PATTERN, RANKS

type Fields = dict[str, Any]

TIME_NAMES = """timestamp time ts t datetime asctime date timeunixnano timemillis instant
    realtimetimestamp eventtime timelocal timeiso8601 starttime""".split()  # noqa: SIM905
LEVEL_NAMES = """levelname severitytext level severity loglevel lvl l errorseverity priority
    s""".split()  # noqa: SIM905
LOGGER_NAMES = """logger loggername loglogger component module caller target syslogidentifier
    sourcecontext""".split()  # noqa: SIM905
MESSAGE_NAMES = "message msg renderedmessage m mt shortmessage log textpayload raw".split()  # noqa: SIM905
GENERIC_MESSAGE_NAMES = ["messagetemplate", "event", "content", "body", "text", "line"]
"""Tables have such columns too. Each list of names is in order of preference."""
LINE_KEYS = ("log", "textPayload", "MESSAGE", "line", "_raw")
"""The keys under which a collector stores one line of a program's output."""
AFFIX_PATTERN = re.compile(
    r"""^ (?: extra | fields | attr | attributes | [Pp]roperties | context | mdc ) \.
      | ^ _ (?=[a-z]) | \. (?: (?:string|int|double|bool) Value | \$date | epochSecond ) $
      | (?<=level) \.name $ | (?<=time) \.repr $""",
    re.VERBOSE,
)
"""The container of a program's own fields, or the member that holds a typed value."""
METADATA_PATTERN = re.compile(
    r"""(?i: v | @?version | @i | pid | host(?:name)? | stream | tag | source_?type | logtag | _p
        | (?:process|thread|container|log_?stream|log_?group) (?:_?(?:id|name|priority))?
        | (?:insert|event)Id | logName | (?:receive|observed|ingestion)_?Time\w* | pathname
        | level_?(?:value|no) | lineno | funcName | endOfBatch | loggerFqcn
        | (?: kubernetes | docker | attrs | labels | resource\.labels | agent | ecs | host | log
            | container | process | thread | sourceLocation | level | time | instant ) \. .*
        | (?:resource|input) \.type | source \. (?:function|file|line) )
      | _+ [A-Z_]+ | (?:SYSLOG|CODE|CONTAINER)_\w+
      | record \. (?: elapsed | file | function | line | module | name ) \b .*""",
    re.VERBOSE,
)
"""The keys that a logging library or a collector adds, to say where a record came from."""
LOGFMT_PATTERN = re.compile(
    r'([\w@.$/-]++)="?+((?<=")(?:[^"\\]++|\\.)*+(?=")|(?<!")[^\s"]*+(?!"))"?+(?:\s++|$)|(?s:.+)'
)
"""A key and its value without quotes. Any other text matches with an empty key."""

_decode_json = msgspec.json.Decoder(float_hook=str).decode
_decode_lenient_json = json.JSONDecoder(parse_float=str, parse_constant=str, strict=False).decode


class Layout(NamedTuple):
    """The index of the key that has each role, or None."""

    time: int | None
    level: int | None
    logger: int | None
    message: int | None
    session: int | None
    others: list[tuple[str, int]]
    """The name and the index of each remaining field that is scored, sorted by name."""
    has_metadata: bool
    is_wrapper: bool
    """Whether the message may be a line of another log."""


def parse_fields(record: str) -> Fields | None:
    """Return the members of a JSON object or the pairs of a logfmt line, or None for other text.

    >>> parse_fields('{"http": {"status": 200}}'), parse_fields('level=info msg="cache miss"')
    ({'http': {'status': 200}}, {'level': 'info', 'msg': 'cache miss'})
    """
    if record[:1] == "{":
        for decode in _decode_json, _decode_lenient_json:
            try:
                fields: Fields = decode(record)
                return fields
            except ValueError, RecursionError, msgspec.DecodeError:
                record = record.rstrip().removesuffix(",")
        return None
    pairs = dict(LOGFMT_PATTERN.findall(record))
    if len(pairs) < 2 or "" in pairs:
        return None
    if "\\" in record:
        return {k: _unescape_value(v) if f'{k}="' in record else v for k, v in pairs.items()}
    return pairs


def parse_all_fields(records: Sequence[str]) -> list[Fields | None]:
    """Apply `parse_fields` to records that start like an object or a pair."""
    try:
        return list(map(_decode_json, records))
    except ValueError, RecursionError, msgspec.DecodeError:
        return list(map(parse_fields, records))


def flatten_fields(fields: Fields, prefix: str = "", depth: int = 0) -> dict[str, str]:
    """Return the values as text, with the keys of nested objects joined by dots. Nulls are absent.

    >>> flatten_fields({"a": {"b": [1, True]}, "c": None, "d": [{"key": "e", "value": 2}]})
    {'a.b': '1 true', 'd.e': '2'}
    """
    flat = {}
    for key in sorted(fields) if depth < 32 else ():
        if (value_type := type(value := fields[key])) is str:
            flat[prefix + key] = value
        elif value_type is dict:
            flat |= flatten_fields(value, f"{prefix}{key}.", depth + 1)
        elif value_type is not list:
            flat |= {} if value is None else {prefix + key: str(value).lower()}
        elif all(type(item) is dict and item.keys() == {"key", "value"} for item in value):
            pairs = {str(item["key"]): item["value"] for item in value}
            flat |= flatten_fields(pairs, f"{prefix}{key}.", depth + 1)
        else:
            items = (flatten_fields({"": item}, "", depth + 1).items() for item in value)
            leaves = (leaf for item in items for leaf in sorted(item))
            flat[prefix + key] = " ".join(f"{k[1:]}={text}" if k else text for k, text in leaves)
    return flat


def extract_columns(
    records: Sequence[Fields], prefix: str = "", depth: int = 0
) -> dict[str, Sequence[str]] | None:
    """Flatten records with equal keys like `flatten_fields`. Return None for irregular values."""
    columns: dict[str, Sequence[str]] = {}
    for key in sorted(records[0]):
        column = list(map(itemgetter(key), records))
        types = set(map(type, column))
        if types <= {str, int} or types == {bool}:
            texts = column if types == {str} else list(map(str, column))
            columns[prefix + key] = list(map(str.lower, texts)) if bool in types else texts
        elif types == {dict} and depth < 8 and len(set(map(tuple, column))) == 1:
            if (nested := extract_columns(column, f"{prefix}{key}.", depth + 1)) is None:
                return None
            columns |= nested
        elif types != {NoneType}:
            return None
    return columns


@lru_cache(1 << 10)
def find_layout(
    keys: tuple[str, ...], ignored_fields: tuple[str, ...] = (), session_field: str | None = None
) -> Layout:
    """Assign the roles of the flattened `keys`. The object that holds the message is the record.

    >>> find_layout(("severity", "payload.message", "payload.user", "insertId"))[:6]
    (None, 0, None, 1, None, [('user', 2)])
    """
    session = _find_field(keys, session_field)
    ignored = {session, *(_find_field(keys, name) for name in ignored_fields)}
    indices = sorted(set(range(len(keys))) - ignored, key=keys.__getitem__)
    prefix = _find_record_prefix([keys[index] for index in indices])
    names = {index: AFFIX_PATTERN.sub("", keys[index].removeprefix(prefix)) for index in indices}
    indices.sort(key=lambda index: keys[index].count("."), reverse=True)
    by_name = {_normalize_key(names[index]): index for index in indices}
    time, level, logger, message = roles = [
        next((by_name[name] for name in role_names if name in by_name), None)
        for role_names in (
            TIME_NAMES,
            LEVEL_NAMES,
            () if prefix == "record." else LOGGER_NAMES,
            MESSAGE_NAMES + GENERIC_MESSAGE_NAMES,
        )
    ]
    if level is not None:  # OpenTelemetry repeats the level as a number.
        roles.append(by_name.get("severitynumber"))
    others = sorted((name, index) for index, name in names.items() if index not in roles)
    if message is None:
        return Layout(time, level, logger, message, session, others, False, False)
    scored = [
        (name, index)
        for name, index in others
        if not (METADATA_PATTERN.fullmatch(name) or METADATA_PATTERN.fullmatch(keys[index]))
        and not (keys[index] in ("log", "text") and prefix)  # The record once more, as text.
    ]
    is_wrapper = level is None or keys[message] in LINE_KEYS
    return Layout(time, level, logger, message, session, scored, scored != others, is_wrapper)


@lru_cache(1 << 10)
def find_fields(keys: tuple[str, ...], names: tuple[str, ...]) -> list[int | None]:
    """Return the index of the key of each named field, or None."""
    return [_find_field(keys, name) for name in names]


def split_batch(record: Fields) -> list[Fields]:
    """Return the log records in the lists of `record`, as an OTLP export has, or else `record`."""
    return (list in map(type, record.values()) and _find_log_records(record)) or [record]


def _find_log_records(value: Any, depth: int = 0) -> list[Fields]:
    """Return `value` if a logger wrote it, or else the records in its lists, which are a batch."""
    if type(value) is dict and _is_log_record(flatten_fields(value)):
        return [value]
    if type(value) not in (dict, list) or depth > 8:
        return []
    children = value if type(value) is list else [x for x in value.values() if type(x) is list]
    return [record for child in children for record in _find_log_records(child, depth + 1)]


def is_structured_log(lines: Sequence[str]) -> bool:
    """Return whether most `lines` are structured records of a logger, and not table rows."""
    return 2 * sum(bool(_find_log_records(parse_fields(line))) for line in lines) > len(lines)


def _is_log_record(fields: dict[str, str]) -> bool:
    """A record has a message with a level, or with a time and another sign of a logger."""
    keys, values = tuple(fields), list(fields.values())
    if (layout := find_layout(keys)).message is None:
        return False
    name = _normalize_key(AFFIX_PATTERN.sub("", keys[layout.message]).rpartition(".")[2])
    level = "" if layout.level is None else values[layout.level].upper()
    if layout.time is None:
        return level in RANKS and name not in ("content", "body", "text", "line")
    if name in GENERIC_MESSAGE_NAMES:
        has_header = LEVEL_PATTERN.match(values[layout.message]) is not None
        return level in RANKS or has_header or "UnixNano" in keys[layout.time]
    has_log_keys = layout.logger is not None or layout.has_metadata or "@" in keys[layout.time]
    has_level = level in RANKS or level in LEVEL_CODES
    return name != "message" or has_level or has_log_keys or not layout.others


def _find_field(keys: Sequence[str], name: str | None) -> int | None:
    """Return the index of the least nested key that is `name`, or that ends with it."""
    if name is None:
        return None
    matches = (
        (len(key), index)
        for index, key in enumerate(keys)
        if any(f".{path}".endswith(f".{name}") for path in (key, AFFIX_PATTERN.sub("", key)))
    )
    return min(matches, default=(0, None))[1]


def _find_record_prefix(keys: Iterable[str]) -> str:
    """Return the path of the least nested object that has a message, with its final dot."""
    paths = [
        (parent.count(".") + bool(parent), parent + dot)
        for parent, dot, name in (key.rpartition(".") for key in keys)
        if _normalize_key(name) in (MESSAGE_NAMES[:2] if parent else MESSAGE_NAMES)
        and not re.search("(?i)err|exception|thrown", parent)
    ]
    return min(paths, default=(0, ""))[1]


def _normalize_key(key: str) -> str:
    return re.sub(r"[-_.@]", "", key.lower())


def _unescape_value(value: str) -> str:
    try:
        return str(_decode_lenient_json(f'"{value}"'))
    except ValueError:  # logfmt allows escapes that JSON does not.
        return value
