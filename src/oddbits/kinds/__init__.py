"""Kinds of data. Each module or package defines one or more, which register in `KINDS`."""

__lazy_modules__ = ["oddbits.io.tables.column", "oddbits.io.tables.vectors"]

from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import KINDS, Kind
from oddbits.core.options import ReadOptions
from oddbits.io.files import as_path
from oddbits.io.tables.column import read_text_column
from oddbits.io.tables.vectors import has_vector_column


def resolve_kind(data: Any, name: str, options: ReadOptions) -> type[Kind]:
    """Return the kind called `name`, or detect it if that is `auto`. Validate `options` for it."""
    if options.session is not None and name in ("auto", "log"):
        name = "session"
    kind = detect_kind(data, options) if name == "auto" else KINDS.resolve(name)
    options.validate_applicable(kind.name, kind.option_names)
    return kind


def detect_kind(data: Any, options: ReadOptions | None = None) -> type[Kind]:
    """Return the kind that best matches `data`, or its column `options.column` if that is set."""
    if has_vector_column(data, options or ReadOptions()):
        return KINDS.resolve("embedding")
    options = options or ReadOptions()
    if options.column:
        data = [cell or "" for cell in next(read_text_column(data, options), [])[:40]]
    elif options.separator or options.sheet:
        return KINDS["table"]
    matches = {kind: kind.match_input(data) for kind in KINDS.values()}
    names_columns = options.id or options.types or options.group or options.time_column
    if names_columns and matches[KINDS["table"]] == 3:
        matches[KINDS["log"]] = 0  # A log in JSON Lines is also a table.
    best_kind = max(matches, key=matches.__getitem__)
    if not matches[best_kind]:
        as_path(data)  # Raises for a missing path, which is the most likely cause.
        raise OddbitsError(f"cannot detect the kind of data; set kind to one of {', '.join(KINDS)}")
    return best_kind
