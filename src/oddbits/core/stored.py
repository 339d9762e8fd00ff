"""The base class of everything that is saved in a model file."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from oddbits.core.registry import Registry, get_qualified_name

STORED_TYPES: Registry[type[Stored]] = Registry(
    "stored type", "oddbits.kinds", "oddbits.models", "oddbits.scores"
)


@dataclass(eq=False)
class Stored:
    """A dataclass whose fields are saved: arrays, plain values, containers and other `Stored`.

    A model file identifies the class by the tag in `class Name(Stored, tag="...")`, so the class
    can be renamed or moved. The default tag is its dotted path. The tag, the field names and the
    meaning of the fields are part of the file format.
    """

    type_tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        cls.type_tag = tag or get_qualified_name(cls)
        STORED_TYPES.register(cls.type_tag, cls)

    @classmethod
    def get_options(cls) -> dict[str, Any]:
        """Return the fields that a user may set, with their defaults."""
        return {item.name: item.default for item in fields(cls) if not item.metadata.get("learned")}

    def get_changed_options(self) -> dict[str, Any]:
        """Return the options whose values differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, default in self.get_options().items()
            if not np.array_equal(getattr(self, name), default)
        }


def learned() -> Any:
    """Declare a field that `fit` sets. It is None until then, and is not an option."""
    return field(default=None, repr=False, kw_only=True, metadata={"learned": True})
