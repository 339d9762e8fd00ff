"""Validation of the method options that name a model."""

import re
from typing import Any

from oddbits.core.errors import OddbitsError


def validate_model_name(name: str, value: Any) -> str:
    """Return `value` if it is a plain model name, without a role."""
    if not (isinstance(value, str) and re.fullmatch(r"[\w-]+", value)):
        raise OddbitsError(f"{name} must name a model of `oddbits list`, not {value!r}")
    return value
