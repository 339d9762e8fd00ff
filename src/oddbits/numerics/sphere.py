"""Vectors on the unit sphere."""

import numpy as np

from oddbits.core.space import Array


def normalize_rows(vectors: Array) -> Array:
    """Scale each of N×D vectors to unit length. A zero vector stays zero.

    >>> normalize_rows(np.array([[3.0, 4.0]]))
    array([[0.6, 0.8]])
    """
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
