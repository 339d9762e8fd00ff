"""The exception for invalid input, and validation of arguments."""

from collections.abc import Mapping
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any


class OddbitsError(ValueError):
    """Invalid input or usage. The message is one line that names the cause."""


def validate_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an `int`, or raise `OddbitsError` unless it is in [minimum, maximum]."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if is_integer and minimum <= value and (maximum is None or value <= maximum):
        return int(value)
    bounds = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise OddbitsError(f"{name} must be an integer {bounds}, not {value!r}")


def validate_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return `value` as a `float`, or raise `OddbitsError` unless it is in [minimum, maximum]."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if minimum <= number <= maximum:
            return number
    raise OddbitsError(f"{name} must be a number from {minimum:g} to {maximum:g}, not {value!r}")


def validate_probability(name: str, value: Any) -> float:
    """Return `value` as a `float`, or raise `OddbitsError` unless 0 < value < 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise OddbitsError(f"{name} must lie between 0 and 1, not {value!r}")


def get_choice[T](key: str, choices: Mapping[str, T], name: str) -> T:
    """Return `choices[key]`, or raise `OddbitsError` listing the valid values of option `name`."""
    if key not in choices:
        raise OddbitsError(f"there is no {name} {key!r}; choose from {', '.join(choices)}")
    return choices[key]


def require_module(module: str, extra: str, purpose: str) -> None:
    """Raise `OddbitsError` with the install command if an optional dependency is missing."""
    if find_spec(module) is None:
        raise OddbitsError(f"{purpose} needs {module}: pip install 'oddbits[{extra}]'")
