"""Migrations of text, logs and log sessions."""

from oddbits.store.migrations.migration import Migration, State


def _convert_text(state: State) -> State:
    return {name: value for name, value in state.items() if name != "mask_version"}


def _convert_log(state: State) -> State:
    """Only a model that was fitted before format 3 lacks a continuation."""
    removed = {"parses_fields", "mask_version"} if state["continuation"] else {"parses_fields"}
    state = state | {"continuation": state["continuation"] or "trace"}
    return {name: value for name, value in state.items() if name not in removed}


MIGRATIONS = [
    Migration(
        "kind.text",
        "kind.text",
        convert=_convert_text,
        select_tag=lambda state: "legacy.text.verbatim" if state["mask_version"] == 1 else None,
    ),
    Migration(
        "kind.log",
        "kind.log",
        convert=_convert_log,
        select_tag=lambda state: None if state["continuation"] else "legacy.logs.format-2",
    ),
]
