"""The event templates of a log: masked lines in which variable words are wildcards."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from zlib import crc32

from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.log.masking import MASK, MaskRules, mask_lines
from oddbits.kinds.sequence.lines import escape_text, is_normalized
from oddbits.kinds.session.encoding import FIRST_EVENT, UNKNOWN_EVENT

WILDCARD = "*"
MAX_TEMPLATE_COUNT = 500
MAX_LINE_LENGTH = 1_000
MAX_WORD_COUNT = 64
MAX_CONSTANT_COUNT = 32
"""A position with more distinct words than this is a variable."""
MIN_EXCLUSIVE_COUNT = 5
"""So is one with this many words that rarely share a session, as user names do."""
MAX_SHARED_FRACTION = 0.1
MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION = 20, 0.1
"""A template is frequent if it is in this many sessions, or in this fraction and at least 3."""
HASH_PATTERN = re.compile(r"\0\S+")
"""A hashed word. No masked line has this character."""
HEADER_PATTERN = re.compile(r"^(?:(?!\0)[\W0]+ )+")

type Words = tuple[str, ...]


def mask_events(lines: Sequence[str], rules: MaskRules) -> list[str]:
    """Mask times, identifiers and numbers."""
    if is_normalized(lines) and max(map(len, lines), default=0) <= MAX_LINE_LENGTH:
        visible = list(map(str.strip, lines))
    else:
        visible = [_clean_line(line[:MAX_LINE_LENGTH]) for line in lines]
    return mask_lines(visible, rules).templates.decode().split("\n")[:-1]


def _clean_line(line: str) -> str:
    if line.isprintable() and "  " not in line:
        return line.strip()
    return escape_text(" ".join(INVISIBLE_PATTERN.sub("", line).split()))


def format_template(template: str) -> str:
    """Return a template for display, without its masked timestamp."""
    text = HASH_PATTERN.sub("…", HEADER_PATTERN.sub("", template))
    return text if len(text) <= 120 else f"{text[:119]}…"


def mine_templates(sessions_by_line: Mapping[str, Collection[int]]) -> list[str]:
    """Return the most frequent templates, given the indices of each masked line's sessions.

    Lines with equally many words form a prefix tree, as in Drain (He et al., 2017). The children of
    a node merge into a wildcard if they look like the values of a variable. A word that occurs only
    in rare templates is replaced with a short hash, because it may be private.
    """
    by_length: dict[int, dict[Words, set[int]]] = defaultdict(lambda: defaultdict(set))
    for line, indices in sessions_by_line.items():
        words = _split_words(line)
        by_length[len(words)][words].update(indices)
    counts = Counter(dict(pair for lines in by_length.values() for pair in _mine_node(lines, ())))
    session_count = len(set().union(*sessions_by_line.values()))
    min_count = min(MIN_FREQUENT_COUNT, max(3, MIN_FREQUENT_FRACTION * session_count))
    frequent = (template for template, count in counts.items() if count >= min_count)
    known_words = {WILDCARD, *(word for template in frequent for word in template.split(" "))}
    return [
        " ".join(word if word in known_words else _hash_word(word) for word in template.split(" "))
        for template, _ in counts.most_common(MAX_TEMPLATE_COUNT)
    ]


def has_hashed_word(template: str) -> bool:
    return HASH_PATTERN.search(template) is not None


class TemplateMatcher:
    """Maps masked lines to event symbols."""

    def __init__(self, templates: Sequence[str]) -> None:
        self.tree: dict[Any, Any] = {}
        for symbol, template in enumerate(templates, FIRST_EVENT):
            words = _split_words(template)
            node = self.tree.setdefault(len(words), {})
            for word in words:
                node = node.setdefault(word, {})
            node[None] = symbol
        self.find_symbol = lru_cache(1 << 14)(self._find_symbol)

    def _find_symbol(self, line: str) -> int:
        words = _split_words(line)
        node = self.tree.get(len(words), {})
        for word in words:
            if word not in node and (hashed := _hash_word(word)) in node:
                word = hashed
            elif word not in node:
                is_path = _is_variable_path(word)
                keys = (k for k in node if k == WILDCARD or (is_path and _is_variable_path(k)))
                word = next(keys, word)
            node = node.get(word, {})
        symbol: int = node.get(None, UNKNOWN_EVENT)
        return symbol


def _split_words(line: str) -> Words:
    return tuple(line.split(" ", MAX_WORD_COUNT)[:MAX_WORD_COUNT])


def _hash_word(word: str) -> str:
    """Return 16 bits, which are too few to identify a word. A variable path remains one."""
    return f"\0{crc32(word.encode()) & 0xFFFF:04x}" + f"/{MASK}//" * _is_variable_path(word)


def _is_variable_path(word: str) -> bool:
    return word.count("/") > 2 and MASK in word


def _mine_node(lines: Mapping[Words, set[int]], prefix: Words) -> Iterator[tuple[str, int]]:
    """Yield each template below `prefix` with its session count."""
    if len(prefix) == len(next(iter(lines))):
        yield " ".join(prefix), len(set().union(*lines.values()))
        return
    children: dict[str, dict[Words, set[int]]] = defaultdict(dict)
    for words, indices in lines.items():
        children[words[len(prefix)]][words] = indices
    if len(children) > 1 and _is_variable(children, len(prefix)):
        yield from _mine_node(lines, (*prefix, WILDCARD))
    else:
        for word, child in children.items():
            yield from _mine_node(child, (*prefix, word))


def _is_variable(children: Mapping[str, Mapping[Words, set[int]]], index: int) -> bool:
    """Return whether the words at `index` are values of a variable, and not different events."""
    if all(map(_is_variable_path, children)):
        return True
    if len(children) < MIN_EXCLUSIVE_COUNT:
        return False
    # The values of a variable are followed by mostly the same words.
    columns = [Counter[str]() for _ in next(iter(next(iter(children.values()))))[index + 1 :]]
    for child in children.values():
        for offset, column in enumerate(columns, index + 1):
            column.update({words[offset] for words in child})
    constant_count = sum(max(column.values()) > 0.8 * len(children) for column in columns)
    if 2 * constant_count < len(columns):
        return False
    word_counts = Counter(i for child in children.values() for i in set().union(*child.values()))
    shared_fraction = sum(count > 1 for count in word_counts.values()) / len(word_counts)
    return len(children) > MAX_CONSTANT_COUNT or shared_fraction < MAX_SHARED_FRACTION
