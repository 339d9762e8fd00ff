"""Matching of columns by name."""

import re
import unicodedata
from collections.abc import Sequence

from oddbits.core.errors import OddbitsError


def normalize_name(name: str) -> str:
    """Return `name` without letter case, spaces and punctuation between words.

    >>> normalize_name(" Body Mass (g)") == normalize_name("body_mass_g")
    True
    """
    return re.sub(r"^# |[\s_.()\[\]-]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def get_default_name(index: int) -> str:
    """Return the name of the column at `index` in a table without a header."""
    return f"column {index + 1}"


def match_columns(requested: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Return the indices into `names` of each requested name: exact matches, or else normalized."""
    exact: dict[str, list[int]] = {}
    normalized: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, []).append(index)
    for name in exact.keys() - set(requested):
        normalized.setdefault(normalize_name(name), []).extend(exact[name])
    return [exact.get(name) or normalized.get(normalize_name(name), []) for name in requested]


def locate_columns(requested: Sequence[str], names: Sequence[str], source_name: str) -> list[int]:
    """Return the index into `names` of each requested name. Raise if one is missing or repeated."""
    if list(requested) == list(names) and len(set(names)) == len(names):
        return list(range(len(names)))
    matches = list(zip(requested, match_columns(requested, names), strict=True))
    if missing := [name for name, indices in matches if not indices]:
        is_unsplit = len(names) == 1 and missing[0] in names[0]
        raise OddbitsError(
            f"{source_name} has no column {format_list(missing)}; it has {format_list(names)}"
            + "; name the field separator with --separator" * is_unsplit
        )
    if repeated := [name for name, indices in matches if len(indices) > 1]:
        raise OddbitsError(f"{source_name} has more than one column named {format_list(repeated)}")
    return [indices[0] for _, indices in matches]


def resolve_column(option: str, names: Sequence[str], source_name: str) -> int:
    """Return the index of the column that `option` gives by name or by 1-based number."""
    name = str(option)
    if name.isdecimal() and name not in names and 0 < int(name) <= len(names):
        return int(name) - 1
    return locate_columns([name], names, source_name)[0]


def format_list(names: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` distinct names for a message, and count the others."""
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(truncate_text, names[:max_count])) + rest


def truncate_text(text: str, max_length: int = 40) -> str:
    """Return `text` as one line of at most `max_length` characters."""
    line = " ".join(text[: 10 * max_length].split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
