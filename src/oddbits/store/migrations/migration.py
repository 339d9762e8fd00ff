"""The description of how one stored class changed between two consecutive formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

type State = dict[str, Any]
"""The decoded fields of one object."""


@dataclass(frozen=True)
class Migration:
    """Converts the decoded fields of one class and its subclasses. Nested objects come first."""

    old_tag: str
    tag: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    """New field names by old name."""
    added: Mapping[str, Any] = field(default_factory=dict)
    """For each field that an old file may lack, the value that reproduces the old behavior."""
    convert: Callable[[State], State] = dict
    """Any further change, applied to the fields after `renamed` and `added`."""
    select_tag: Callable[[State], str | None] = lambda state: None
    """Returns the tag of a legacy subclass of `tag`, if the old fields require one."""

    def apply(self, state: State) -> State:
        state = {self.renamed.get(name, name): value for name, value in state.items()}
        return self.convert({**self.added, **state})
