"""Long lines that a container runtime cut into fragments."""

import re
from collections.abc import Iterable, Iterator

DOCKER_FRAGMENT_SIZE = 16_384
MAX_FRAGMENT_COUNT = 1_000
WRAPPER_PATTERN = re.compile(r'\{"log":"|\S++ std(?:out|err) ([FP]) ?')
DOCKER_SUFFIX = '","stream":'


def join_fragments(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    """Join each partial line to the next one. Empty lines follow it, to keep the line numbers.

    >>> list(join_fragments([["t stdout P a"], ["t stdout F b"]]))
    [[], ['t stdout P ab', '']]
    """
    fragments: list[str] = []
    for lines in batches:
        if not (fragments or _may_have_fragments(lines)):
            yield lines
            continue
        joined: list[str] = []
        for line in lines:
            wrapper = WRAPPER_PATTERN.match(line)
            if fragments and not wrapper:
                joined += _pop_fragments(fragments)
            start = wrapper.end() if wrapper and fragments else 0
            stop = _find_fragment_end(line, wrapper[1]) if wrapper else None
            fragments.append(line[start:stop])
            if stop is None or len(fragments) == MAX_FRAGMENT_COUNT:
                joined += _pop_fragments(fragments)
        yield joined
    if fragments:
        yield _pop_fragments(fragments)


def _may_have_fragments(lines: list[str]) -> bool:
    content = "".join(lines)
    is_long = 4 * max(map(len, lines)) > DOCKER_FRAGMENT_SIZE
    return is_long or " stdout P " in content or " stderr P " in content


def _find_fragment_end(line: str, tag: str | None) -> int | None:
    """Return where the text of a partial line ends, or None if the line is complete."""
    if tag:
        return len(line) if tag == "P" else None
    head = line.rpartition(DOCKER_SUFFIX)[0]
    is_full = len(head.encode(errors="replace")) >= DOCKER_FRAGMENT_SIZE
    return len(head) if is_full and not head.endswith("\\n") else None


def _pop_fragments(fragments: list[str]) -> list[str]:
    lines = ["".join(fragments), *[""] * (len(fragments) - 1)]
    fragments.clear()
    return lines
