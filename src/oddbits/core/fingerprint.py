"""A digest of the content of fitted objects."""

import hashlib
import json
import re
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def compute_fingerprint(*values: Any) -> str:
    """Return a SHA-256 digest of stored objects, which saving and loading them does not change.

    >>> compute_fingerprint(np.eye(2)) == compute_fingerprint(np.eye(2, order="F"))
    True
    """
    content = json.dumps(values, default=_convert_value, skipkeys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _convert_value(value: Any) -> Any:
    if is_dataclass(value):
        return {item.name: getattr(value, item.name, None) for item in fields(value)}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.ravel().view(np.uint8).data).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    # An external model has no fields, and its address differs between processes.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
