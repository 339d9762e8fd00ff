"""Kinds of data. Each module or package defines one or more, which register in `KINDS`."""

__lazy_modules__ = ["oddbits.io.tables.column", "oddbits.io.tables.prometheus"]

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import KINDS, Kind
from oddbits.core.options import ReadOptions
from oddbits.io.files import spool_pipe
from oddbits.io.sources import resolve_location, resolve_sources
from oddbits.io.tables.column import read_text_column
from oddbits.io.tables.prometheus import get_fit_defaults

HEAD_CELL_COUNT = 40


@contextmanager
def open_training_input(
    data: Any, name: str, options: ReadOptions
) -> Iterator[tuple[type[Kind], Any, ReadOptions]]:
    """Yield the result of `resolve_kind`, `data` in the form that it reads, and its options."""
    with spool_pipe(data, name == "auto" or not KINDS.resolve(name).fits_in_one_pass) as data:
        sources = resolve_location(data) or data
        name, options = apply_source_defaults(sources, name, options)
        kind = resolve_kind(data, name, options, sources)
        yield kind, sources if kind.reads_sources else data, options


def apply_source_defaults(data: Any, name: str, options: ReadOptions) -> tuple[str, ReadOptions]:
    """Return the kind name and the options, with the defaults that the format of `data` sets."""
    if not (defaults := get_fit_defaults(resolve_location(data))):
        return name, options
    name = defaults["kind"] if name == "auto" else name
    names = (defaults.keys() & KINDS.resolve(name).option_names) - options.get_given_values().keys()
    return name, replace(options, **{option: defaults[option] for option in names})


def resolve_kind(data: Any, name: str, options: ReadOptions, sources: Any = None) -> type[Kind]:
    """Return the kind called `name`, or detect it if that is `auto`. Validate `options` for it."""
    if name == "auto":
        kind = detect_kind(data, options, sources)
    else:
        refinements = (kind for kind in KINDS.values() if kind.base_kind == name)
        claimants = (kind for kind in refinements if kind.claims_input(data, options))
        kind = next(claimants, KINDS.resolve(name))
    options.validate_applicable(kind.name, kind.option_names)
    return kind


def detect_kind(data: Any, options: ReadOptions | None = None, sources: Any = None) -> type[Kind]:
    """Return the first kind that claims `data`, or else the best match.

    Of equal candidates, one to which all options apply is preferred.

    Args:
        data: The input. With `options.column`, the cells of that column are matched.
        options: The read options.
        sources: The result of `resolve_sources(data)`, if the caller has it.
    """
    options = options or ReadOptions()
    sources = (resolve_location(data) or data) if sources is None else sources
    inputs = {kind: sources if kind.reads_sources else data for kind in KINDS.values()}
    for kind in sorted(inputs, key=lambda kind: not options.is_applicable(kind.option_names)):
        if kind.claims_input(inputs[kind], options):
            return kind
    if options.column:
        cells = next(read_text_column(sources, options), [])[:HEAD_CELL_COUNT]
        inputs = dict.fromkeys(inputs, [cell or "" for cell in cells])  # noqa: RUF024
    if not (matches := {k: match for k in inputs if (match := k.match_input(inputs[k]))}):
        resolve_sources(data, strings_are_samples=True)  # A missing path is the likeliest cause.
        raise OddbitsError(f"cannot detect the kind of data; set kind to one of {', '.join(KINDS)}")
    return max(matches, key=lambda kind: (matches[kind], options.is_applicable(kind.option_names)))
