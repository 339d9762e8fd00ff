"""The event templates of a log: masked lines in which variable words are wildcards."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.log.masking import MASK, MaskRules, mask_lines
from oddbits.kinds.sequence.lines import escape_text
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
HEADER_PATTERN = re.compile(r"^(?:[\W0]+ )+")

type Words = tuple[str, ...]


def mask_events(lines: Iterable[str]) -> list[str]:
    """Mask times, identifiers and numbers, except for HTTP statuses, which distinguish events."""
    visible = [_clean_line(line[:MAX_LINE_LENGTH]) for line in lines]
    templates = mask_lines(visible, MaskRules(masks_hosts=True, masks_statuses=False)).templates
    return templates.decode().split("\n")[:-1]


def _clean_line(line: str) -> str:
    if line.isprintable() and "  " not in line:
        return line.strip()
    return escape_text(" ".join(INVISIBLE_PATTERN.sub("", line).split()))


def format_template(template: str) -> str:
    """Return a template for display, without its masked timestamp."""
    text = HEADER_PATTERN.sub("", template)
    return text if len(text) <= 120 else f"{text[:119]}…"


def mine_templates(sessions_by_line: Mapping[str, Collection[int]]) -> list[str]:
    """Return the most frequent templates, given the indices of each masked line's sessions.

    Lines with equally many words form a prefix tree, as in Drain (He et al., 2017). The children of
    a node merge into a wildcard if they look like the values of a variable.
    """
    by_length: dict[int, dict[Words, set[int]]] = defaultdict(lambda: defaultdict(set))
    for line, indices in sessions_by_line.items():
        words = _split_words(line)
        by_length[len(words)][words].update(indices)
    counts = Counter(dict(pair for lines in by_length.values() for pair in _mine_node(lines, ())))
    return [template for template, _ in counts.most_common(MAX_TEMPLATE_COUNT)]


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
            if word not in node:
                is_path = _is_variable_path(word)
                keys = (k for k in node if k == WILDCARD or (is_path and _is_variable_path(k)))
                word = next(keys, word)
            node = node.get(word, {})
        symbol: int = node.get(None, UNKNOWN_EVENT)
        return symbol


def _split_words(line: str) -> Words:
    return tuple(line.split(" ", MAX_WORD_COUNT)[:MAX_WORD_COUNT])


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
