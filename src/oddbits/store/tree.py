"""Conversion between `Stored` objects and a JSON tree with named arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.store.migrations import FORMAT, migrate_object
from oddbits.store.validation import validate_fields


def encode_tree(value: Any, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON, and add its arrays to `arrays`."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return encode_tree(value.item(), arrays)
        case np.ndarray() if value.dtype.kind in "biuf":
            # safetensors writes the raw buffer and ignores the strides.
            arrays[name := str(len(arrays))] = np.asarray(value, order="C")
            return {"array": name}
        case list():
            return [encode_tree(entry, arrays) for entry in value]
        case tuple():
            return {"tuple": encode_tree(list(value), arrays)}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": {key: encode_tree(entry, arrays) for key, entry in value.items()}}
        case Stored():
            state = {item.name: getattr(value, item.name) for item in fields(value)}
            return {"class": value.type_tag, "fields": encode_tree(state, arrays)["dict"]}
    raise OddbitsError(
        f"a model file holds no code, so it cannot store this {type(value).__name__}; "
        "docs/guides/extending.md shows how to write a model that can be saved"
    )


def decode_tree(node: Any, arrays: dict[str, Array], version: int = FORMAT) -> Any:
    """Invert `encode_tree`, constructing no class other than a registered `Stored` type.

    Args:
        node: The JSON tree.
        arrays: The arrays by name. Each is removed when it is used, so it has only one owner.
        version: The format of the tree.
    """
    match node:
        case list():
            return [decode_tree(entry, arrays, version) for entry in node]
        case {"array": name}:
            return arrays.pop(name)
        case {"tuple": entries}:
            return tuple(decode_tree(entries, arrays, version))
        case {"dict": entries}:
            return {key: decode_tree(entry, arrays, version) for key, entry in entries.items()}
        case {"class": tag, "fields": entries}:
            state = decode_tree({"dict": entries}, arrays, version)
            stored_type, state = migrate_object(tag, state, version)
            validate_fields(stored_type, state)
            return stored_type(**state)
        case dict():
            raise ValueError(f"unknown node with keys {list(node)!r:.80}")
    return node
