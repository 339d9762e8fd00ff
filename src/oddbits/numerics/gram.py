"""Higher-order Gram statistics of hidden layers (Sastry and Oore, 2020)."""

from collections.abc import Sequence

import numpy as np

from oddbits.core.space import Array

ORDERS = tuple(range(1, 11))


def compute_row_sums(activations: Array, orders: Sequence[int] = ORDERS) -> Array:
    """Return the signed p-th roots of the row sums of Fᵖ(Fᵖ)ᵀ, for each sample's F and order p.

    `activations` is N×C×positions, and the result is N×(orders·C), lowest order first. The result
    scales as F², so each sample is normalised by its largest entry to avoid overflow.

    >>> compute_row_sums(np.array([[[1, 2], [3, 4]]]), [1])
    array([[16., 36.]])
    """
    max_magnitude = np.abs(activations).max((1, 2), keepdims=True).astype(np.float64)
    normalized = activations / np.where(max_magnitude > 0, max_magnitude, 1)
    power, roots = np.ones_like(normalized), []
    for order in range(1, max(orders) + 1):
        power *= normalized
        if order in orders:
            sums = np.einsum("ncp,np->nc", power, power.sum(1))
            roots.append(np.sign(sums) * np.abs(sums) ** (1 / order))
    return np.concatenate(roots, 1) * max_magnitude[:, 0] ** 2


def of_layers(layers: Sequence[Array], orders: Sequence[int] = ORDERS) -> Array:
    """Return the N×L×G `gram` statistic of layers shaped N×C, N×C×positions or N×C×H×W."""
    sums = [compute_row_sums(layer.reshape(*layer.shape[:2], -1), orders) for layer in layers]
    max_width = max(layer.shape[1] for layer in sums)
    return np.stack([np.pad(layer, ((0, 0), (0, max_width - layer.shape[1]))) for layer in sums], 1)
