"""Migration of stored objects to the current format, one format at a time.

Each module of the package `to_format_N` has a list `MIGRATIONS` of the changes in format N.
"""

from functools import cache
from importlib import import_module

from oddbits.core.errors import OddbitsError
from oddbits.core.registry import import_submodules
from oddbits.core.stored import STORED_TYPES, Stored
from oddbits.store.migrations.migration import Migration, State

FORMAT = 4


def migrate_object(tag: str, state: State, version: int) -> tuple[type[Stored], State]:
    """Return the current class and fields of an object from a file of format `version`."""
    for target_version in range(max(version, 2) + 1, FORMAT + 1):  # Format 2 only added classes.
        migrations, selected_tag = _load_migrations(target_version), None
        for migration in [migration for migration in migrations if migration.old_tag == tag]:
            tag, selected_tag = migration.tag, migration.select_tag(state) or selected_tag
        for base in reversed(_resolve_tag(tag).__mro__):
            for migration in migrations:
                if migration.tag == vars(base).get("type_tag"):
                    state = migration.apply(state)
        tag = selected_tag or tag
    return _resolve_tag(tag), state


@cache
def _load_migrations(version: int) -> list[Migration]:
    modules = import_submodules(f"{__name__}.to_format_{version}")
    return [migration for module in modules for migration in module.MIGRATIONS]


def _resolve_tag(tag: str) -> type[Stored]:
    match tag.split("."):
        case ["legacy", module_name, _]:
            import_module(f"oddbits.store.legacy.{module_name}")
    if tag not in STORED_TYPES:
        raise OddbitsError(f"the model file uses the type {tag}: import it before loading the file")
    return STORED_TYPES[tag]
