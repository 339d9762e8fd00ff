"""Checks of loaded fields against the dataclass that declares them."""

from annotationlib import Format, get_annotations
from dataclasses import fields
from functools import cache
from numbers import Real
from types import UnionType
from typing import Any, TypeAliasType, cast, get_args, get_origin

from oddbits.core.stored import Stored


def validate_fields(stored_type: type[Stored], state: dict[str, Any]) -> None:
    """Raise `ValueError` if `state` lacks a field, or has one of another type than is declared.

    The annotations of a user's own class are not enforced, since nothing checks them at `save`.
    """
    for item in fields(stored_type):
        if item.name not in state:
            raise ValueError(f"{stored_type.type_tag} lacks the field {item.name}")
        annotation = _get_field_types(cast(type, stored_type)).get(item.name, Any)
        if not _matches_type(value := state[item.name], annotation):
            raise ValueError(
                f"the field {item.name} of {stored_type.type_tag} is a {type(value).__name__}"
            )


@cache
def _get_field_types(stored_type: type) -> dict[str, Any]:
    if not stored_type.__module__.startswith("oddbits."):
        return {}
    bases = reversed(stored_type.__mro__)
    annotations = (get_annotations(base, format=Format.FORWARDREF) for base in bases)
    return {name: annotation for entries in annotations for name, annotation in entries.items()}


def _matches_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(origin, TypeAliasType):
        return _matches_type(value, origin.__value__)
    if origin is UnionType:
        return any(_matches_type(value, argument) for argument in arguments)
    if origin is Any or not isinstance(origin, type):
        return True
    expected_type: Any = Real if origin in (int, float) else origin
    if not isinstance(value, expected_type):
        return False
    if origin in (list, dict) and arguments:
        entries = value.values() if origin is dict else value
        return all(_matches_type(entry, arguments[-1]) for entry in entries)
    return True
