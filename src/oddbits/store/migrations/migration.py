"""The description of how one stored class changed between formats 2 and 3."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Migration:
    """Converts the decoded fields of one class. Nested objects are migrated first."""

    path: str
    """The class's dotted path in formats 1 and 2."""
    tag: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    """New field names by old name."""
    added: Mapping[str, Any] = field(default_factory=dict)
    """For each field that an old file may lack, the value that reproduces the old behaviour."""
    convert: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Any further change, applied to the fields after `renamed` and `added`."""

    def apply(self, state: dict[str, Any]) -> dict[str, Any]:
        state = {self.renamed.get(name, name): value for name, value in state.items()}
        return self.convert({**self.added, **state})
