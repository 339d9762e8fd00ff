"""Migrations of the table kind."""

from oddbits.store.migrations.migration import Migration, State


def _select_column_tag(state: State) -> str | None:
    return "legacy.tables.shared_level" if len(state["categories"]) > 250 else None


MIGRATIONS = [
    Migration(
        "column.category", "column.category", added={"forms": None}, select_tag=_select_column_tag
    ),
    Migration("schema", "schema", added={"intervals": []}),
]
