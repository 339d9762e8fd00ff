"""Conversion between the arrays of a stream's state and the text of `stream_state`."""

from base64 import b64decode, b64encode
from collections.abc import Mapping

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.kinds.series.forecaster import State


def dump_state(state: State) -> dict[str, str]:
    """Return each array as Base64 text."""
    return {name: b64encode(array.tobytes()).decode() for name, array in state.items()}


def load_state(texts: Mapping[str, str], template: State) -> State:
    """Invert `dump_state`, given arrays of the same types. An empty one stands for any length."""
    try:
        return {
            name: np.frombuffer(b64decode(texts[name]), array.dtype)
            .reshape(len(array) or -1, *array.shape[1:])
            .copy()
            for name, array in template.items()
        }
    except KeyError, TypeError, ValueError:
        raise OddbitsError("stream_state is damaged, or belongs to another detector") from None
