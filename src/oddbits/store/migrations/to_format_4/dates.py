"""Migration of date columns."""

from oddbits.store.migrations.migration import Migration, State


def _remove_offset_flag(state: State) -> State:
    return {name: value for name, value in state.items() if name != "inverts_gmt_offsets"}


def _select_tag(state: State) -> str | None:
    return "legacy.dates.posix_offsets" if state.get("inverts_gmt_offsets") else None


MIGRATIONS = [
    Migration("column.date", "column.date", convert=_remove_offset_flag, select_tag=_select_tag)
]
