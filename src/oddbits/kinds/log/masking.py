"""The variables of log lines: times, addresses, identifiers and numbers.

Only ASCII letters and digits form words, and their case matters only in a top-level domain. A
variable is the month that starts a syslog line; or it starts a word, or with a sign, and is:

- a host name of 3 to 9 labels, or
- values joined by one of `-+.:,/`, with an optional unit of size or time. A value is a UUID, an
  IPv6 or hardware address, a word with a digit, 8 or more hex letters, or a word of the calendar.
  So are 5 or more consonants after a hyphen, which Kubernetes appends to a name.

Every line ends with a line feed, at which each scan stops, so the kernels need no bounds checks.
"""

import string
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import subroutine, unchecked
from oddbits.numerics.ragged import get_offsets

MASK = "0"
MAX_VARIABLE_COUNT = 64
"""The number of variables of a line that are examined."""
VARIABLE_SEPARATOR = "\t"
CALENDAR_WORDS = """
    january february march april may june july august september october november december jan feb
    mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday
    sunday mon tue wed thu fri sat sun am pm utc gmt cst cdt est edt mst mdt pst pdt cet cest eet
    eest wet west bst aest aedt acst acdt awst awdt nzst nzdt
""".split()  # noqa: SIM905
UNITS = [*map("".join, product(["", *"kmgt"], ["b", "ib"])), "s", "ms", "ns", "us"]
DOMAINS = ["com", "net", "org", "edu", "gov", "info", "biz", "arpa"]
FILE_EXTENSIONS = ["py", "js", "ts", "go", "rb", "rs", "gz", "xz"]
"""Any other two letters are a top-level domain."""


class MaskRules(NamedTuple):
    masks_hosts: bool
    """Whether host names and the unit µs are variables."""
    masks_statuses: bool
    """Whether a number from 100 to 599 is a variable after `" ` or `status=`."""
    masks_suffixes: bool = False
    """Whether a run of consonants after a hyphen is a variable."""


class MaskedLines(NamedTuple):
    templates: bytes
    """The lines in UTF-8, with `MASK` for each variable."""
    variables: bytes
    """A line for each line, in which `VARIABLE_SEPARATOR` follows each variable."""


def mask_lines(lines: Sequence[str], rules: MaskRules, max_count: int = 0) -> MaskedLines:
    r"""Mask lines that hold no line feed, and keep the first `max_count` variables of each.

    >>> mask_lines(["took 5 ms at 10:00", "done"], MaskRules(True, True), 9)
    MaskedLines(templates=b'took 0 at 0\ndone\n', variables=b'5 ms\t10:00\t\n\n')
    """
    templates, variables, _ = _mask_text(_join_lines(lines), *rules, max_count)
    return MaskedLines(templates.tobytes(), variables.tobytes())


def find_variables(lines: Sequence[str], rules: MaskRules) -> tuple[Array, Array]:
    """Return the K×2 bounds of all variables, and the N + 1 offsets of the lines.

    Both count the characters of the concatenated lines, each with its line feed.
    """
    bounds = _mask_text(text := _join_lines(lines), *rules, 0)[2]
    bounds = bounds - np.flatnonzero(text & 0xC0 == 0x80).searchsorted(bounds)
    return bounds.reshape(-1, 2), get_offsets(lines) + np.arange(len(lines) + 1)


def _join_lines(lines: Sequence[str]) -> Array:
    return np.frombuffer("\n".join([*lines, ""]).encode(), np.uint8)


_DIGIT, _HEX_LETTER, _OTHER_LETTER, _UPPER, _UNDERSCORE, _HYPHEN, _JOINER, _SPACE = (
    1 << bit for bit in range(8)
)
_ALPHANUMERIC = _DIGIT | _HEX_LETTER | _OTHER_LETTER
_WORD, _LABEL = _ALPHANUMERIC | _UNDERSCORE, _ALPHANUMERIC | _HYPHEN
_CLASSES = np.zeros(256, np.uint8)
for _class, _characters in (
    (_DIGIT, string.digits),
    (_HEX_LETTER, "abcdefABCDEF"),
    (_OTHER_LETTER, string.ascii_lowercase[6:] + string.ascii_uppercase[6:]),
    (_UPPER, string.ascii_uppercase),
    (_UNDERSCORE, "_"),
    (_HYPHEN, "-"),
    (_JOINER, "-+.:,/"),
    (_SPACE, string.whitespace),
):
    _CLASSES[list(_characters.encode())] |= _class

_MAX_KEYWORD_LENGTH = 9
_KEYWORD_SLOT_COUNT = 1021
_CALENDAR, _UNIT, _DOMAIN, _EXTENSION, _STATUS = 1, 2, 3, 4, 5


def _build_keyword_table(*groups: Iterable[str]) -> Array:
    """Return a table with linear probing, of each word's letters at 5 bits each and its group."""
    table = np.zeros(_KEYWORD_SLOT_COUNT, np.int64)
    for group, words in enumerate(groups, 1):
        for word in words:
            code = sum((ord(letter) & 31) << 5 * index for index, letter in enumerate(word))
            slot = code % _KEYWORD_SLOT_COUNT
            while table[slot]:
                slot = (slot + 1) % _KEYWORD_SLOT_COUNT
            table[slot] = code << 3 | group
    return table


_KEYWORDS = _build_keyword_table(CALENDAR_WORDS, UNITS, DOMAINS, FILE_EXTENSIONS, ["status"])
_LINE_FEED, _BLANK, _QUOTE, _PLUS, _MINUS, _DOT, _SLASH, _COLON, _EQUALS = b'\n "+-./:='
_VOWEL_BITS = sum(1 << (letter & 31) for letter in b"aeiouy")
_MASK, _SEPARATOR = ord(MASK), ord(VARIABLE_SEPARATOR)


@unchecked
def _mask_text(
    text: Array, masks_hosts: bool, masks_statuses: bool, masks_suffixes: bool, max_count: int
) -> tuple[Array, Array, Array]:
    """Return the fields of `MaskedLines`, and the start and end of every variable."""
    templates, variables = np.empty(len(text), np.uint8), np.empty(2 * len(text), np.uint8)
    bounds = np.empty(2 * len(text), np.int64)
    template_length = variable_length = bound_count = line_count = index = line_start = 0
    while index < len(text):
        end, byte = 0, text[index]
        if index == line_start:
            end = _match_month(text, index)
        is_sign = byte in (_PLUS, _MINUS)
        is_start = index == line_start or not _get_class(text, index - 1) & _ALPHANUMERIC
        # A hyphen is tried as a sign, and then as the start of a host name.
        for start in range(index + is_sign, index - is_start, -1):
            if end or not _get_class(text, start) & _LABEL:
                continue
            if masks_hosts and (not start or text[start - 1] not in (_MINUS, _DOT, _SLASH)):
                end = _match_host(text, start)
            if not end:
                end = _match_values(text, start, masks_hosts, masks_suffixes)
            if not masks_statuses and end and _is_status(text, start):
                end = 0
        if end:
            templates[template_length], template_length = _MASK, template_length + 1
            bounds[bound_count], bounds[bound_count + 1], bound_count = index, end, bound_count + 2
            if line_count < max_count:
                for source in range(index, end):
                    variables[np.uint64(variable_length + source - index)] = text[np.uint64(source)]
                variable_length += end - index + 1
                variables[variable_length - 1], line_count = _SEPARATOR, line_count + 1
            index = end
            continue
        end = max(_skip_class(text, index, _ALPHANUMERIC)[0], index + 1)
        for source in range(index, end):
            templates[np.uint64(template_length + source - index)] = text[np.uint64(source)]
        template_length, index = template_length + end - index, end
        if byte == _LINE_FEED:
            variables[variable_length], variable_length = _LINE_FEED, variable_length + 1
            line_start, line_count = index, 0
    return templates[:template_length], variables[:variable_length], bounds[:bound_count]


@subroutine
def _get_class(text: Array, index: int) -> int:
    return int(_CLASSES[text[np.uint64(index)]])


@subroutine
def _skip_class(text: Array, index: int, mask: int) -> tuple[int, int]:
    """Return the end of the run of bytes that have a class in `mask`, and all their classes."""
    classes = 0
    while _get_class(text, index) & mask:
        classes, index = classes | _get_class(text, index), index + 1
    return index, classes


@subroutine
def _find_keyword(text: Array, start: int, end: int, classes: int) -> int:
    """Return the group of a word whose bytes have these `classes`, or 0 if it has none."""
    if end - start > _MAX_KEYWORD_LENGTH or classes & (_DIGIT | _UNDERSCORE | _HYPHEN):
        return 0
    code = 0
    for index in range(end - start):
        code |= (text[np.uint64(start + index)] & 31) << 5 * index
    slot = code % _KEYWORD_SLOT_COUNT
    while _KEYWORDS[slot] and _KEYWORDS[slot] >> 3 != code:
        slot = (slot + 1) % _KEYWORD_SLOT_COUNT
    return int(_KEYWORDS[slot] & 7)


@subroutine
def _match_month(text: Array, index: int) -> int:
    """Match 3 to 6 characters, in any language, that a day and a time follow.

    Like every matcher, it returns the end of the match, or 0 if there is none.
    """
    character_count = 0
    while not _get_class(text, index) & _SPACE and character_count <= 6:
        character_count, index = character_count + (text[index] & 0xC0 != 0x80), index + 1
    if not 3 <= character_count <= 6 or text[index] != _BLANK:
        return 0
    day_end = _skip_class(text, index + 1, _DIGIT)[0]
    if not 2 <= day_end - index <= 3 or text[day_end] != _BLANK:
        return 0
    hour_end = _skip_class(text, day_end + 1, _DIGIT)[0]
    if hour_end != day_end + 3 or text[hour_end] != _COLON:
        return 0
    return index if _skip_class(text, hour_end + 1, _DIGIT)[0] >= hour_end + 3 else 0


@subroutine
def _match_host(text: Array, start: int) -> int:
    end, classes = _skip_class(text, start, _LABEL)
    label_count = 1
    while text[end] == _DOT and _get_class(text, end + 1) & _LABEL:
        start, label_count = end + 1, label_count + 1
        end, classes = _skip_class(text, start, _LABEL)
    if not 3 <= label_count <= 9 or classes & (_UPPER | _DIGIT | _HYPHEN):
        return 0
    if _get_class(text, end + (text[end] == _DOT)) & _UNDERSCORE:
        return 0
    group = _find_keyword(text, start, end, classes)
    return end if group == _DOMAIN or (end - start == 2 and group != _EXTENSION) else 0


@subroutine
def _match_values(text: Array, start: int, has_microseconds: bool, has_suffixes: bool) -> int:
    end = 0
    while not end or _get_class(text, end) & _JOINER:
        value_end = _match_value(text, start)
        if not value_end and has_suffixes and start and text[start - 1] == _MINUS:
            value_end = _match_consonants(text, start)
        if not value_end:
            break
        end, start = value_end, value_end + 1
    if not end:
        return 0
    start = end + (text[end] == _BLANK)
    if text[start] == 0xC2 and text[start + 1] == 0xB5 and text[start + 2] | 32 == 0x73:  # µs
        return start + 3 if has_microseconds and not _get_class(text, start + 3) & _WORD else end
    unit_end, classes = _skip_class(text, start, _WORD * (start > end))
    return unit_end if _find_keyword(text, start, unit_end, classes) == _UNIT else end


@subroutine
def _match_value(text: Array, start: int) -> int:
    end, classes = _skip_class(text, start, _ALPHANUMERIC)
    if end == start:
        return 0
    if not classes & _OTHER_LETTER:
        if end - start == 8:
            group_end = end
            for length in (4, 4, 4, 12):  # The other groups of a UUID.
                if text[group_end] != _MINUS or _count_hex_digits(text, group_end + 1) != length:
                    break
                group_end += length + 1
            end = group_end if group_end == start + 36 else end
        group_end, group_count = end, 1
        while end - start <= 4 and group_count < 8 and text[group_end] == _COLON:  # An address.
            group_start = group_end + 1 + (text[group_end + 1] == _COLON)
            length = _count_hex_digits(text, group_start)
            if not 1 <= length <= 4:
                break
            group_end, group_count = group_start + length, group_count + 1
        if group_count >= 3:
            return group_end
        if end - start >= 8:
            return end
    return end if classes & _DIGIT or _find_keyword(text, start, end, classes) == _CALENDAR else 0


@subroutine
def _match_consonants(text: Array, start: int) -> int:
    end = _skip_class(text, start, _ALPHANUMERIC)[0]
    for index in range(start, end):
        if _VOWEL_BITS >> (text[np.uint64(index)] & 31) & 1:
            return 0
    return end if end - start >= 5 else 0


@subroutine
def _count_hex_digits(text: Array, start: int) -> int:
    """Return the length of the word at `start`, or 0 unless it is hexadecimal."""
    end, classes = _skip_class(text, start, _ALPHANUMERIC)
    return 0 if classes & _OTHER_LETTER else end - start


@subroutine
def _is_status(text: Array, start: int) -> bool:
    """Return whether 100 to 599 follows `" `, `status=`, `status":` or `status": `."""
    end = _skip_class(text, start, _DIGIT)[0]
    if end - start != 3 or _get_class(text, end) & _WORD or not 0x31 <= text[start] <= 0x35:
        return False
    if start < 2:
        return False
    if text[start - 1] == _BLANK and text[start - 2] == _QUOTE:
        return True
    end = start - 1
    if text[end] != _EQUALS:
        end -= 1 + (text[end] == _BLANK)
        if end < 0 or text[end] != _QUOTE or text[end + 1] != _COLON:
            return False
    if end < 6:
        return False
    word_end, classes = _skip_class(text, end - 6, _WORD)
    return word_end == end and _find_keyword(text, end - 6, end, classes) == _STATUS
