"""Migration of formats 1 and 2, which name each class by its dotted path, to format 3."""

from typing import Any

from oddbits.core.stored import Stored
from oddbits.store.migrations import (
    detector,
    images,
    networks,
    scores,
    sequences,
    table_models,
    tables,
)

MIGRATIONS = [
    migration
    for module in (detector, images, networks, scores, sequences, tables, table_models)
    for migration in module.MIGRATIONS
]
_BY_PATH = {migration.path: migration for migration in MIGRATIONS}
_BY_TAG = {migration.tag: migration for migration in MIGRATIONS}


def migrate_tag(path: str) -> str:
    """Return the tag of the class that had this dotted path. A user's class keeps its path."""
    return _BY_PATH[path].tag if path in _BY_PATH else path


def migrate_fields(stored_type: type[Stored], state: dict[str, Any]) -> dict[str, Any]:
    """Apply the migrations of `stored_type` and of its base classes, most basic first."""
    for base in reversed(stored_type.__mro__):
        if migration := _BY_TAG.get(vars(base).get("type_tag", "")):
            state = migration.apply(state)
    return state
