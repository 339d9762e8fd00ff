"""Lookup of kinds, models, methods and stored types by name."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from oddbits.core.errors import OddbitsError, get_choice


class Registry[T: Callable[..., Any]](Mapping[str, T]):
    """Classes or functions by name, in alphabetical order.

    Entries register themselves on import. The modules of `packages` are imported on demand, so
    adding a file to one of them is enough to add an entry.
    """

    def __init__(self, label: str, *packages: str) -> None:
        self.label, self.packages = label, packages
        self._entries: dict[str, T] = {}

    def register(self, name: str, entry: T) -> T:
        """Add and return `entry`. Only a redefinition, as in a notebook, may reuse a name."""
        if not entry.__module__.startswith("oddbits."):
            self._discover_entries()
        existing = self._entries.get(name, entry)
        if get_qualified_name(existing) != get_qualified_name(entry):
            raise OddbitsError(
                f"the {self.label} name {name!r} is already used by {get_qualified_name(existing)}"
            )
        self._entries[name] = entry
        return entry

    def resolve(self, name: str) -> T:
        """Return the entry, or raise `OddbitsError` listing the registered names."""
        return get_choice(name, self, self.label)

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            self._discover_entries()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._discover_entries()
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        self._discover_entries()
        return len(self._entries)

    def _discover_entries(self) -> None:
        for package in self.packages:
            import_submodules(package)


def get_qualified_name(entry: Any) -> str:
    """Return the dotted path of a class or function."""
    return f"{entry.__module__}.{entry.__qualname__}"


@cache
def import_submodules(package: str) -> list[ModuleType]:
    """Import and return the modules and packages directly inside `package`."""
    modules = pkgutil.iter_modules(import_module(package).__path__)
    return [import_module(f"{package}.{module.name}") for module in modules]
