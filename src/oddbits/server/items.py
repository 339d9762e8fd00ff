"""Conversion of request items to in-memory data, so that no item is read as a path or a URL."""

import base64
import io
import math
import re
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind
from oddbits.io.images.opening import FORMATS, suppress_pillow_warnings

NUMBER_PATTERN = re.compile(r"(\D{0,8})(\d[\d.,'\s]*+)(\D{0,16})")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[.,]\d{3}(?!\d)")
"""Part of a number such as `1,234`, whose decimal mark a reader infers from the other rows."""
AMBIGUOUS_DATE_PATTERN = re.compile(r"\D{0,12}\d\d?[-/.]\d\d?[-/.]\d+")
"""A date such as `03/04/2027`, whose order a reader infers from the other rows."""
DIGIT_CLASSES = str.maketrans("23456789", "11111111")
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
ITEM_TYPES = {
    "file": ["an upload", "a string"],
    "string": ["a string", "an object"],
    "row": ["an object", "an array", "a number"],
}
"""The values of `TYPE_NAMES` that each `Kind.sample_type` accepts."""


def get_type_name(item: Any) -> str:
    return TYPE_NAMES[type(item)]


def describe_type_error(kind: Kind, item: Any) -> str | None:
    """Return an error message, or None if `kind` accepts the type of `item`."""
    if (name := get_type_name(item)) in (expected := ITEM_TYPES[kind.sample_type]):
        return None
    return f"the item is {name}, and must be {' or '.join(expected)}"


def get_item_key(item: Any) -> Hashable:
    """Return a key that is equal for items that are parsed the same together as separately.

    >>> first, second, third = (get_item_key({"a": cell}) for cell in (2.5, "1,5", "2.025"))
    >>> first == second != third
    True
    """
    if not isinstance(item, dict | list):
        return get_type_name(item)
    formats: list[Hashable] = []
    numbers = []
    for index, cell in enumerate(item.values() if isinstance(item, dict) else item):
        if isinstance(cell, str):
            if date := AMBIGUOUS_DATE_PATTERN.match(cell):
                formats.append((index, date[0]))
            elif number := NUMBER_PATTERN.fullmatch(cell):
                numbers.append((index, number[2]))
                if unit := number[3]:
                    formats.append((index, unit))
        elif isinstance(cell, dict):
            formats.append((index, get_item_key(cell)))
    if any(AMBIGUOUS_NUMBER_PATTERN.search(text) for _, text in numbers):
        formats += [(index, text.translate(DIGIT_CLASSES)) for index, text in numbers]
    return frozenset(item) if isinstance(item, dict) else len(item), *formats


def count_pixels(items: Sequence[Any]) -> int:
    """Return the number of pixels that the headers of the images among `items` declare."""
    count = 0
    with suppress_pillow_warnings():
        for item in items:
            # An item that cannot be opened is not decoded either, and gets an error row.
            with (
                suppress(Exception),
                Image.open(io.BytesIO(_get_content(item)), formats=FORMATS) as image,
            ):
                count += image.width * image.height
    return count


def create_probe_items(kind: Kind) -> list[Any]:
    """Return synthetic items, of which at least one is readable by most detectors of `kind`."""
    if kind.sample_type == "file":
        Image.new("L", (8, 8)).save(stream := io.BytesIO(), "PNG")
        return [stream.getvalue()]
    if kind.sample_type == "string":
        return ["ACGT"]
    return [dict.fromkeys(kind.describe(), 0), [1] * math.prod(kind.space.shape)]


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
    if kind.sample_type != "file":
        yield [[item] for item in items] if type_names == {"a number"} else list(items)
        return
    # Files keep the decoder's limits and its support for 16-bit color. Each is named by its index.
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}") for index in range(len(items))]
        for path, item in zip(paths, items, strict=True):
            path.write_bytes(_get_content(item))
        yield paths


def _get_content(item: bytes | str) -> bytes:
    if isinstance(item, bytes):
        return item
    try:
        return base64.b64decode("".join(item.split()), validate=True)
    except ValueError:
        raise OddbitsError("a file must be an upload, or its content in base64") from None
