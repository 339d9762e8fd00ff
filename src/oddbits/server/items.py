"""Conversion of request items to in-memory data, so that no item is read as a path or a URL."""

import base64
import re
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind

LOCALE_DEPENDENT_PATTERN = re.compile(r"(?!\d{4}-\d\d-\d\d)[^\d]*\d+[.,/ -]\d")
"""Text such as `1,234` or `03/04/2027`, whose meaning a reader infers from the other rows."""
TYPE_NAMES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bytes: "an upload",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "null",
}


def get_item_types(kind: Kind) -> list[str]:
    """Return the types of item that `kind` accepts, as values of `TYPE_NAMES`."""
    if kind.form == "image":
        return ["an upload", "a string"]
    if kind.form == "sequence" or kind.string_is_ambiguous:
        return ["a string", "an object"]
    return ["an object", "an array", "a number"]


def get_type_name(item: Any) -> str:
    return TYPE_NAMES[type(item)]


def describe_type_error(kind: Kind, item: Any) -> str | None:
    """Return an error message, or None if `kind` accepts the type of `item`."""
    if (name := get_type_name(item)) in (expected := get_item_types(kind)):
        return None
    return f"the item is {name}, and must be {' or '.join(expected)}"


def get_batch_key(items: Sequence[Any]) -> Hashable | None:
    """Return a key that is equal for requests that score the same together as separately.

    It is None if the request must be scored alone.

    >>> get_batch_key([{"a": 1, "b": "x"}]), get_batch_key([{"a": "1,234"}])
    (('a', 'b'), None)
    """
    keys = set(map(_get_item_key, items))
    return keys.pop() if len(keys) == 1 else None


@contextmanager
def open_items(kind: Kind, items: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield `items` as data for `kind`. A string reaches only a kind whose samples are strings.

    Raises:
        OddbitsError: If an item has a type that `kind` does not accept.
    """
    items_by_type = {get_type_name(item): item for item in items}
    type_names = items_by_type.keys()
    for item in items_by_type.values():
        if message := describe_type_error(kind, item):
            raise OddbitsError(message)
    if len(type_names) > 1:
        raise OddbitsError(f"the items mix {' and '.join(sorted(type_names))}")
    if kind.form != "image":
        yield [[item] for item in items] if type_names == {"a number"} else list(items)
        return
    # Files keep the decoder's limits and its support for 16-bit colour. Each is named by its index.
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}") for index in range(len(items))]
        for path, item in zip(paths, items, strict=True):
            path.write_bytes(item if isinstance(item, bytes) else _decode_base64(item))
        yield paths


def _decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        message = "an image must be an upload, or the content of its file in base64"
        raise OddbitsError(message) from None


def _get_item_key(item: Any) -> Hashable | None:
    if not isinstance(item, dict | list):
        return get_type_name(item)
    for cell in item.values() if isinstance(item, dict) else item:
        if isinstance(cell, dict) or (
            isinstance(cell, str) and LOCALE_DEPENDENT_PATTERN.match(cell)
        ):
            return None
    return tuple(item) if isinstance(item, dict) else len(item)
