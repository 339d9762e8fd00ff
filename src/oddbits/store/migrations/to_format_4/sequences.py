"""Migrations of text, logs and log sessions."""

from oddbits.store.migrations.migration import Migration, State


def _convert_text(state: State) -> State:
    return {name: value for name, value in state.items() if name != "mask_version"}


MIGRATIONS = [
    Migration(
        "kind.text",
        "kind.text",
        added={"is_chat": False},
        convert=_convert_text,
        select_tag=lambda state: "legacy.text.verbatim" if state["mask_version"] == 1 else None,
    ),
    Migration(
        "kind.log",
        "kind.log",
        convert=lambda state: state | {"continuation": state["continuation"] or "trace"},
        select_tag=lambda state: "legacy.logs.log",
    ),
    Migration(
        "session-reader",
        "session-reader",
        added={"continuation": "trace"},
        select_tag=lambda state: "legacy.sessions.reader",
    ),
]
