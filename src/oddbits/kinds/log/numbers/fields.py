"""The numeric fields of a log template, in which each variable is the digit 0."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

from oddbits.io.units import LOG_UNIT_FACTORS
from oddbits.kinds.log.levels import LEVEL_REGEX

CONTEXT_LENGTH = 40

_TERM = r"(\d++(?:\.\d++)?(?:e[-+]?\d{1,2}(?!\d))?) ?([a-zµ]*+)"
TERM_PATTERN = re.compile(_TERM)
QUANTITY_PATTERN = re.compile(rf"[-+]?(?:{_TERM}){{1,3}}")
THOUSANDS_PATTERN = re.compile(r",(?=\d{3}(?!\d))")
IDENTIFIER_PREFIX_PATTERN = re.compile(
    rb"""(?: [_/\#@] | [a-z)][-.\[] | [.\[][a-z]+: | \b (?:
          [a-z_]* (?<!val) (?<!pa) id | (?:[a-z]+_|[sd])? port | process | thread | worker | child
        | session | job | task | user | node | slot | shard | partition | line | version | build
        | seq | year | month | day | hour | minute | date | timestamp
    ) ["']? \ ?[:=]?\ ? ["'(\[]? ) \Z""",
    re.VERBOSE | re.IGNORECASE,
)
"""The text before a number that is part of a name or a path, or is labeled as an identifier."""
WORD_BEFORE_PATTERN = re.compile(rb"(?s).*\b([^\W\d]{4}.*)")
"""The text from the last word of at least four letters, since a shorter one says too little."""
WORD_AFTER_PATTERN = re.compile(rb"[\W\d]*+[^\W\d]*")
HEADER_PATTERN = re.compile(rf"(?:[\W\d]|{LEVEL_REGEX})*+".encode(), re.IGNORECASE)
TIME_PATTERN = re.compile(r"[^\W\d]{2}|\d+:\d\d")
"""The start of a variable that is the name of a month or a day, or a time of day."""


@lru_cache(1 << 14)
def parse_quantity(text: str) -> float:
    """Return a number in seconds or bytes if it has a unit, or NaN if `text` is not a number.

    >>> [parse_quantity(text) for text in ("1,500", "250ms", "1m30s", "-2 KB", "10.0.0.1")]
    [1500.0, 0.25, 90.0, -2000.0, nan]
    """
    if text.replace(".", "", 1).isdecimal() and text[0] != "." != text[-1]:  # The usual case.
        return min(float(text), 1e100)
    text = THOUSANDS_PATTERN.sub("", text).replace(",", ".").replace("µ", "u").lower()
    if not QUANTITY_PATTERN.fullmatch(text):
        return math.nan
    terms = TERM_PATTERN.findall(text)
    value = sum(float(number) * LOG_UNIT_FACTORS.get(unit, math.nan) for number, unit in terms)
    return min(value, 1e100) * (-1 if text[0] == "-" else 1)


def compute_field_keys(template: bytes, count: int) -> list[tuple[int, list[str]]]:
    """Return the index and keys of those of the first `count` variables that may be measurements.

    The three keys are hashes of the whole template, of the previous word, and of the next word
    with the length of the template.
    """
    template_hash, space_count, fields = _hash_bytes(template), template.count(b" "), []
    for index, match in enumerate(islice(re.finditer(b"0", template), count)):
        before = template[max(0, match.start() - CONTEXT_LENGTH) : match.start()]
        after = template[match.end() : match.end() + CONTEXT_LENGTH]
        if not (IDENTIFIER_PREFIX_PATTERN.search(before) or after.startswith((b"#", b"_"))):
            previous, following = (
                WORD_BEFORE_PATTERN.match(before),
                WORD_AFTER_PATTERN.match(after),
            )
            contexts = (
                b"<" + (previous[1] if previous else before),
                b"%d %d>" % (count, space_count) + (following[0] if following else after),
            )
            fields.append((index, [f"{template_hash}.{index}", *map(_hash_bytes, contexts)]))
    return fields


def is_in_header(template: bytes, variables: Sequence[str], index: int) -> bool:
    """Return whether a variable precedes the message or adjoins a time, as a year or a pid does."""
    literals = template.split(b"0", index + 1)
    before, after = literals[: index + 1], literals[-1]
    if index and before[-1] in (b" ", b", ") and TIME_PATTERN.match(variables[index - 1]):
        return True
    if after.startswith(b" 0") and TIME_PATTERN.match("".join(variables[index + 1 : index + 2])):
        return True
    return bool(HEADER_PATTERN.fullmatch(b"".join(before))) and not re.match(rb" [a-z]+\s", after)


def _hash_bytes(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()
